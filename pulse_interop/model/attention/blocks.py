"""Attention as small matrix products, one block of one stay's queries at a time.

Neighbouring stays of one length go together, as further heads.
On a CPU in bf16 this trains about twice as fast as `scaled_dot_product_attention`. The backward
pass computes each block's weights again, so memory grows with the tokens and not their square.
Shapes: T tokens, H heads, E a head's width, Q queries, K keys.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pulse_interop.model.attention.pattern import Pattern

# oneDNN compiles a kernel for each new shape, which takes longer than running it.
LENGTH_STEP = 32
SHORT_STEP = 16
# A band wastes less with few queries at a time; full attention only has to stay in the cache.
BAND_QUERIES = 128
FULL_QUERIES = 256
SPAN_TOKENS = 1024


class BlockAttention:
    """Attends with (T, H, E) queries, keys and values, on any device and in any precision."""

    def __init__(self, pattern: Pattern) -> None:
        self.pattern = pattern

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        with torch.autocast(query.device.type, enabled=False):
            output: Tensor = _Recomputed.apply(query, key, value, self.pattern)  # type: ignore[no-untyped-call]
        return output


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, pattern: Pattern) -> Tensor:
        ctx.pattern = pattern
        output = query.new_empty(query.shape)
        for queries, keys in _spans(pattern):
            q, k, v = queries.take(query), keys.take(key), keys.take(value)
            attended = torch.empty_like(q)
            for block in _blocks(q, k, keys.length, pattern):
                attended[:, block.rows] = block.weights_HQK @ block.take(v)
            queries.put(output, attended)
        ctx.save_for_backward(query, key, value, output)
        return output

    @staticmethod
    def backward(ctx: Any, *output_grads: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        query, key, value, output = ctx.saved_tensors
        query_grad, key_grad, value_grad = (x.new_empty(x.shape) for x in (query, key, value))
        for queries, keys in _spans(ctx.pattern):
            q, k, v = queries.take(query), keys.take(key), keys.take(value)
            d_output = queries.take(output_grads[0])
            # The softmax's gradient subtracts, for each query, its mean over the keys.
            minus_mean = -(d_output * queries.take(output)).sum(-1, keepdim=True)
            dq, dk, dv = torch.empty_like(q), torch.zeros_like(k), torch.zeros_like(v)
            for block in _blocks(q, k, keys.length, ctx.pattern):
                weights, d_attended = block.weights_HQK, d_output[:, block.rows].contiguous()
                d_weights = torch.baddbmm(minus_mean[:, block.rows], d_attended, block.take(v).mT)
                d_scores = d_weights.mul_(weights)
                dq[:, block.rows] = d_scores @ block.key_HKE
                block.add(dk, d_scores.mT @ block.query_HQE)
                block.add(dv, weights.mT @ d_attended)
            queries.put(query_grad, dq.mul_(ctx.pattern.scale))
            keys.put(key_grad, dk)
            keys.put(value_grad, dv)
        return query_grad, key_grad, value_grad, None


class _Block:
    """Some of a stay's queries, the keys that they may see, and the weights that they give them.

    Those keys are the stay's first `leading`, then all from `start` to `stop`.
    """

    def __init__(
        self, q: Tensor, k: Tensor, rows: slice, length: int, pattern: Pattern, reach: int | None
    ) -> None:
        self.rows, self.start, self.stop = rows, 0, k.shape[1]
        if reach is not None:
            self.start, self.stop = max(rows.start - reach, 0), min(rows.stop + reach, self.stop)
        self.leading = min(pattern.leading, self.start)
        self.query_HQE, self.key_HKE = q[:, rows] * pattern.scale, self.take(k)
        if reach is None:
            scores_HQK = self.query_HQE @ self.key_HKE.mT
        else:
            shift = rows.start - self.start + self.leading
            band = _band(shift, reach, pattern.leading, q.dtype, q.device)
            band_QK = band[: self.query_HQE.shape[1], : self.key_HKE.shape[1]]
            scores_HQK = torch.baddbmm(band_QK, self.query_HQE, self.key_HKE.mT)
        if self.stop > length:
            # Finite, since a query in the padding may see nothing else.
            scores_HQK[..., length - self.stop :] = torch.finfo(q.dtype).min
        self.weights_HQK = scores_HQK.softmax(-1)

    def take(self, stay: Tensor) -> Tensor:
        near = stay[:, self.start : self.stop]
        return torch.cat([stay[:, : self.leading], near], 1) if self.leading else near.contiguous()

    def add(self, stay: Tensor, taken: Tensor) -> None:
        stay[:, self.start : self.stop] += taken[:, self.leading :]
        if self.leading:
            stay[:, : self.leading] += taken[:, : self.leading]


def _blocks(q: Tensor, k: Tensor, length: int, pattern: Pattern) -> Iterator[_Block]:
    reach = pattern.reach if pattern.reach is not None and length > pattern.reach + 1 else None
    step = FULL_QUERIES if reach is None else BAND_QUERIES
    for first in range(0, q.shape[1], step):
        yield _Block(q, k, slice(first, first + step), length, pattern, reach)


@lru_cache(maxsize=64)
def _band(shift: int, reach: int, leading: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return 0 where a query sees a key and -inf elsewhere; query 0 lies at key `shift`."""
    queries = torch.arange(BAND_QUERIES, device=device)[:, None] + shift
    keys = torch.arange(shift + BAND_QUERIES + reach, device=device)
    seen = ((queries - keys).abs() <= reach) | (keys < leading)
    return torch.where(seen, 0.0, -torch.inf).to(dtype)


@dataclass(frozen=True)
class _Span:
    """Some stays of one length, from the token `start` on."""

    start: int
    stays: int
    length: int

    def take(self, packed_THE: Tensor) -> Tensor:
        """Copy them out, padded, with the heads of all of them first."""
        step = SHORT_STEP if self.length < 2 * LENGTH_STEP else LENGTH_STEP
        padded = F.pad(self._view(packed_THE), (0, 0, 0, -self.length % step))
        return padded.contiguous().flatten(0, 1)

    def put(self, packed_THE: Tensor, padded_HTE: Tensor) -> None:
        own = self._view(packed_THE)
        own.copy_(padded_HTE[:, : self.length].view(own.shape))

    def _view(self, packed_THE: Tensor) -> Tensor:
        own_THE = packed_THE.narrow(0, self.start, self.stays * self.length)
        return own_THE.view(self.stays, self.length, *own_THE.shape[1:]).transpose(1, 2)


def _spans(pattern: Pattern) -> Iterator[tuple[_Span, _Span]]:
    query_start = key_start = 0
    lengths = zip(pattern.query_lengths, pattern.key_lengths, strict=True)
    for (queries, keys), alike in groupby(lengths):
        count, most = len(list(alike)), max(SPAN_TOKENS // keys, 1)
        for first in range(0, count, most):
            stays = min(count - first, most)
            yield _Span(query_start, stays, queries), _Span(key_start, stays, keys)
            query_start, key_start = query_start + stays * queries, key_start + stays * keys
