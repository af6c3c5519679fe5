# Triton's language is not Python's, and its annotations mean something else.
# mypy: ignore-errors
"""FlashAttention's algorithm in Triton, over packed stays and a band.

A program owns `OWNED` rows of one stay for one of H heads of width E, starting at `first`. It steps
through only those blocks of the other side that its rows can see.
"""

import triton
import triton.language as tl

TILE = tl.constexpr(64)
STEP = tl.constexpr(32)
LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit(do_not_specialize=["reach", "leading"])
def forward(
    tiles, Q, K, V, Output, LogSums, q_stride, k_stride, v_stride, scale, reach, leading,
    H: tl.constexpr, E: tl.constexpr, OWNED: tl.constexpr,
):  # fmt: skip
    first, q_start, q_count, k_start, k_count, q_tile = _tile(tiles, OWNED, H)
    if first >= q_count:
        return
    q = _load(Q, q_stride, q_start, first, q_count, OWNED, H, E)
    largest = tl.full([OWNED], -1e30, tl.float32)
    total = tl.zeros([OWNED], tl.float32)
    attended = tl.zeros([OWNED, E], tl.float32)
    start, stop = _visible_keys(first, k_count, reach, OWNED)
    for step in range(start, stop, STEP.value):
        at = tl.where(step == start, 0, step)
        k = _load(K, k_stride, k_start, at, k_count, STEP, H, E)
        v = _load(V, v_stride, k_start, at, k_count, STEP, H, E)
        scores = _scores(q, k, first, at, k_count, reach, leading, OWNED)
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
def query_gradient(
    tiles, Q, K, V, DOutput, LogSums, Deltas, Output, DQ,
    q_stride, k_stride, v_stride, scale, reach, leading,
    H: tl.constexpr, E: tl.constexpr, OWNED: tl.constexpr,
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
    start, stop = _visible_keys(first, k_count, reach, OWNED)
    for step in range(start, stop, STEP.value):
        at = tl.where(step == start, 0, step)
        k = _load(K, k_stride, k_start, at, k_count, STEP, H, E)
        v = _load(V, v_stride, k_start, at, k_count, STEP, H, E)
        scores = _scores(q, k, first, at, k_count, reach, leading, OWNED)
        weights = tl.exp2(scores * (scale * LOG2_E) - log_sums[:, None])
        d_scores = weights * (tl.dot(d_output, tl.trans(v)) - deltas[:, None])
        dq = tl.dot(d_scores.to(k.dtype), k, dq)
    _store(DQ, dq * scale, q_start, first, q_count, OWNED, H, E)


@triton.jit(do_not_specialize=["reach", "leading"])
def key_value_gradients(
    tiles, Q, K, V, DOutput, LogSums, Deltas, DK, DV,
    q_stride, k_stride, v_stride, scale, reach, leading,
    H: tl.constexpr, E: tl.constexpr, OWNED: tl.constexpr,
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
    for at in range(start, stop, STEP.value):
        q = _load(Q, q_stride, q_start, at, q_count, STEP, H, E)
        d_output = _load(DOutput, H * E, q_start, at, q_count, STEP, H, E)
        rows = _per_query(q_tile, tl.multiple_of(at, STEP), STEP, H)
        log_sums, deltas = tl.load(LogSums + rows), tl.load(Deltas + rows)
        scores = tl.dot(k, tl.trans(q))
        if _crosses_band(first, at, reach, OWNED):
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
def _visible_keys(first, k_count, reach, OWNED: tl.constexpr):
    """The band's blocks and one before them, which stands for the block of the leading keys."""
    start = tl.maximum(tl.maximum(first - reach, 0) // STEP - 1, 0) * STEP
    return start, tl.minimum(first + OWNED + reach, k_count)


@triton.jit
def _scores(q, k, first, at, k_count, reach, leading, OWNED: tl.constexpr):
    scores = tl.dot(q, tl.trans(k))
    if (at + STEP.value > k_count) | _crosses_band(first, at, reach, OWNED):
        queries, keys = first + tl.arange(0, OWNED)[:, None], at + tl.arange(0, STEP)[None, :]
        seen = _in_band(queries, keys, reach, leading) & (keys < k_count)
        scores = tl.where(seen, scores, -float("inf"))
    return scores


@triton.jit
def _crosses_band(first, at, reach, OWNED: tl.constexpr):
    return tl.maximum(first + OWNED - at, at + STEP.value - first) - 1 > reach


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
