"""Check the encoder against transformers' Longformer, then time both at the paper's size.

    python -m benchmarks.encoder [--device cpu] [--modes inference] [--out figures.json]

Both run in the same precision on the same stays, without embeddings or heads. Longformer gets its
stays sorted by length, in batches that hold as many tokens, padding included, as the packed ones.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import LongformerConfig, LongformerModel

from pulse_interop.model.encoder import Encoder, EncoderShape, mixed_precision

PAPER = EncoderShape(512, 6, 8, 1024, window=512, global_tokens=3, dropout=0.1, pre_norm=False)
LONGEST = 4096
# The paper's mean events a stay: about 215 in eICU, 600 in P12 and 1,800 in MIMIC-IV.
MEAN_LENGTHS = 215, 600, 1800
MODES = "training", "inference"
EDGE_LENGTHS = 3, 4, 255, 256, 257, 258, 259, 260, 261, 511, 512, 513, 514, 769, 1025
BATCH_TOKENS = {"cpu": 4096, "cuda": 65536}
TOTAL_TOKENS = {"cpu": 9000, "cuda": 6 * 65536}
PASSES = {"cpu": 2, "cuda": 3}
TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 3e-2}

# Our modules, and those of a Longformer layer that are stacked to make each.
LONGFORMER_NAMES = {
    "query_key_value": ["attention.self.query", "attention.self.key", "attention.self.value"],
    "global_attention.query": ["attention.self.query_global"],
    "global_attention.key": ["attention.self.key_global"],
    "global_attention.value": ["attention.self.value_global"],
    "attention_output": ["attention.output.dense"],
    "attention_norm": ["attention.output.LayerNorm"],
    "expand": ["intermediate.dense"],
    "contract": ["output.dense"],
    "feed_forward_norm": ["output.LayerNorm"],
}


class _Embedded(nn.Module):
    def forward(self, inputs_embeds: Tensor, **_: Any) -> Tensor:
        return inputs_embeds


class Longformer(nn.Module):
    """`LongformerModel` from its embedded tokens onwards, called as `Encoder` is."""

    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        self.shape = shape
        config = LongformerConfig(
            vocab_size=4,
            hidden_size=shape.width,
            num_hidden_layers=shape.layers,
            num_attention_heads=shape.heads,
            intermediate_size=shape.feed_forward,
            attention_window=shape.window,
            hidden_dropout_prob=shape.dropout,
            attention_probs_dropout_prob=0.0,
        )
        self.model = LongformerModel(config, add_pooling_layer=False)
        self.model.embeddings = _Embedded()

    def forward(self, hidden_TD: Tensor, lengths: Sequence[int]) -> Tensor:
        stays = hidden_TD.split(list(lengths))
        return torch.cat([self.encode(stay[None], [len(stay)])[0] for stay in stays])

    def encode(self, hidden_BLD: Tensor, lengths: Sequence[int]) -> Tensor:
        length = hidden_BLD.shape[1]
        padded = nn.functional.pad(hidden_BLD, (0, 0, 0, -length % self.shape.window))
        places = torch.arange(padded.shape[1], device=padded.device)
        real = (places < torch.tensor(lengths, device=padded.device)[:, None]).long()
        is_global = torch.zeros_like(real)
        is_global[:, : self.shape.global_tokens] = 1
        masks = {"attention_mask": real, "global_attention_mask": is_global}
        # Autocast as torch ships it: without its cache, Longformer's inference takes a slow path.
        kind = padded.device.type
        mixed = torch.is_autocast_enabled(kind)
        with torch.autocast(kind, torch.bfloat16, enabled=mixed, cache_enabled=True):
            return self.model(inputs_embeds=padded, **masks).last_hidden_state[:, :length]

    def in_our_layout(self, name: str, part: Callable[[Tensor], Any]) -> Tensor:
        """Return `part` of the weights that make up the encoder's parameter `name`."""
        _, index, *module, kind = name.split(".")
        layer = self.model.encoder.layer[int(index)]
        theirs = LONGFORMER_NAMES[".".join(module)]
        return torch.cat([part(layer.get_parameter(f"{one}.{kind}")) for one in theirs])


def twins(shape: EncoderShape, device: torch.device) -> tuple[Encoder, Longformer]:
    """Build both with the same random weights, large enough that attention is far from even."""
    torch.manual_seed(0)
    encoder, longformer = Encoder(shape), Longformer(shape)
    with torch.no_grad():
        for weight in longformer.parameters():
            if weight.ndim == 2:
                weight.normal_(std=shape.width**-0.5)
            else:
                weight.add_(torch.randn_like(weight), alpha=0.1)
        for name, weight in encoder.named_parameters():
            weight.copy_(longformer.in_our_layout(name, lambda theirs: theirs))
    return encoder.to(device), longformer.to(device)


