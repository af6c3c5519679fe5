"""Risks, forecasts and embeddings of stays at any hours."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from pulse_interop.model.encoder import mixed_precision
from pulse_interop.model.guard import ScaleGuard, far_beyond, off_scale, sampled_stays
from pulse_interop.model.heads import columns_of, places_of, risks_of
from pulse_interop.model.hourly.forecasts import forecast_logits
from pulse_interop.model.network import PulseModel
from pulse_interop.model.stays import ENCODED, EncodedStays, Floats, Integers
from pulse_interop.model.tokenizer import Tokenizer
from pulse_interop.model.tokens import tensors
from pulse_interop.model.trained import TrainedModel
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.labels import Target


@dataclass(frozen=True)
class Outputs:
    """One row for each prediction that was asked for."""

    logits: npt.NDArray[np.float32]
    # It has no columns unless they were asked for.
    embeddings: npt.NDArray[np.float32]
    # How many events and distinct variables the row rests on.
    events: Integers
    variables: Integers
    fits: npt.NDArray[np.bool_]

    @classmethod
    def empty(cls, count: int, targets: Sequence[Target], width: int) -> Self:
        columns = sum(len(target.risk_columns) for target in targets)
        return cls(
            logits=np.zeros((count, columns), dtype=np.float32),
            embeddings=np.zeros((count, width), dtype=np.float32),
            events=np.zeros(count, dtype=np.int64),
            variables=np.zeros(count, dtype=np.int64),
            fits=np.zeros(count, dtype=bool),
        )


@dataclass(frozen=True)
class Predictions(Outputs):
    risks: pa.Table
    withheld: tuple[str, ...]
    # The `stay_id`, `variable` and `known_offset` of each value far beyond anything in training.
    far_beyond: pa.Table


def predict(
    model: TrainedModel,
    dataset: Dataset,
    hours: float | Sequence[float] | Floats,
    stay_ids: Sequence[str] | pa.Array | None = None,
    *,
    tasks: Sequence[str] | None = None,
    embed: bool = False,
    withheld: Sequence[str] | None = None,
) -> Predictions:
    """Predict from what was known at `hours`: one for all, or one for each of `stay_ids`.

    `tasks` are heads and forecasts, by default every head. Unless `withheld` names the variables
    to leave out, those on another scale are.
    """
    targets, table = model.targets_for(tasks), dataset.stay_table
    rows = np.arange(table.num_rows) if stay_ids is None else stay_rows(table, stay_ids)
    now = np.broadcast_to(np.asarray(hours, dtype=np.float64), rows.shape)
    outputs = Outputs.empty(len(rows), targets, model.network.config.shape.width * embed)

    def answer(chosen: Integers, stays: EncodedStays, without: Sequence[str]) -> None:
        tokenizer = model.tokenizer.withholding(without) if without else model.tokenizer
        part = run(model.network, tokenizer, stays, now[chosen], targets, embed=embed)
        for name, whole in vars(outputs).items():
            whole[chosen] = getattr(part, name)

    # Each shard is read once, and answered by what the guard has found in the shards so far.
    latest = now.max(initial=0)
    guard = ScaleGuard(model.tokenizer, latest)
    judged = sampled_stays(table) if withheld is None else rows[:0]
    answered, beyond = [], []
    for chosen, stays, sample in _by_shard(model.tokenizer, dataset, rows, latest, judged):
        guard.add(sample)
        answer(chosen, stays, withheld or guard.off_scale)
        answered.append((chosen, guard.off_scale))
        beyond.append(far_beyond(model, stays.events))
    guard.warn()

    # Where the later shards changed its verdict, the earlier ones are answered again.
    if outdated := [chosen for chosen, verdict in answered if verdict != guard.off_scale]:
        again = np.concatenate(outdated)
        for chosen, stays, _ in _by_shard(model.tokenizer, dataset, rows[again], latest, rows[:0]):
            answer(again[chosen], stays, guard.off_scale)

    columns = {"stay_id": table["stay_id"].take(rows)}
    for target, own in columns_of(targets).items():
        risks = risks_of([target], torch.from_numpy(outputs.logits[:, own]).double())
        columns |= zip(target.risk_columns, risks.numpy().T, strict=True)
    return Predictions(
        **vars(outputs),
        risks=pa.table(columns),
        withheld=tuple(withheld or guard.off_scale),
        far_beyond=_named(
            pa.concat_tables(beyond), model.tokenizer, table.take(np.union1d(rows, judged))
        ),
    )


@torch.no_grad()
def run(
    network: PulseModel,
    tokenizer: Tokenizer,
    stays: EncodedStays,
    hours: Floats,
    targets: Sequence[Target],
    *,
    embed: bool = False,
) -> Outputs:
    """Run the network a batch at a time. `stays` has a row for each prediction."""
    device = network.device
    outputs = Outputs.empty(len(stays), targets, network.config.shape.width * embed)
    heads = [target for target in targets if target in network.heads.columns]
    forecasts = [target for target in targets if target not in heads]
    head_places, forecast_places = (
        places_of(columns_of(targets), some) for some in (heads, forecasts)
    )
    if network.training:
        network.train(False)
    for rows in tokenizer.batches(stays, hours, device):
        tokens, basis = tokenizer.inputs(stays[rows], hours[rows])
        for name, counts in vars(basis).items():
            getattr(outputs, name)[rows] = counts
        given = tensors(tokens.arrays, device)
        # A CPU keeps to fp32, so that a risk does not depend on the stays beside it.
        with mixed_precision(device) if device.type == "cuda" else nullcontext():
            if embed:
                logits, vectors = network(given, tokens.lengths)
                logits = logits[:, places_of(network.heads.columns, heads)]
                outputs.logits[rows[:, None], head_places] = _on_host(logits)
                outputs.embeddings[rows] = _on_host(vectors)
            elif heads:
                logits = network.logits(given, tokens.lengths, heads)
                outputs.logits[rows[:, None], head_places] = _on_host(logits)
            if forecasts:
                logits = forecast_logits(network, tokenizer.vocabulary, given, forecasts)
                outputs.logits[rows[:, None], forecast_places] = _on_host(logits)
    return outputs


def stay_rows(stay_table: pa.Table, stay_ids: Sequence[str] | pa.Array) -> Integers:
    """Return the row of each stay in the table."""
    wanted = stay_ids if isinstance(stay_ids, pa.ChunkedArray) else pa.array(stay_ids, pa.string())
    rows = pc.index_in(wanted, stay_table["stay_id"].combine_chunks())
    if rows.null_count:
        raise InputError(f"The data has no stay {pc.filter(wanted, rows.is_null())[0]}.")
    return np.asarray(rows, dtype=np.int64)


def _on_host(tensor: Tensor) -> npt.NDArray[np.float32]:
    return tensor.float().cpu().numpy()


def off_scale_variables(tokenizer: Tokenizer, dataset: Dataset, hours: float) -> tuple[str, ...]:
    if not len(judged := sampled_stays(dataset.stay_table)):
        return ()
    stays = tokenizer.encode([(dataset, dataset.stay_table.take(judged))], hours)
    return off_scale(tokenizer, stays, hours)


def _named(events: pa.Table, tokenizer: Tokenizer, stays: pa.Table) -> pa.Table:
    return pa.table(
        {
            "stay_id": stays["stay_id"].take(events["stay_id"]),
            "variable": pa.array(tokenizer.vocabulary.names).take(events["event"]),
            "known_offset": events["known_offset"],
        }
    )


def _by_shard(
    tokenizer: Tokenizer, dataset: Dataset, rows: Integers, hours: float, judged: Integers
) -> Iterator[tuple[Integers, EncodedStays, EncodedStays]]:
    """Yield each shard's predictions, their stays, and its `judged` stays. Memory stays flat."""
    needed = np.union1d(rows, judged)
    place, sample = np.searchsorted(needed, rows), np.searchsorted(needed, judged)
    table = dataset.stay_table.take(needed)
    waiting = np.ones(len(needed), dtype=bool)
    for shard in tokenizer.encoded_shards([(dataset, table)], hours):
        stays = EncodedStays.of(pa.Table.from_batches([shard]), table)
        is_here = stays.lengths > 0
        waiting &= ~is_here
        chosen = np.flatnonzero(is_here[place])
        yield chosen, stays[place[chosen]], stays[sample[is_here[sample]]]
    # The stays that have no events.
    chosen, stays = np.flatnonzero(waiting[place]), EncodedStays.of(ENCODED.empty_table(), table)
    yield chosen, stays[place[chosen]], stays[:0]
