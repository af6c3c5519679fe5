"""Choose how attention is computed: fused kernels on a GPU in half precision, otherwise blocks."""

import logging
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from pulse_interop.model.attention.blocks import BlockAttention
from pulse_interop.model.attention.pattern import Pattern

logger = logging.getLogger(__name__)

# Takes queries, keys and values as (tokens, heads, width), and returns the attended values.
Attention = Callable[[Tensor, Tensor, Tensor], Tensor]


def attention(pattern: Pattern, device: torch.device, *, fused: bool) -> Attention:
    """Prepare attention for one batch. Every layer can then use it."""
    if not fused:
        return BlockAttention(pattern)
    from pulse_interop.model.attention.fused import FusedAttention

    return FusedAttention(pattern, device)


@cache
def kernels_run(device: torch.device, dtype: torch.dtype, heads: int, width: int) -> bool:
    """Try the fused kernels once, and say why if they cannot be used."""
    try:
        with torch.inference_mode(False), torch.enable_grad():
            probe = torch.ones(1, heads, width, device=device, dtype=dtype, requires_grad=True)
            attend = attention(Pattern([1], [1], scale=1.0), device, fused=True)
            torch.autograd.grad(attend(probe, probe, probe).sum(), probe)
    # Triton may be missing, lack a compiler, or not fit this GPU or width: each fails differently.
    except Exception as error:
        logger.warning(
            "The fused attention kernels cannot run on %s, so the model will be slower. They need "
            "Triton, a C compiler, and heads whose width is a power of two from 16. %s: %s",
            device,
            type(error).__name__,
            str(error).strip().rpartition("\n")[2],
        )
        return False
    return True
