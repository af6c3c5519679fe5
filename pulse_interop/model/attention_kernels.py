"""Fused attention for a GPU: FlashAttention's algorithm, over packed stays and a band.

Library kernels take either a window or a mask, and Longformer needs a window and its global keys.
Each program here owns a tile of one stay's rows for one head, and visits only the blocks that the
tile can see. Lengths are data, so a new batch compiles nothing.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
import triton
import triton.language as tl
from torch import Tensor

from pulse_interop.model.attention_pattern import Pattern

TILE = tl.constexpr(128)
UNLIMITED_REACH = 2**30
LOG2_E = tl.constexpr(1.4426950408889634)


class KernelAttention:
    """Attends with (T, H, E) queries, keys and values in half precision. E is a power of two."""

    def __init__(self, pattern: Pattern, device: torch.device) -> None:
        self.scale, self.leading = pattern.scale, pattern.leading
        self.reach = UNLIMITED_REACH if pattern.reach is None else pattern.reach
        self.query_tiles = _tiles(pattern, pattern.query_lengths, device)
        self.key_tiles = _tiles(pattern, pattern.key_lengths, device)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        tiles = self.query_tiles, self.key_tiles
        output: Tensor = _attend(query, key, value, *tiles, self.scale, self.reach, self.leading)[0]
        return output


def _tiles(pattern: Pattern, lengths: Sequence[int], device: torch.device) -> Tensor:
    """Cut `lengths` into tiles: each has its first row, and where its stay's parts lie."""
    queries, keys = np.array(pattern.query_lengths), np.array(pattern.key_lengths)
    query_tiles, counts = -(-queries // TILE.value), -(-np.array(lengths) // TILE.value)
    stays = np.stack([_starts(queries), queries, _starts(keys), keys, _starts(query_tiles)], axis=1)
    firsts = (np.arange(counts.sum()) - np.repeat(_starts(counts), counts)) * TILE.value
    table = np.column_stack([firsts, np.repeat(stays, counts, axis=0)]).astype(np.int32)
    tiles = torch.from_numpy(table).to(device, non_blocking=True)
    torch._dynamo.maybe_mark_dynamic(tiles, 0)
    return tiles


def _starts(lengths: npt.NDArray[np.int64]) -> npt.NDArray[np.int64]:
    return lengths.cumsum() - lengths


@torch.library.custom_op("pulse_interop::attend", mutates_args=())
def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_tiles: Tensor,
    key_tiles: Tensor,
    scale: float,
    reach: int,
    leading: int,
) -> tuple[Tensor, Tensor]:
    output, log_sums = _allocate_outputs(query, key, value, query_tiles)
    inputs = query, key, value
    _launch(_forward, query_tiles, inputs, (output, log_sums), scale, reach, leading)
    return output, log_sums


@torch.library.custom_op("pulse_interop::attend_backward", mutates_args=())
def _attend_backward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_tiles: Tensor,
    key_tiles: Tensor,
    output: Tensor,
    log_sums: Tensor,
    d_output: Tensor,
    scale: float,
    reach: int,
    leading: int,
) -> tuple[Tensor, Tensor, Tensor]:
    inputs = query, key, value
    dq, dk, dv = _allocate_gradients(*inputs)
    shared = d_output.contiguous(), log_sums, torch.zeros_like(log_sums)
    _launch(_query_gradient, query_tiles, inputs, (*shared, output, dq), scale, reach, leading)
    _launch(_key_value_gradients, key_tiles, inputs, (*shared, dk, dv), scale, reach, leading)
    return dq, dk, dv


@_attend.register_fake
def _allocate_outputs(
    query: Tensor, key: Tensor, value: Tensor, query_tiles: Tensor, *_: Any
) -> tuple[Tensor, Tensor]:
    per_query = query_tiles.shape[0], query.shape[1], TILE.value
    return query.new_empty(query.shape), query.new_zeros(per_query, dtype=torch.float32)


@_attend_backward.register_fake
def _allocate_gradients(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    return q.new_empty(q.shape), k.new_empty(k.shape), v.new_empty(v.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:5], *output)
    ctx.settings = inputs[5:]


