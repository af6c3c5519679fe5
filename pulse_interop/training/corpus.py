"""From datasets to what a run trains on: a tokenizer, and stays encoded once into a file."""

import hashlib
import socket
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Final

import numpy as np
import pyarrow as pa
import torch

from pulse_interop.model.architectures import ARCHITECTURES
from pulse_interop.model.charting import measure_charting
from pulse_interop.model.config import PulseConfig
from pulse_interop.model.guard import off_scale, sampled_stays
from pulse_interop.model.network import PulseModel
from pulse_interop.model.processes import Processes
from pulse_interop.model.randomness import KeyedRandom
from pulse_interop.model.stages import Stage, dataset_digests
from pulse_interop.model.stays import EncodedStays, Floats
from pulse_interop.model.tokenizer import Tokenizer
from pulse_interop.model.trained import TrainedModel
from pulse_interop.model.vocabulary import MOST_NEW_NAMES, Vocabulary
from pulse_interop.outputs import temporary_folder
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.labels import Target
from pulse_interop.tasks.splits import SplitDataset
from pulse_interop.training.settings import Settings

SAMPLED_VALUES: Final = 20_000


def stage_of(data: SplitDataset, stage: str, stays: int, settings: Settings) -> Stage:
    """Return what a model keeps of having been trained on `stays` of the data."""
    manifest = data.dataset.manifest
    return Stage(
        stage=stage,
        source=manifest.source,
        synthetic=manifest.synthetic,
        fingerprint=manifest.fingerprint,
        rule=data.rule,
        stays=stays,
        settings={"seed": settings.seed, **asdict(getattr(settings, stage))},
        digests=dataset_digests(data.dataset),
        reading=manifest.reading and manifest.reading.concealed(),
        charting=measure_charting(data.dataset, data.stays("train")),
    )


@dataclass(frozen=True)
class Corpus:
    tokenizer: Tokenizer
    # The rows that `train` and `validation` point to.
    stay_table: pa.Table
    # Each dataset's rows of it.
    spans: list[slice]
    train: EncodedStays
    validation: EncodedStays
    off_scale: tuple[str, ...]
    # The variables that the training stays hold, by their places in the vocabulary.
    recorded: list[int]
    file: Path

    def network(
        self, settings: Settings, targets: list[Target], start: TrainedModel | None
    ) -> PulseModel:
        torch.manual_seed(settings.seed)
        config = PulseConfig.of(self.tokenizer, settings.network, targets)
        kind = ARCHITECTURES[config.form].network
        return kind.starting(config, start.network if start else None, self.recorded)

    def checkpoint(self, work: Path | None, settings: Settings, *inputs: object) -> Path | None:
        """Name the checkpoint after all that went in, so that only the same run resumes from it."""
        if work is None:
            return None
        with self.file.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        for stays in (self.train, self.validation):
            facts = stays.rows, stays.ages, stays.sexes, stays.hours_before_icu
            digest.update(np.stack(facts).tobytes())
        settings = replace(settings, device="", checkpoint_seconds=0)
        digest.update(repr([settings, self.tokenizer, *inputs]).encode())
        return work / f"checkpoint-{digest.hexdigest()[:16]}.pt"


