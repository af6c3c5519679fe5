"""Risks and embeddings of stays at an hour."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc
import torch

from pulse_interop.model.encoder import mixed_precision
from pulse_interop.model.guard import off_scale, sampled_stays
from pulse_interop.model.network import PulseModel
from pulse_interop.model.stays import EncodedStays, Floats, Integers
from pulse_interop.model.tokenizer import Tokenizer
from pulse_interop.model.tokens import tensors
from pulse_interop.model.trained import TrainedModel
from pulse_interop.outputs import temporary_folder
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError


@dataclass(frozen=True)
class Outputs:
    """One row for each stay that was asked for."""

    logits: Floats
    embeddings: npt.NDArray[np.float32]
    # How many events and distinct variables the row rests on.
    events: Integers
    variables: Integers
    fits: npt.NDArray[np.bool_]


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
    withheld: Sequence[str] | None = None,
) -> Predictions:
    """Predict from what was known at `hours`: one for all, or one for each of `stay_ids`.

    Unless `withheld` names the variables to leave out, those on another scale are.
    """
    table = dataset.stay_table
    rows = np.arange(table.num_rows) if stay_ids is None else stay_rows(table, stay_ids)
    now = np.broadcast_to(np.asarray(hours, dtype=np.float64), rows.shape)
    latest = now.max(initial=0)
    judged = sampled_stays(table) if withheld is None else rows[:0]
    needed = np.union1d(rows, judged)

    with temporary_folder() if dataset.path else nullcontext() as scratch:
        file = scratch / "events.arrow" if scratch else None
        stays = model.tokenizer.encode([(dataset, table.take(needed))], latest, file)
        if withheld is None:
            withheld = off_scale(model.tokenizer, stays[np.searchsorted(needed, judged)], latest)
        tokenizer = model.tokenizer.withholding(withheld) if withheld else model.tokenizer
        outputs = run(model.network, tokenizer, stays[np.searchsorted(needed, rows)], now)

    risks = model.network.heads.risks(torch.from_numpy(outputs.logits)).numpy()
    names = [name for target in model.targets for name in target.risk_columns]
    columns = {"stay_id": table["stay_id"].take(rows), **dict(zip(names, risks.T, strict=True))}
    return Predictions(**vars(outputs), risks=pa.table(columns), withheld=tuple(withheld))


@torch.no_grad()
def run(network: PulseModel, tokenizer: Tokenizer, stays: EncodedStays, hours: Floats) -> Outputs:
    """Run the network over encoded stays, a batch at a time."""
    device, count = network.device, len(stays)
    outputs = Outputs(
        logits=np.zeros((count, len(network.heads.bias))),
        embeddings=np.zeros((count, network.config.shape.width), dtype=np.float32),
        events=np.zeros(count, dtype=np.int64),
        variables=np.zeros(count, dtype=np.int64),
        fits=np.zeros(count, dtype=bool),
    )
    if network.training:
        network.train(False)
    for rows in stays.batches(tokenizer.event_budget(device)):
        batch = stays[rows]
        known = tokenizer.known(batch.gathered(), hours[rows])
        tokens = tokenizer.tokens(known, batch, hours[rows])
        # A CPU keeps to fp32, so that a risk does not depend on the stays beside it.
        with mixed_precision(device) if device.type == "cuda" else nullcontext():
            logits, vectors = network(tensors(tokens.arrays, device), tokens.lengths)
        outputs.logits[rows], outputs.embeddings[rows] = logits.cpu(), vectors.float().cpu()

        counts = np.zeros((len(batch), len(tokenizer.vocabulary.names)), dtype=np.int64)
        np.add.at(counts, (known["stay_id"].to_numpy(), known["event"].to_numpy()), 1)
        outputs.events[rows], outputs.variables[rows] = counts.sum(1), (counts > 0).sum(1)
        outputs.fits[rows] = tokenizer.fits(known, len(batch))
    return outputs


def stay_rows(stay_table: pa.Table, stay_ids: Sequence[str] | pa.Array) -> Integers:
    """Return the row of each stay in the table."""
    wanted = stay_ids if isinstance(stay_ids, pa.ChunkedArray) else pa.array(stay_ids, pa.string())
    rows = pc.index_in(wanted, stay_table["stay_id"].combine_chunks())
    if rows.null_count:
        raise InputError(f"The data has no stay {pc.filter(wanted, rows.is_null())[0]}.")
    return np.asarray(rows, dtype=np.int64)
