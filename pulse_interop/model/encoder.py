"""The transformer encoder (section 4.4), on stays that lie end to end with no padding.

Shapes: T tokens, G global tokens of all stays, D the model's width, H heads, E a head's width.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pulse_interop.model.attention import Attention, attention, kernels_run
from pulse_interop.model.attention.pattern import Pattern
from pulse_interop.model.linear import Linear, compute_type

# On a CPU this many tokens pass through all the layers while they are still in the cache.
CPU_GROUP_TOKENS = 4096
# Compiling takes about 15 s, which only the training of a model this wide wins back.
COMPILED_WIDTH = 512


@dataclass(frozen=True)
class EncoderShape:
    """The encoder's size and kind.

    With a `window`, a token sees half that many tokens on each side and its stay's first
    `global_tokens`, which see the whole stay. Without one, every token sees its whole stay.
    `pre_norm` puts RMSNorm before each sublayer and drops the biases and the norms' gains, whose
    gradients take a quarter of a small model's time; otherwise the layers are Longformer's.
    `dropout` applies to each sublayer's output.
    """

    width: int
    layers: int
    heads: int
    feed_forward: int
    window: int | None
    global_tokens: int
    dropout: float
    pre_norm: bool

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    @property
    def has_global_attention(self) -> bool:
        return self.window is not None and self.global_tokens > 0


def mixed_precision(device: torch.device) -> torch.autocast:
    """Compute in bf16 where the processor has it, and in fp32 elsewhere."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    # Cached casts would sum a weight's gradient over the CPU's groups of stays in bf16.
    return torch.autocast(device.type, torch.bfloat16, enabled=native, cache_enabled=False)


class Packing:
    """Where the stays of one batch lie, in the form that the layers need."""

    def __init__(
        self, shape: EncoderShape, lengths: Sequence[int], device: torch.device, fused: bool
    ) -> None:
        scale = shape.head_width**-0.5
        reach = None if shape.window is None else shape.window // 2
        local = Pattern(lengths, lengths, scale, reach, shape.global_tokens)
        self.attend_locally = attention(local, device, fused=fused)
        if shape.has_global_attention:
            counts = [min(length, shape.global_tokens) for length in lengths]
            whole = Pattern([count * shape.heads for count in counts], lengths, scale)
            self.attend_globally = attention(whole, device, fused=fused)
            stays = zip(accumulate(lengths, initial=0), counts, strict=False)
            rows = [start + place for start, count in stays for place in range(count)]
            self.global_rows_G = torch.tensor(rows).to(device, non_blocking=True)


class GlobalAttention(nn.Module):
    """The global tokens attend to their whole stay, through projections of their own.

    They are few, so the key projection is applied to their queries and the value projection to
    their weighted means, in place of every token. A key bias would cancel in the softmax.
    """

    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        self.by_head = shape.heads, shape.head_width
        self.query = nn.Linear(shape.width, shape.width)
        self.key = nn.Linear(shape.width, shape.width, bias=False)
        self.value = nn.Linear(shape.width, shape.width)

    def forward(self, global_GD: Tensor, hidden_TD: Tensor, attend: Attention) -> Tensor:
        key_HED = self.key.weight.view(*self.by_head, -1)
        value_HED = self.value.weight.view(*self.by_head, -1)
        query_GHE = self.query(global_GD).unflatten(1, self.by_head)
        query_GHD = torch.einsum("ghe,hed->ghd", query_GHE, key_HED)
        mean_GHD = attend(query_GHD.flatten(0, 1)[:, None], hidden_TD[:, None], hidden_TD[:, None])
        attended_GHE = torch.einsum("ghd,hed->ghe", mean_GHD.view(query_GHD.shape), value_HED)
        return (attended_GHE.flatten(1) + self.value.bias).to(attended_GHE.dtype)


