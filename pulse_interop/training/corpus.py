"""From datasets to what a run trains on: a tokenizer, and stays encoded once into a file."""

import hashlib
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from pulse_interop.model.config import PulseConfig
from pulse_interop.model.guard import off_scale, witnesses
from pulse_interop.model.network import PulseModel
from pulse_interop.model.stays import EncodedStays, Floats
from pulse_interop.model.tokenizer import Tokenizer
from pulse_interop.model.trained import Stage, TrainedModel
from pulse_interop.model.vocabulary import Vocabulary
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.labels import Target
from pulse_interop.tasks.splits import split, split_rule
from pulse_interop.training.chance import Chance
from pulse_interop.training.processes import Processes
from pulse_interop.training.settings import Settings

SAMPLED_VALUES: Final = 20_000


def stays_in(parts: pa.Table, part: str) -> pa.ChunkedArray:
    return parts["stay_id"].filter(pc.equal(parts["part"], part))


@dataclass(frozen=True)
class Part:
    """A dataset with its split. Only the stays in "train" and "validation" are read."""

    dataset: Dataset
    parts: pa.Table
    rule: dict[str, Any] | None = None

    def stays(self, part: str, among: pa.ChunkedArray | None = None) -> pa.Table:
        stays = self.dataset.stay_table
        for stay_ids in (stays_in(self.parts, part), *([] if among is None else [among])):
            stays = stays.filter(pc.is_in(stays["stay_id"], stay_ids.combine_chunks()))
        return stays

    def stage(self, stage: str, stays: int, settings: Settings) -> Stage:
        manifest, parts = self.dataset.manifest, self.parts
        if not self.rule and b"rule" not in (parts.schema.metadata or {}):
            parts = split(self.dataset.stay_table, parts)
        rule = self.rule or split_rule(parts)
        plan = {"seed": settings.seed, **asdict(getattr(settings, stage))}
        about = manifest.source, manifest.synthetic, manifest.fingerprint
        return Stage(stage, *about, rule, stays, plan)


@dataclass(frozen=True)
class Corpus:
    tokenizer: Tokenizer
    # The rows that `train` and `validation` point to.
    stay_table: pa.Table
    train: EncodedStays
    validation: EncodedStays
    off_scale: tuple[str, ...]
    file: Path

    def network(
        self, settings: Settings, targets: list[Target], start: TrainedModel | None
    ) -> PulseModel:
        torch.manual_seed(settings.seed)
        network = PulseModel(PulseConfig.of(self.tokenizer, settings.network, targets))
        if start:
            network.inherit(start.network)
        return network

    def checkpoint(self, work: Path | None, settings: Settings, *inputs: object) -> Path | None:
        """Name the checkpoint after all that went in, so that only the same run resumes from it."""
        if work is None:
            return None
        with self.file.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        for stays in (self.train, self.validation):
            digest.update(np.stack([stays.rows, stays.ages, stays.sexes]).tobytes())
        settings = replace(settings, device="", checkpoint_seconds=0)
        digest.update(repr([settings, self.tokenizer, *inputs]).encode())
        return work / f"checkpoint-{digest.hexdigest()[:16]}.pt"


@contextmanager
def open_corpus(
    parts: list[Part],
    hours: float,
    settings: Settings,
    start: TrainedModel | None,
    processes: Processes,
    work: Path | None,
    among: pa.ChunkedArray | None = None,
) -> Iterator[Corpus]:
    """Encode the stays' first `hours`. Names and distributions come from training stays alone."""
    train = [part.stays("train", among) for part in parts]
    validation = [part.stays("validation", among) for part in parts]
    tokenizer = _tokenizer(parts, train, settings, start)
    tables = [pa.concat_tables(pair) for pair in zip(train, validation, strict=True)]
    sizes = [table.num_rows for pair in zip(train, validation, strict=True) for table in pair]
    is_train = np.repeat([True, False] * len(parts), sizes)

    with TemporaryDirectory(prefix="pulse-interop-") as scratch:
        # Processes on one host share a file, and so the memory that maps it.
        file = Path(work or scratch, f"events-{socket.gethostname()}.arrow")
        with processes.one_on_each_host_first():
            if processes.first_on_host:
                file.unlink(missing_ok=True)
            sources = [(part.dataset, table) for part, table in zip(parts, tables, strict=True)]
            stays = tokenizer.encode(sources, hours, file)

        withheld: tuple[str, ...] = ()
        firsts = np.cumsum([0, *(table.num_rows for table in tables)])
        for first, table in zip(firsts, train, strict=False):
            withheld += (
                off_scale(tokenizer, stays[first + witnesses(table)], hours) if start else ()
            )
        tokenizer = tokenizer.withholding(withheld)
        values = _sampled_values(tokenizer, stays[is_train], hours)
        absent = [name for row, name in enumerate(tokenizer.vocabulary.names) if row not in values]
        if start and start.targets:
            absent = [name for name in absent if name in start.tokenizer.withheld]
        # Heads that never met a variable would make of it what they happen to.
        tokenizer = replace(tokenizer, vocabulary=tokenizer.vocabulary.measured(values))
        yield Corpus(
            tokenizer.withholding(absent),
            pa.concat_tables(tables),
            stays[is_train],
            stays[~is_train],
            withheld,
            file,
        )


def _tokenizer(
    parts: list[Part], train: list[pa.Table], settings: Settings, start: TrainedModel | None
) -> Tokenizer:
    tokens = settings.tokens
    if not (count := sum(table.num_rows for table in train)):
        raise InputError("No stay is left to train on. Check the cohort and --splits.")
    known = start.tokenizer.vocabulary if start else Vocabulary()
    stays = [(part.dataset, table) for part, table in zip(parts, train, strict=True)]
    vocabulary = known.extended(stays, tokens)
    if not vocabulary.variables:
        raise InputError(
            f"No variable was recorded for {tokens.min_patients} patients among the {count} "
            "training stays, which are too few to train a new model on."
        )
    if start:
        return replace(start.tokenizer, settings=tokens, vocabulary=vocabulary, withheld=())
    summaries = min(len(vocabulary.variables), tokens.summaries) if tokens.form == "blocks" else 0
    return Tokenizer(tokens, vocabulary, summaries)


def _sampled_values(tokenizer: Tokenizer, stays: EncodedStays, hours: float) -> dict[int, Floats]:
    """Draw a uniform sample of the values of each variable that occurs, in flat memory."""
    samples: dict[int, Floats] = {}
    for span in stays.batches(1 << 20):
        batch = stays[span]
        known = tokenizer.known(batch.gathered(), np.full(len(batch), hours))
        readings = tokenizer.readings(known)
        lots = Chance(span.start).uniform("sample", np.arange(len(readings.value)))
        drawn = np.column_stack([lots, readings.value])
        for variable, rows in readings.by_variable():
            valued = drawn[rows][~np.isnan(drawn[rows, 1])]
            pool = np.concatenate([samples.get(variable, drawn[:0]), valued])
            if len(pool) > SAMPLED_VALUES:
                pool = pool[np.argpartition(pool[:, 0], SAMPLED_VALUES)[:SAMPLED_VALUES]]
            samples[variable] = pool
    return {variable: pool[:, 1] for variable, pool in samples.items()}