def errors(
    shape: EncoderShape, lengths: Sequence[int], device: torch.device, *, mixed: bool
) -> dict[str, float]:
    """Return the relative error of the output and of each gradient, against Longformer in fp32."""
    encoder, longformer = twins(replace(shape, dropout=0.0), device)
    hidden, direction = torch.randn(2, sum(lengths), shape.width, device=device)
    ours, theirs = hidden.clone().requires_grad_(), hidden.clone().requires_grad_()
    with mixed_precision(device) if mixed else torch.autocast(device.type, enabled=False):
        output = encoder(ours, lengths)
    expected = longformer(theirs, lengths)
    output.backward(direction)
    expected.backward(direction)
    pairs = {"output": (output, expected), "input": (ours.grad, theirs.grad)}
    for name, weight in encoder.named_parameters():
        pairs[name] = weight.grad, longformer.in_our_layout(name, lambda theirs: theirs.grad)
    return {name: ((got - want).norm() / want.norm()).item() for name, (got, want) in pairs.items()}


def stay_lengths(mean: int, tokens: int) -> list[int]:
    """Return log-normal lengths with this mean, cut at the paper's limit, in a seeded order."""
    count = round(tokens / mean)
    lengths = np.exp([NormalDist(0, 0.6).inv_cdf((rank + 0.5) / count) for rank in range(count)])
    for _ in range(20):
        lengths = np.minimum(lengths * mean / lengths.mean(), LONGEST)
    return np.random.default_rng(0).permutation(lengths.round().astype(int)).tolist()


def padded_shape(lengths: Sequence[int]) -> tuple[int, int]:
    return len(lengths), max(lengths) + -max(lengths) % PAPER.window


def packed_shape(lengths: Sequence[int]) -> tuple[int]:
    return (sum(lengths),)


def batches(lengths: list[int], layout: Callable, tokens: int) -> Iterator[list[int]]:
    batch: list[int] = []
    for length in lengths:
        if batch and np.prod(layout([*batch, length])) > tokens:
            yield batch
            batch = []
        batch.append(length)
    yield batch


def measure(
    model: nn.Module, lengths: list[int], device: torch.device, *, training: bool
) -> tuple[float, int]:
    """Return real tokens a second in the fastest pass, and the largest batch's peak bytes."""
    encode, layout = model, packed_shape
    if isinstance(model, Longformer):
        encode, layout, lengths = model.encode, padded_shape, sorted(lengths)
    inputs = [
        (torch.randn(*layout(batch), model.shape.width, device=device), batch)
        for batch in batches(lengths, layout, BATCH_TOKENS[device.type])
    ]

    def step(hidden: Tensor, batch: list[int]) -> None:
        with torch.set_grad_enabled(training), mixed_precision(device):
            output = encode(hidden.detach().requires_grad_(training), batch)
        if training:
            output.backward(hidden)
            model.zero_grad()

    model.train(training)
    seconds = []
    for _ in range(PASSES[device.type]):
        start = time.perf_counter()
        for batch in inputs:
            step(*batch)
        torch.get_device_module(device).synchronize()
        seconds.append(time.perf_counter() - start)
    largest = max(inputs, key=lambda batch: batch[0].numel())
    return sum(lengths) / min(seconds), peak_bytes(partial(step, *largest), device)


def peak_bytes(step: Callable[[], None], device: torch.device) -> int:
    """Return the most memory that tensors made by `step` hold at once."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events if event.name() == "[memory]"))


def check(device: torch.device) -> dict[str, float]:
    """Exit unless outputs and gradients match, in fp32 and in the precision that is timed."""
    worst = {}
    for mixed in (False, True):
        found = errors(replace(PAPER, layers=2), EDGE_LENGTHS, device, mixed=mixed)
        dtype = torch.bfloat16 if mixed else torch.float32
        name = max(found, key=found.__getitem__)
        worst[str(dtype)] = found[name]
        print(f"{dtype}: output error {found['output']:.1e}, largest {found[name]:.1e} ({name})")
        if not all(error < TOLERANCE[dtype] for error in found.values()):
            sys.exit(f"The encoder differs from Longformer by more than {TOLERANCE[dtype]}.")
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--out", type=Path, help="also write the figures as JSON")
    arguments = parser.parse_args()
    device = torch.device(arguments.device)
    cores = f"{torch.get_num_threads()} CPU threads"
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else cores
    with mixed_precision(device):
        precision = "bf16" if torch.is_autocast_enabled(device.type) else "fp32"
    print(f"{hardware}, {precision}, torch {torch.__version__}")
    figures = {"hardware": hardware, "precision": precision, "errors": check(device), "runs": []}

    print("| | Mean length | Tokens/s | Longformer | Speed | Peak MiB | Longformer | Memory |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    models = twins(PAPER, device)
    for mode in arguments.modes:
        for mean in MEAN_LENGTHS:
            lengths = stay_lengths(mean, TOTAL_TOKENS[device.type])
            (rate, peak), (their_rate, their_peak) = (
                measure(model, lengths, device, training=mode == "training") for model in models
            )
            ratios = {"speed": rate / their_rate, "memory": peak / their_peak}
            figures["runs"].append({"mode": mode, "mean": mean, "tokens_per_s": rate, **ratios})
            print(
                f"| {mode} | {mean:,} | {rate:,.0f} | {their_rate:,.0f} | {ratios['speed']:.1f}× "
                f"| {peak >> 20:,} | {their_peak >> 20:,} | {ratios['memory']:.2f}× |",
                flush=True,
            )
    if arguments.out:
        arguments.out.write_text(json.dumps(figures, indent=2) + "\n")


if __name__ == "__main__":
    main()
