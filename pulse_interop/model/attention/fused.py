"""Attention on a GPU in half precision, by the Triton programs in `kernels`.

Library kernels take a window or a mask, and Longformer needs a window and its global keys. These
read the stays' lengths from a table, so a new batch compiles nothing.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from pulse_interop.model.attention import kernels
from pulse_interop.model.attention.pattern import Pattern

TILE: int = kernels.TILE.value
UNLIMITED_REACH = 2**30


class FusedAttention:
    """Attends with (T, H, E) queries, keys and values, each token's heads side by side.

    E is a power of two from 16.
    """

    def __init__(self, pattern: Pattern, device: torch.device) -> None:
        if pattern.reach is not None and pattern.leading > kernels.STEP.value:
            raise ValueError(f"The fused kernels take at most {kernels.STEP.value} global tokens.")
        reach = UNLIMITED_REACH if pattern.reach is None else pattern.reach
        self.settings = pattern.scale, reach, pattern.leading
        self.query_tiles = self.key_tiles = _tiles(pattern, pattern.query_lengths, device)
        if pattern.key_lengths is not pattern.query_lengths:
            self.key_tiles = _tiles(pattern, pattern.key_lengths, device)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        output: Tensor = _Fused.apply(query, key, value, self)  # type: ignore[no-untyped-call]
        return output


class _Fused(torch.autograd.Function):
    """The compiler needs the passes as operators; without it, their dispatch only costs time."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, plan: Any) -> Tensor:
        run = _forward_operator if torch.compiler.is_compiling() else _forward
        output, log_sums = run(query, key, value, plan.query_tiles, *plan.settings)
        tiles = plan.query_tiles, plan.key_tiles
        ctx.save_for_backward(output, log_sums, query, key, value, *tiles)
        ctx.settings = plan.settings
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        run = _backward_operator if torch.compiler.is_compiling() else _backward
        dq, dk, dv = run(d_output, *ctx.saved_tensors, *ctx.settings)
        return dq, dk, dv, None


def _forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_tiles: Tensor,
    scale: float,
    reach: int,
    leading: int,
) -> tuple[Tensor, Tensor]:
    outputs = _empty_outputs(query, key, value, query_tiles)
    _launch(kernels.forward, query_tiles, (query, key, value), outputs, (scale, reach, leading))
    return outputs


def _backward(
    d_output: Tensor,
    output: Tensor,
    log_sums: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_tiles: Tensor,
    key_tiles: Tensor,
    scale: float,
    reach: int,
    leading: int,
) -> tuple[Tensor, Tensor, Tensor]:
    inputs, settings = (query, key, value), (scale, reach, leading)
    dq, dk, dv = _empty_gradients(d_output, output, log_sums, *inputs)
    shared = d_output.contiguous(), log_sums, torch.zeros_like(log_sums)
    _launch(kernels.query_gradient, query_tiles, inputs, (*shared, output, dq), settings)
    _launch(kernels.key_value_gradients, key_tiles, inputs, (*shared, dk, dv), settings)
    return dq, dk, dv


def _empty_outputs(*arguments: Any) -> tuple[Tensor, Tensor]:
    query, _, _, query_tiles = arguments[:4]
    per_query = query_tiles.shape[0], query.shape[1], TILE
    return query.new_empty(query.shape), query.new_zeros(per_query, dtype=torch.float32)


def _empty_gradients(*arguments: Any) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in arguments[3:6])


_forward_operator = torch.library.custom_op("pulse_interop::attend", _forward, mutates_args=())
_forward_operator.register_fake(_empty_outputs)
_backward_operator = torch.library.custom_op("pulse_interop::d_attend", _backward, mutates_args=())
_backward_operator.register_fake(_empty_gradients)


def _launch(
    kernel: Any,
    tiles: Tensor,
    inputs: tuple[Tensor, ...],
    others: tuple[Tensor, ...],
    settings: tuple[float, int, int],
) -> None:
    _, heads, width = inputs[0].shape
    # Wide heads must fit the registers and shared memory.
    owned, stages = (TILE, 3) if width <= 128 else (16, 2)
    arguments = tiles, *inputs, *others, *(tensor.stride(0) for tensor in inputs), *settings
    grid = (len(tiles) * (TILE // owned) * heads,)
    with torch.cuda.device(tiles.get_device()):
        kernel[grid](*arguments, H=heads, E=width, OWNED=owned, num_stages=stages)


def _tiles(pattern: Pattern, lengths: Sequence[int], device: torch.device) -> Tensor:
    """Cut `lengths` into tiles: each has its first row, and where its stay's parts lie."""
    queries, keys = np.array(pattern.query_lengths), np.array(pattern.key_lengths)
    query_tiles, counts = -(-queries // TILE), -(-np.array(lengths) // TILE)
    stays = np.stack([_starts(queries), queries, _starts(keys), keys, _starts(query_tiles)], axis=1)
    firsts = (np.arange(counts.sum()) - np.repeat(_starts(counts), counts)) * TILE
    table = np.column_stack([firsts, np.repeat(stays, counts, axis=0)]).astype(np.int32)
    tiles = torch.from_numpy(table).to(device, non_blocking=True)
    torch._dynamo.maybe_mark_dynamic(tiles, 0)
    return tiles


def _starts(lengths: npt.NDArray[np.int64]) -> npt.NDArray[np.int64]:
    return np.asarray(lengths.cumsum() - lengths)
