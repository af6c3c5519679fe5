from dataclasses import replace

import pytest
import torch
from torch import nn

from benchmarks.encoder import EDGE_LENGTHS, PAPER, errors, measure, stay_lengths, twins
from pulse_interop.model.encoder import CPU_GROUP_TOKENS, Encoder, EncoderShape, mixed_precision

CPU = torch.device("cpu")
BANDED = EncoderShape(32, 2, 2, 48, window=16, global_tokens=3, dropout=0.0, pre_norm=False)
FULL = replace(BANDED, window=None, global_tokens=0, pre_norm=True)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(
    ("shape", "lengths"),
    [
        (BANDED, [1, 2, 3, 4, 8, 9, 10, 11, 12, 13, 15, 16, 17, 18, 127, 128, 129, 137, 300]),
        (replace(BANDED, window=512), [256, 257, 258, 260, 261, 513]),
        (replace(BANDED, window=252), [127, 128, 400]),
    ],
)
def test_outputs_and_gradients_equal_longformers_around_each_window_edge(shape, lengths):
    found = errors(shape, lengths, CPU, mixed=False)
    assert all(error < 1e-5 for error in found.values()), found

    hidden = torch.randn(sum(lengths), shape.width)
    with torch.no_grad():
        ours, theirs = (model(hidden, lengths) for model in twins(shape, CPU))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_mixed_precision_stays_within_bf16s_tolerance_of_longformer():
    found = errors(BANDED, [9, 40, 300], CPU, mixed=True)
    assert all(error < 3e-2 for error in found.values()), found


@needs_gpu
def test_compiled_layers_and_fused_kernels_equal_longformer_at_bf16s_tolerance(caplog):
    found = errors(replace(PAPER, layers=2), EDGE_LENGTHS, torch.device("cuda"), mixed=True)
    assert all(error < 3e-2 for error in found.values()), found
    assert "cannot run" not in caplog.text


def test_pre_norm_layers_equal_torchs_own_transformer_layers():
    encoder, lengths = Encoder(FULL), [1, 33, 300]
    hidden = torch.randn(sum(lengths), 32)
    stays = hidden.split(lengths)
    for ours in encoder.layers:
        layer = nn.TransformerEncoderLayer(32, 2, 48, 0.0, "gelu", norm_first=True, bias=False)
        layer.norm1 = layer.norm2 = nn.RMSNorm(32, eps=1e-6)
        layer.self_attn.in_proj_weight = ours.query_key_value.weight
        layer.self_attn.out_proj = ours.attention_output
        layer.linear1, layer.linear2 = ours.expand, ours.contract
        stays = [layer(stay) for stay in stays]
    expected = nn.functional.rms_norm(torch.cat(stays), [32], eps=1e-6)
    torch.testing.assert_close(encoder(hidden, lengths), expected)


@pytest.mark.parametrize("shape", [BANDED, FULL])
@torch.no_grad()
def test_a_stays_output_does_not_depend_on_what_is_packed_beside_it(shape):
    encoder, stay = Encoder(shape), torch.randn(150, 32)
    before = [100] * (CPU_GROUP_TOKENS // 100 + 2)
    # Not-a-number spreads through any weight, even one of zero.
    neighbours = torch.full((sum(before), 32), torch.nan)
    packed = encoder(torch.cat([neighbours, stay, neighbours[:7]]), [*before, 150, 7])
    torch.testing.assert_close(packed[sum(before) : -7], encoder(stay, [150]))


def test_dropout_drops_its_share_keeps_the_mean_and_follows_the_seed():
    layer, ones = Encoder(replace(FULL, dropout=0.1)).layers[0], torch.ones(9999, 31)
    torch.manual_seed(1)
    dropped = layer._drop(ones)
    assert (dropped == 0).float().mean() == pytest.approx(0.1, abs=0.003)
    assert dropped.mean() == pytest.approx(1, abs=0.003)
    torch.manual_seed(1)
    assert torch.equal(layer._drop(ones), dropped)
    assert torch.equal(layer.eval()._drop(ones), ones)


def test_every_parameter_learns_in_mixed_precision():
    encoder = Encoder(replace(BANDED, dropout=0.1))
    with mixed_precision(CPU):
        output = encoder(torch.randn(60, 32), [20, 40])
    output.backward(torch.randn_like(output))
    assert output.dtype == torch.float32
    assert all(weight.grad.abs().sum() > 0 for weight in encoder.parameters())


def test_the_benchmark_measures_both_models_on_stays_of_the_stated_mean():
    lengths = stay_lengths(600, 60_000)
    assert sum(lengths) / len(lengths) == pytest.approx(600, abs=1)
    ours, theirs = (
        measure(model, [20, 30], CPU, training=False)
        for model in twins(replace(PAPER, layers=1, width=32), CPU)
    )
    assert ours[0] > 0
    assert 0 < ours[1] < theirs[1]