@contextmanager
def open_corpus(
    datasets: list[SplitDataset],
    hours: float,
    settings: Settings,
    start: TrainedModel | None,
    processes: Processes,
    work: Path | None,
    among: list[pa.Array] | None = None,
) -> Iterator[Corpus]:
    """Encode the stays' first `hours`. Names and distributions come from training stays alone.

    `among` narrows each dataset to some of its stays.
    """
    chosen = list(zip(datasets, among or [None] * len(datasets), strict=True))
    train = [data.stays("train", stay_ids) for data, stay_ids in chosen]
    validation = [data.stays("validation", stay_ids) for data, stay_ids in chosen]
    tokenizer = _tokenizer(datasets, train, settings, start)
    tables = [pa.concat_tables(pair) for pair in zip(train, validation, strict=True)]
    sizes = [table.num_rows for pair in zip(train, validation, strict=True) for table in pair]
    is_train = np.repeat([True, False] * len(datasets), sizes)

    with temporary_folder() as scratch:
        # Processes on one host share a file, and so the memory that maps it.
        file = Path(work or scratch, f"events-{socket.gethostname()}.arrow")
        with processes.one_on_each_host_first():
            if processes.first_on_host:
                file.unlink(missing_ok=True)
            sources = [(data.dataset, table) for data, table in zip(datasets, tables, strict=True)]
            stays = tokenizer.encode(sources, hours, file)

        withheld: tuple[str, ...] = ()
        firsts = np.cumsum([0, *(table.num_rows for table in tables)])
        for first, table in zip(firsts, train, strict=False):
            withheld += (
                off_scale(tokenizer, stays[first + sampled_stays(table)], hours) if start else ()
            )
        tokenizer = tokenizer.withholding(withheld)
        values = _sampled_values(tokenizer, stays[is_train], hours)
        absent = _unlearned(tokenizer, values, start)
        tokenizer = replace(tokenizer, vocabulary=tokenizer.vocabulary.measured(values))
        yield Corpus(
            tokenizer.withholding(absent),
            pa.concat_tables(tables),
            [slice(*span) for span in pairwise(firsts.tolist())],
            stays[is_train],
            stays[~is_train],
            withheld,
            sorted(values),
            file,
        )


def _unlearned(
    tokenizer: Tokenizer, recorded: Container[int], start: TrainedModel | None
) -> list[str]:
    """Name the variables that no head was trained with, and that would move risks at random."""
    if tokenizer.is_dense:
        # Each part of such a network lists the variables that it reads.
        return []
    absent = [name for row, name in enumerate(tokenizer.vocabulary.names) if row not in recorded]
    if start and start.targets:
        return [name for name in absent if name in start.tokenizer.withheld]
    return absent


def _tokenizer(
    datasets: list[SplitDataset],
    train: list[pa.Table],
    settings: Settings,
    start: TrainedModel | None,
) -> Tokenizer:
    tokens = settings.tokens
    if not (count := sum(table.num_rows for table in train)):
        raise InputError("No stay is left to train on. Check the cohort and --splits.")
    known = start.tokenizer.vocabulary if start else Vocabulary()
    stays = [(data.dataset, table) for data, table in zip(datasets, train, strict=True)]
    kind = ARCHITECTURES[tokens.form].tokenizer
    most = tokens.summaries if kind.is_dense else len(known.variables) + MOST_NEW_NAMES
    vocabulary = known.extended(stays, tokens, kind.named_columns, most)
    if not vocabulary.variables:
        raise InputError(
            f"No variable was recorded for {tokens.min_patients} patients among the {count} "
            "training stays, which are too few to train a new model on."
        )
    if start:
        return replace(start.tokenizer, settings=tokens, vocabulary=vocabulary, withheld=())
    return kind.new(tokens, vocabulary)


def _sampled_values(tokenizer: Tokenizer, stays: EncodedStays, hours: float) -> dict[int, Floats]:
    """Draw a uniform sample of the values of each variable that occurs, in flat memory."""
    samples: dict[int, Floats] = {}
    for span in stays.batches(1 << 20):
        batch = stays[span]
        known = tokenizer.known(batch.gathered(), np.full(len(batch), hours))
        readings = tokenizer.readings(known)
        lots = KeyedRandom(span.start).uniform("sample", np.arange(len(readings.value)))
        drawn = np.column_stack([lots, readings.value])
        for variable, rows in readings.by_variable():
            valued = drawn[rows][~np.isnan(drawn[rows, 1])]
            pool = np.concatenate([samples.get(variable, drawn[:0]), valued])
            if len(pool) > SAMPLED_VALUES:
                pool = pool[np.argpartition(pool[:, 0], SAMPLED_VALUES)[:SAMPLED_VALUES]]
            samples[variable] = pool
    return {variable: pool[:, 1] for variable, pool in samples.items()}