class Layer(nn.Module):
    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        self.shape = shape
        linear = partial(Linear, bias=not shape.pre_norm)
        self.query_key_value = linear(shape.width, 3 * shape.width)
        self.global_attention = GlobalAttention(shape) if shape.has_global_attention else None
        self.attention_output = linear(shape.width, shape.width)
        self.attention_norm = _norm(shape)
        self.expand = linear(shape.width, shape.feed_forward)
        self.contract = linear(shape.feed_forward, shape.width)
        self.feed_forward_norm = _norm(shape)

    def forward(self, hidden_TD: Tensor, packing: Packing) -> Tensor:
        if self.shape.pre_norm:
            hidden_TD = hidden_TD + self._attend(self.attention_norm(hidden_TD), packing)
            return hidden_TD + self._feed_forward(self.feed_forward_norm(hidden_TD))
        hidden_TD = self.attention_norm(hidden_TD + self._attend(hidden_TD, packing))
        output_TD: Tensor = self.feed_forward_norm(hidden_TD + self._feed_forward(hidden_TD))
        return output_TD

    def _attend(self, hidden_TD: Tensor, packing: Packing) -> Tensor:
        hidden_TD = hidden_TD.to(compute_type(hidden_TD))
        projected_T3HE = self.query_key_value(hidden_TD).unflatten(1, (3, self.shape.heads, -1))
        attended_TD = packing.attend_locally(*projected_T3HE.unbind(1)).flatten(1)
        if self.global_attention is not None:
            rows_G = packing.global_rows_G
            global_GD = hidden_TD.index_select(0, rows_G)
            global_GD = self.global_attention(global_GD, hidden_TD, packing.attend_globally)
            attended_TD = attended_TD.index_copy(0, rows_G, global_GD)
        return self._drop(self.attention_output(attended_TD))

    def _feed_forward(self, hidden_TD: Tensor) -> Tensor:
        return self._drop(self.contract(F.gelu(self.expand(hidden_TD))))

    def _drop(self, hidden_TD: Tensor) -> Tensor:
        rate = self.shape.dropout if self.training else 0.0
        if not (rate and hidden_TD.is_cpu):
            return F.dropout(hidden_TD, rate)
        # torch's CPU dropout draws 64 random bits for each element, and 16 are plenty.
        draws = torch.empty(hidden_TD.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        noise_TD = draws.view(torch.int16)[: hidden_TD.numel()].view(hidden_TD.shape)
        kept_TD = noise_TD.ge_(round((rate - 0.5) * 2**16)).to(hidden_TD.dtype)
        return hidden_TD * kept_TD / (1 - rate)


class Encoder(nn.Module):
    """Turns the embedded tokens of stays of the given lengths into as many contextual vectors."""

    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        self.shape = shape
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
        self.final_norm = _norm(shape) if shape.pre_norm else nn.Identity()

    def forward(self, hidden_TD: Tensor, lengths: Sequence[int]) -> Tensor:
        # The residual stream keeps the weights' precision, whatever the products are computed in.
        hidden_TD = hidden_TD.to(next(self.parameters()).dtype)
        if not hidden_TD.is_cpu:
            return self._encode(hidden_TD, lengths)
        groups = list(_groups(lengths))
        pieces = torch.split(hidden_TD, [sum(group) for group in groups])
        return torch.cat([self._encode(*pair) for pair in zip(pieces, groups, strict=True)])

    def _encode(self, hidden_TD: Tensor, lengths: Sequence[int]) -> Tensor:
        fused = self._fuses(hidden_TD)
        packing = Packing(self.shape, lengths, hidden_TD.device, fused)
        compiled = fused and self.training and self.shape.width >= COMPILED_WIDTH
        run: Callable[..., Tensor] = _run_compiled if compiled else Layer.__call__
        for layer in self.layers:
            hidden_TD = run(layer, hidden_TD, packing)
        output_TD: Tensor = self.final_norm(hidden_TD)
        return output_TD

    def _fuses(self, hidden_TD: Tensor) -> bool:
        shape, device, dtype = self.shape, hidden_TD.device, compute_type(hidden_TD)
        return (
            hidden_TD.is_cuda
            and dtype.itemsize == 2
            and kernels_run(device, dtype, shape.heads, shape.head_width)
            and (not shape.has_global_attention or kernels_run(device, dtype, 1, shape.width))
        )


def _run_compiled(layer: Layer, hidden_TD: Tensor, packing: Packing) -> Tensor:
    # Every batch has other sizes. Saying so spares a second compilation.
    torch._dynamo.maybe_mark_dynamic(hidden_TD, 0)
    if layer.global_attention is not None:
        torch._dynamo.maybe_mark_dynamic(packing.global_rows_G, 0)
    return _compiled_layer()(layer, hidden_TD, packing)


@cache
def _compiled_layer() -> Callable[[Layer, Tensor, Packing], Tensor]:
    return torch.compile(Layer.forward)


def _groups(lengths: Sequence[int]) -> Iterator[list[int]]:
    group: list[int] = []
    for length in lengths:
        if group and sum(group) + length > CPU_GROUP_TOKENS:
            yield group
            group = []
        group.append(length)
    yield group


def _norm(shape: EncoderShape) -> nn.Module:
    if shape.pre_norm:
        return nn.RMSNorm(shape.width, eps=1e-12, elementwise_affine=False)
    return nn.LayerNorm(shape.width, eps=1e-12)
