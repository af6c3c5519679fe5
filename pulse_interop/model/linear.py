"""Linear layers that a CPU computes with oneDNN whenever no gradient is needed.

torch gives fp32 products to MKL, which is half as fast on AMD's processors, and in bf16 it adds the
bias in a pass of its own.
"""

from typing import Final

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_HAS_BOTH: Final = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]


def compute_type(tensor: Tensor) -> torch.dtype:
    """Return the type in which the tensor's matrix products are computed."""
    device = tensor.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else tensor.dtype


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    is_prediction = inputs.is_cpu and not torch.is_grad_enabled() and weight.dtype == torch.float32
    if not (_HAS_BOTH and is_prediction and inputs.numel() and weight.numel()):
        return F.linear(inputs, weight, bias)
    dtype = compute_type(inputs)
    # For a slice of a wider matrix, oneDNN falls back on a loop that is a thousand times slower.
    weight = weight.contiguous()
    # It is the operator that torch.compile uses. The public way to oneDNN copies each tensor twice.
    output: Tensor = torch.ops.mkldnn._linear_pointwise(
        inputs.to(dtype), weight.to(dtype), bias if bias is None else bias.to(dtype), "none", [], ""
    )
    return output


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
