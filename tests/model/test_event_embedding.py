import math

import torch
import torch.nn.functional as F

from pulse_interop.model.blocks.embedding import knot_weights
from pulse_interop.model.config import PulseConfig
from pulse_interop.model.events.embedding import AttentionPooling, EventEmbedding, ValueEmbedding
from pulse_interop.training.settings import load_settings


def test_a_value_is_embedded_by_equations_6_to_12():
    layer, value = ValueEmbedding(8), torch.tensor([-7.4])
    raw = layer.raw(value)
    nonlinear = layer.nonlinear_out(F.gelu(layer.nonlinear_in(value)))
    log = layer.log(-math.log(1 + 7.4 + 1e-6) * layer.log_scale)
    gates = torch.sigmoid(layer.gate(torch.cat([nonlinear, raw, log])))
    expected = layer.norm(layer.output(gates[0] * nonlinear + gates[1] * raw + gates[2] * log))
    torch.testing.assert_close(layer(value)[0], expected)


def test_a_masked_event_shows_nothing_but_its_position():
    sizes = dict.fromkeys(["variable", "unit", "order_name", "order_description", "position"], 3)
    embedding = EventEmbedding(PulseConfig(network={"width": 8}, sizes=sizes))
    tokens = dict.fromkeys(sizes, torch.tensor([0, 1, 2])) | {
        "position": torch.tensor([0, 0, 1]),
        "value": torch.tensor([1.0, 2, 3]),
        "offset": torch.tensor([0.1, 0.2, 0.3]),
        "masked_event": torch.ones(3, dtype=torch.bool),
        "age": torch.tensor([50.0]),
        "sex": torch.tensor([1]),
    }
    leading, events = embedding(tokens)
    assert leading.shape == (1, 3, 8)
    assert torch.equal(events[0], events[1])
    assert not torch.equal(events[0], events[2])


def test_attention_pooling_is_a_softmax_within_each_stay():
    pooling, hidden = AttentionPooling(4), torch.randn(5, 4)
    # One leading token each, then two events and one.
    tokens = {"age": [0, 0], "leading_rows": [0, 3], "stay": [0, 0, 1], "order": [0, 2, 3, 1, 4]}
    pooled = pooling(hidden, {name: torch.tensor(rows) for name, rows in tokens.items()})
    for found, stay in zip(pooled, hidden.split([3, 2]), strict=True):
        weights = (pooling.query(pooling.key(stay).tanh())[:, 0] / 2).softmax(0)
        torch.testing.assert_close(found, weights @ stay)


def test_a_score_is_shared_between_its_two_nearest_knots():
    weights = knot_weights(torch.tensor([[2.9 / 12], [9], [torch.nan]]))
    expected = [[0, 0, 0, 0.75, 0.25, 0, 0], [0, 0, 0, 0, 0, 0, 1], [0] * 7]
    torch.testing.assert_close(weights, torch.tensor(expected))


def test_the_paper_preset_has_the_papers_numbers():
    paper = load_settings("paper")
    shape, pretrain, finetune = paper.network, paper.pretrain, paper.finetune
    assert (shape.layers, shape.heads, shape.width, shape.feed_forward) == (6, 8, 512, 1024)
    assert (shape.window, paper.tokens.max_events) == (512, 4093)
    assert (pretrain.epochs, pretrain.learning_rate, pretrain.mask_value) == (30, 1e-4, 0.05)
    assert (finetune.learning_rate, finetune.head_learning_rate) == (5e-5, 2e-4)
