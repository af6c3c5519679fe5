"""From a dataset to tokens: encode once, then cut at any hour."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Final, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc
import torch

from pulse_interop.model.randomness import KeyedRandom
from pulse_interop.model.readings import Readings
from pulse_interop.model.settings import Augmentation, TokenSettings
from pulse_interop.model.stays import ENCODED, EncodedStays, Floats, Integers
from pulse_interop.model.tokens import Basis, Tokens
from pulse_interop.model.vocabulary import Vocabulary, is_wanted
from pulse_interop.outputs import replacing
from pulse_interop.schemas.cut import known_at
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.encoded import places
from pulse_interop.schemas.variables import variables

# A model folder of format version 1 does not say how many statistics it reads.
FORMAT_1_STATISTICS: Final = 7


@dataclass(frozen=True)
class Tokenizer(ABC):
    """What every kind of network shares. Each has a subclass that makes its own tokens."""

    # Events before this offset are not read.
    earliest_offset: ClassVar[float] = -np.inf
    events_in_a_token: ClassVar[int] = 1
    # Whether a variable costs time and weights even where it is absent.
    is_dense: ClassVar[bool] = False
    # The columns whose names are embedded, beside the variable's.
    named_columns: ClassVar[tuple[str, ...]] = ()

    settings: TokenSettings
    vocabulary: Vocabulary
    # How many of the vocabulary's first variables have a summary token.
    summaries: int = 0
    withheld: tuple[str, ...] = ()
    # How many statistics of a variable the network reads.
    statistics: int = 0

    @classmethod
    def new(cls, settings: TokenSettings, vocabulary: Vocabulary) -> Self:
        return cls(settings, vocabulary)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        settings = fields["settings"] | {"without": tuple(fields["settings"]["without"])}
        vocabulary = Vocabulary.from_json(fields["vocabulary"])
        withheld = tuple(fields["withheld"])
        read = fields.get("statistics", FORMAT_1_STATISTICS)
        return cls(TokenSettings(**settings), vocabulary, fields["summaries"], withheld, read)

    @cached_property
    def variables(self) -> list[str]:
        """The variables that reach the network."""
        names = (name for name in self.vocabulary.names if name not in self.withheld)
        return [name for name in names if is_wanted(name, self.settings)]

    def withholding(self, names: Iterable[str]) -> Self:
        return replace(self, withheld=tuple(dict.fromkeys([*self.withheld, *names])))

    def encode(
        self, sources: list[tuple[Dataset, pa.Table]], hours: float, file: Path | None = None
    ) -> EncodedStays:
        """Encode the first `hours` of some rows of each dataset's stay table.

        With `file`, the events are written there unless they already are, and memory-mapped.
        """
        shards = self.encoded_shards(sources, hours)
        if file is None:
            events = pa.Table.from_batches(shards, ENCODED)
        else:
            if not file.exists():
                with replacing(file) as draft, pa.ipc.new_file(str(draft), ENCODED) as writer:
                    for shard in shards:
                        writer.write_batch(shard)
            events = pa.ipc.open_file(pa.memory_map(str(file))).read_all()
        return EncodedStays.of(events, pa.concat_tables(stays for _, stays in sources))

    def known(self, events: pa.Table, hours: Floats) -> pa.Table:
        """Return the gathered `events` that the network may read at each stay's hour."""
        now = hours[events["stay_id"].to_numpy()]
        events = known_at(events, now, draw_times=self.settings.draw_times)
        return self.readable(events)

    def readable(self, events: pa.Table) -> pa.Table:
        """Leave out the variables that do not reach the network."""
        if len(self.variables) == len(self.vocabulary.names):
            return events
        return events.filter(self._is_read[events["event"].to_numpy()])

    def readings(self, events: pa.Table) -> Readings:
        """Return the values that the vocabulary's distributions describe."""
        return Readings.of(events)

    @abstractmethod
    def batches(self, stays: EncodedStays, hours: Floats, device: torch.device) -> list[Integers]:
        """Group the predictions that go through the network at once.

        Here and below, `stays` and `hours` have a row for each prediction.
        """

    @abstractmethod
    def inputs(self, stays: EncodedStays, hours: Floats) -> tuple[Tokens, Basis]:
        """Return the network's input for one batch, from what was known at each hour."""

    @abstractmethod
    def training_inputs(
        self, stays: EncodedStays, hours: Floats, augmentation: Augmentation, random: KeyedRandom
    ) -> tuple[Tokens, int]:
        """Return the input for a step of fine-tuning, and how many events it rests on."""

    def fits(self, known: pa.Table, stays: int) -> npt.NDArray[np.bool_]:
        """Say which stays are usable: all, unless the settings take only those that fit."""
        return np.ones(stays, dtype=bool)

    def event_budget(self, device: torch.device) -> int:
        """How many events go through the network at once: enough to fill a GPU or a CPU's cache."""
        return (65_536 if device.type == "cuda" else 8_192) * self.events_in_a_token

    @cached_property
    def _is_read(self) -> npt.NDArray[np.bool_]:
        return np.isin(self.vocabulary.names, self.variables)

    def encoded_shards(
        self, sources: list[tuple[Dataset, pa.Table]], hours: float
    ) -> Iterator[pa.RecordBatch]:
        flags = [name for name, variable in variables().items() if variable.zero_is_absent]
        is_flag = np.isin(self.vocabulary.names, flags)
        columns = [name for name in ENCODED.names if name == "unit" or self._names.get(name) != ()]
        passed = 0
        for dataset, stays in sources:
            stay_ids = stays["stay_id"].combine_chunks()
            for shard in dataset.clinical_shards(
                columns, stay_ids=stay_ids, variables=self.vocabulary.names, hours=hours
            ):
                stay = places(shard["stay_id"], stay_ids)
                variable = places(shard["event"], self.vocabulary.names)
                offset = shard["offset"].to_numpy()
                kept = (variable >= 0) & (offset >= self.earliest_offset)
                kept &= ~is_flag[variable] | (shard["value"].to_numpy() != 0)
                if not kept.all():
                    shard, stay, variable = shard.filter(kept), stay[kept], variable[kept]
                if shard:
                    yield self._numbered(shard, stay + passed, variable)
            passed += stays.num_rows

    @property
    def _names(self) -> dict[str, tuple[str, ...]]:
        """The known names of each column of text. One that has none need not be read."""
        vocabulary = self.vocabulary
        return {
            "unit": vocabulary.units,
            "amount_unit": vocabulary.units,
            "order_name": vocabulary.order_names,
            "order_description": vocabulary.order_descriptions,
        }

    def _numbered(
        self, shard: pa.Table, stay: npt.NDArray[np.int32], variable: npt.NDArray[np.int32]
    ) -> pa.RecordBatch:
        columns = {"stay_id": stay, "event": variable}
        for column, names in self._names.items():
            columns[column] = places(shard[column], names) + 1 if names else np.zeros_like(stay)
        columns["value"] = self._values(shard, variable)
        table = pa.table(
            {name: columns[name] if name in columns else shard[name] for name in ENCODED.names}
        )
        return table.cast(ENCODED, safe=False).combine_chunks().to_batches()[0]

    def _values(self, shard: pa.Table, variable: npt.NDArray[np.int32]) -> pa.ChunkedArray:
        """An unmapped item may come in several units, and its scores hold for only one."""
        units = [known.unit for known in self.vocabulary.variables]
        usual = np.array([units.index(unit) if unit else -1 for unit in units])
        return pc.if_else(places(shard["unit"], units) == usual[variable], shard["value"], None)