def _differentiate(ctx: Any, d_output: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return *_attend_backward(*ctx.saved_tensors, d_output, *ctx.settings), *[None] * 5


_attend.register_autograd(_differentiate, setup_context=_save)


def _sizes(kernel: Any, width: int) -> dict[str, int]:
    if width <= 128:
        return {"OWNED": 64, "STEP": 64, "num_warps": 4, "num_stages": 3}
    return {"OWNED": 16, "STEP": 32, "num_warps": 4, "num_stages": 2}


def _launch(
    kernel: Any,
    tiles: Tensor,
    inputs: tuple[Tensor, ...],
    others: tuple[Tensor, ...],
    *settings: float,
) -> None:
    _, heads, width = inputs[0].shape
    sizes = _sizes(kernel, width)
    strides = [tensor.stride(0) for tensor in inputs]
    grid = (len(tiles) * (TILE.value // sizes["OWNED"]) * heads,)
    with torch.cuda.device_of(tiles):
        kernel[grid](tiles, *inputs, *others, *strides, *settings, H=heads, E=width, **sizes)


@triton.jit(do_not_specialize=["reach", "leading"])
def _forward(
    tiles, Q, K, V, Output, LogSums, q_stride, k_stride, v_stride, scale, reach, leading,
    H: tl.constexpr, E: tl.constexpr, OWNED: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    first, q_start, q_count, k_start, k_count, q_tile = _tile(tiles, OWNED, H)
    if first >= q_count:
        return
    q = _load(Q, q_stride, q_start, first, q_count, OWNED, H, E)
    largest = tl.full([OWNED], -1e30, tl.float32)
    total = tl.zeros([OWNED], tl.float32)
    attended = tl.zeros([OWNED, E], tl.float32)
    start, stop = _visible_keys(first, k_count, reach, OWNED, STEP)
    for step in range(start, stop, STEP):
        at = tl.where(step == start, 0, step)
        k = _load(K, k_stride, k_start, at, k_count, STEP, H, E)
        v = _load(V, v_stride, k_start, at, k_count, STEP, H, E)
        scores = _scores(q, k, first, at, k_count, reach, leading, OWNED, STEP)
        new_largest = tl.maximum(largest, tl.max(scores, 1) * (scale * LOG2_E))
        weights = tl.exp2(scores * (scale * LOG2_E) - new_largest[:, None])
        shrink = tl.exp2(largest - new_largest)
        total = total * shrink + tl.sum(weights, 1)
        attended = tl.dot(weights.to(v.dtype), v, attended * shrink[:, None])
        largest = new_largest
    _store(Output, attended / total[:, None], q_start, first, q_count, OWNED, H, E)
    real = first + tl.arange(0, OWNED) < q_count
    tl.store(LogSums + _per_query(q_tile, first, OWNED, H), largest + tl.log2(total), real)


@triton.jit(do_not_specialize=["reach", "leading"])
def _query_gradient(
    tiles, Q, K, V, DOutput, LogSums, Deltas, Output, DQ,
    q_stride, k_stride, v_stride, scale, reach, leading,
    H: tl.constexpr, E: tl.constexpr, OWNED: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    first, q_start, q_count, k_start, k_count, q_tile = _tile(tiles, OWNED, H)
    if first >= q_count:
        return
    q = _load(Q, q_stride, q_start, first, q_count, OWNED, H, E)
    output = _load(Output, H * E, q_start, first, q_count, OWNED, H, E)
    d_output = _load(DOutput, H * E, q_start, first, q_count, OWNED, H, E)
    rows = _per_query(q_tile, first, OWNED, H)
    log_sums = tl.load(LogSums + rows)
    deltas = tl.sum(output.to(tl.float32) * d_output.to(tl.float32), 1)
    tl.store(Deltas + rows, deltas)
    dq = tl.zeros([OWNED, E], tl.float32)
    start, stop = _visible_keys(first, k_count, reach, OWNED, STEP)
    for step in range(start, stop, STEP):
        at = tl.where(step == start, 0, step)
        k = _load(K, k_stride, k_start, at, k_count, STEP, H, E)
        v = _load(V, v_stride, k_start, at, k_count, STEP, H, E)
        scores = _scores(q, k, first, at, k_count, reach, leading, OWNED, STEP)
        weights = tl.exp2(scores * (scale * LOG2_E) - log_sums[:, None])
        d_scores = weights * (tl.dot(d_output, tl.trans(v)) - deltas[:, None])
        dq = tl.dot(d_scores.to(k.dtype), k, dq)
    _store(DQ, dq * scale, q_start, first, q_count, OWNED, H, E)


@triton.jit(do_not_specialize=["reach", "leading"])
def _key_value_gradients(
    tiles, Q, K, V, DOutput, LogSums, Deltas, DK, DV,
    q_stride, k_stride, v_stride, scale, reach, leading,
    H: tl.constexpr, E: tl.constexpr, OWNED: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    first, q_start, q_count, k_start, k_count, q_tile = _tile(tiles, OWNED, H)
    if first >= k_count:
        return
    k = _load(K, k_stride, k_start, first, k_count, OWNED, H, E)
    v = _load(V, v_stride, k_start, first, k_count, OWNED, H, E)
    keys = first + tl.arange(0, OWNED)[:, None]
    dk = tl.zeros([OWNED, E], tl.float32)
    dv = tl.zeros([OWNED, E], tl.float32)
    start = tl.where(first < leading, 0, tl.maximum(first - reach, 0) // STEP * STEP)
    stop = tl.where(first < leading, q_count, tl.minimum(first + OWNED + reach, q_count))
    # Scores are transposed here. Queries past the stay load as zeros and so add nothing.
    for at in range(start, stop, STEP):
        q = _load(Q, q_stride, q_start, at, q_count, STEP, H, E)
        d_output = _load(DOutput, H * E, q_start, at, q_count, STEP, H, E)
        rows = _per_query(q_tile, tl.multiple_of(at, STEP), STEP, H)
        log_sums, deltas = tl.load(LogSums + rows), tl.load(Deltas + rows)
        scores = tl.dot(k, tl.trans(q))
        if _crosses_band(first, at, reach, OWNED, STEP):
            seen = _in_band(at + tl.arange(0, STEP)[None, :], keys, reach, leading)
            scores = tl.where(seen, scores, -float("inf"))
        weights = tl.exp2(scores * (scale * LOG2_E) - log_sums[None, :])
        dv = tl.dot(weights.to(v.dtype), d_output, dv)
        d_scores = weights * (tl.dot(v, tl.trans(d_output)) - deltas[None, :])
        dk = tl.dot(d_scores.to(q.dtype), q, dk)
    _store(DK, dk * scale, k_start, first, k_count, OWNED, H, E)
    _store(DV, dv, k_start, first, k_count, OWNED, H, E)


@triton.jit
def _tile(tiles, OWNED: tl.constexpr, H: tl.constexpr):
    part = tl.program_id(0) // H
    row = tiles + part // (TILE // OWNED) * 6
    first = tl.multiple_of(tl.load(row) + part % (TILE // OWNED) * OWNED, OWNED)
    q_start, k_start = tl.load(row + 1).to(tl.int64), tl.load(row + 3).to(tl.int64)
    return first, q_start, tl.load(row + 2), k_start, tl.load(row + 4), tl.load(row + 5)


@triton.jit
def _visible_keys(first, k_count, reach, OWNED: tl.constexpr, STEP: tl.constexpr):
    """The band's blocks and one before them, which stands for the block of the leading keys."""
    start = tl.maximum(tl.maximum(first - reach, 0) // STEP - 1, 0) * STEP
    return start, tl.minimum(first + OWNED + reach, k_count)


@triton.jit
def _scores(q, k, first, at, k_count, reach, leading, OWNED: tl.constexpr, STEP: tl.constexpr):
    scores = tl.dot(q, tl.trans(k))
    if (at + STEP > k_count) | _crosses_band(first, at, reach, OWNED, STEP):
        queries, keys = first + tl.arange(0, OWNED)[:, None], at + tl.arange(0, STEP)[None, :]
        seen = _in_band(queries, keys, reach, leading) & (keys < k_count)
        scores = tl.where(seen, scores, -float("inf"))
    return scores


@triton.jit
def _crosses_band(first, at, reach, OWNED: tl.constexpr, STEP: tl.constexpr):
    return tl.maximum(first + OWNED - at, at + STEP - first) - 1 > reach


@triton.jit
def _in_band(queries, keys, reach, leading):
    return (tl.abs(queries - keys) <= reach) | (keys < leading)


@triton.jit
def _load(base, stride, start, first, count, N: tl.constexpr, H: tl.constexpr, E: tl.constexpr):
    rows = first + tl.arange(0, N)[:, None]
    stay = base + start * stride + tl.program_id(0) % H * E
    return tl.load(stay + (rows * stride + tl.arange(0, E)[None, :]), rows < count, 0.0)


@triton.jit
def _store(base, block, start, first, count, N: tl.constexpr, H: tl.constexpr, E: tl.constexpr):
    rows = first + tl.arange(0, N)[:, None]
    stay = base + (start * H + tl.program_id(0) % H) * E
    tl.store(stay + (rows * (H * E) + tl.arange(0, E)[None, :]), block, rows < count)


@triton.jit
def _per_query(q_tile, first, N: tl.constexpr, H: tl.constexpr):
    """Where N queries' numbers lie in a (tiles, H, TILE) tensor, whose rows are aligned."""
    row = (q_tile + first // TILE) * H + tl.program_id(0) % H
    return row * TILE + first % TILE.value + tl.arange(0, N)
