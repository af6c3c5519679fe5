import pytest
import torch

from pulse_interop.model.linear import Linear, linear


@pytest.mark.parametrize("shape", [(0, 24), (1, 24), (70, 24), (3, 5, 24)])
@pytest.mark.parametrize("bias", [False, True])
def test_a_prediction_is_the_product_that_training_computes(shape, bias):
    torch.manual_seed(0)
    layer, inputs = Linear(24, 9, bias=bias), torch.randn(shape)
    with torch.no_grad():
        predicted = layer(inputs)
    torch.testing.assert_close(predicted, layer(inputs))


@torch.no_grad()
def test_tensors_may_be_views_in_any_order():
    torch.manual_seed(0)
    inputs, weight = torch.randn(48, 70).T[:, ::2], torch.randn(24, 9)
    expected = inputs.double() @ weight.double()
    torch.testing.assert_close(linear(inputs, weight.T), expected.float())
