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
from pulse_interop.model.guard import off_scale, sampled_stays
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
    latest = now.max(initial=0)
    if withheld is None:
        withheld = off_scale_variables(model.tokenizer, dataset, latest)
    tokenizer = model.tokenizer.withholding(withheld) if withheld else model.tokenizer

    outputs = Outputs.empty(len(rows), targets, model.network.config.shape.width * embed)
    for chosen, stays in _by_shard(tokenizer, dataset, rows, latest):
        part = run(model.network, tokenizer, stays, now[chosen], targets, embed=embed)
        for name, whole in vars(outputs).items():
            whole[chosen] = getattr(part, name)

    columns = {"stay_id": table["stay_id"].take(rows)}
    for target, own in columns_of(targets).items():
        risks = risks_of([target], torch.from_numpy(outputs.logits[:, own]).double())
        columns |= zip(target.risk_columns, risks.numpy().T, strict=True)
    return Predictions(**vars(outputs), risks=pa.table(columns), withheld=tuple(withheld))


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


def _by_shard(
    tokenizer: Tokenizer, dataset: Dataset, rows: Integers, hours: float
) -> Iterator[tuple[Integers, EncodedStays]]:
    """Yield the predictions of each shard's stays with their events, so that memory stays flat."""
    needed, place = np.unique(rows, return_inverse=True)
    table = dataset.stay_table.take(needed)
    waiting = np.ones(len(needed), dtype=bool)
    for shard in tokenizer.encoded_shards([(dataset, table)], hours):
        stays = EncodedStays.of(pa.Table.from_batches([shard]), table)
        waiting &= stays.lengths == 0
        chosen = np.flatnonzero((stays.lengths > 0)[place])
        yield chosen, stays[place[chosen]]
    # The stays that have no events.
    chosen = np.flatnonzero(waiting[place])
    yield chosen, EncodedStays.of(ENCODED.empty_table(), table)[place[chosen]]
