import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch

from pulse_interop.model.attention import attention, kernels_run
from pulse_interop.model.attention.pattern import Pattern

CPU = torch.device("cpu")
# Heads, their width, and the pattern.
CASES = [
    (2, 16, Pattern([1, 66, 270], [1, 66, 270], 0.3, reach=64, leading=3)),
    (1, 16, Pattern([200, 64], [200, 64], 0.3, reach=5)),
    (1, 32, Pattern([290, 5], [290, 5], 0.2)),
    (2, 16, Pattern([42] * 26 + [70, 70], [42] * 26 + [70, 70], 0.2, reach=50)),
    (1, 256, Pattern([24, 8], [100, 1], 0.1)),
]


def by_definition(query, key, value, pattern):
    masks = []
    for queries, keys in zip(pattern.query_lengths, pattern.key_lengths, strict=True):
        row, column = torch.arange(queries)[:, None], torch.arange(keys)
        masks.append(((row - column).abs() <= (pattern.reach or 1e9)) | (column < pattern.leading))
    scores = torch.einsum("qhe,khe->hqk", query, key) * pattern.scale
    weights = scores.masked_fill(~torch.block_diag(*masks), -torch.inf).softmax(-1)
    return torch.einsum("hqk,khe->qhe", weights, value)


def check(heads, width, pattern, *, fused, device=CPU, dtype=torch.float32, tolerance=1e-5):
    torch.manual_seed(0)
    query = torch.randn(sum(pattern.query_lengths), heads, width, requires_grad=True)
    key_value = torch.randn(sum(pattern.key_lengths), 2, heads, width, requires_grad=True)
    attend = attention(pattern, device, fused=fused)
    ours = attend(query.to(device, dtype), *key_value.to(device, dtype).unbind(1)).float().cpu()
    direction = torch.randn_like(query)
    results = [
        (output, *torch.autograd.grad(output, [query, key_value], direction))
        for output in (ours, by_definition(query, *key_value.unbind(1), pattern))
    ]
    for got, expected in zip(*results, strict=True):
        assert (got - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("case", CASES)
def test_blocks_give_masked_attentions_output_and_gradients(case):
    check(*case, fused=False)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("case", CASES)
def test_fused_kernels_give_masked_attentions_output_and_gradients(case):
    check(*case, fused=True, device=torch.device("cuda"), dtype=torch.bfloat16, tolerance=2e-2)


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton, whose interpreter needs no GPU")
def test_fused_kernels_give_the_same_in_tritons_interpreter():
    # Triton reads this setting when it is first imported.
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, __file__], env=environment, check=True)


def test_kernels_that_cannot_run_are_reported_once(caplog):
    for _ in range(2):
        assert not kernels_run(CPU, torch.bfloat16, 1, 24)
    assert caplog.text.count("fused attention kernels cannot run on cpu") == 1


if __name__ == "__main__":
    for case in CASES:
        check(*case, fused=True)
