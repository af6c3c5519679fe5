"""From a dataset to tokens: encode once, then cut at any hour."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Final, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.model.readings import Readings
from pulse_interop.model.settings import TokenSettings
from pulse_interop.model.statistics import OF_TIMES, STATISTICS, statistics, summaries
from pulse_interop.model.stays import ENCODED, EncodedStays, Floats, Integers, ranks
from pulse_interop.model.tokens import Arrays, Tokens
from pulse_interop.model.vocabulary import Vocabulary, is_wanted, places
from pulse_interop.schemas.cut import known_at, positions, stay_starts
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.variables import variables
from pulse_interop.tables.output import replacing

# [CLS], age and sex.
GLOBAL_TOKENS: Final = 3
# A model folder of format version 1 does not say how many statistics it reads.
FORMAT_1_STATISTICS: Final = 7


@dataclass(frozen=True)
class Tokenizer:
    settings: TokenSettings
    vocabulary: Vocabulary
    # How many of the vocabulary's first variables have a summary token.
    summaries: int = 0
    withheld: tuple[str, ...] = ()
    # How many of the first STATISTICS the network reads.
    statistics: int = len(STATISTICS)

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
        shards = self._encoded_shards(sources, hours)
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
        if len(self.variables) == len(self.vocabulary.names):
            return events
        return events.filter(self._is_read[events["event"].to_numpy()])

    def readings(self, events: pa.Table, since: Floats | None = None) -> Readings:
        """Return the values that the vocabulary's distributions describe."""
        readings = Readings.of(events)
        is_thinned = self.settings.form == "blocks"
        return readings.hourly(self.vocabulary, since) if is_thinned else readings

    def tokens(self, known: pa.Table, stays: EncodedStays, hours: Floats) -> Tokens:
        if self.settings.form == "events":
            return self.event_tokens(known, stays)
        return self.block_tokens(self.readings(known).scored(self.vocabulary), stays, hours)

    def block_tokens(self, scores: Readings, stays: EncodedStays, hours: Floats) -> Tokens:
        if "value" in self.settings.without:
            scores = replace(scores, value=np.full_like(scores.value, np.nan))
        blocks, firsts, lengths = self._blocks(scores)
        stay, hour = blocks.stay[firsts], blocks.hour[firsts + lengths - 1]
        order = np.argsort((stay << 20) + hour, kind="stable")
        order = order[self._within_limit(stay[order])]
        arrays: Arrays = {
            "stay": stay[order],
            "variable": blocks.variable[firsts[order]],
            "offset": np.minimum(hour[order], hours[stay[order]]) / 24,
            "statistics": statistics(blocks, firsts, lengths, hours)[order],
            "summaries": summaries(scores, hours, self.summaries),
            "hours": hours,
        }
        if "time" in self.settings.without:
            arrays["statistics"][:, OF_TIMES] = arrays["summaries"][:, :, OF_TIMES] = np.nan
        return self._packed(arrays, stays)

    def _blocks(self, readings: Readings) -> tuple[Readings, Integers, Integers]:
        """Return the readings that go into block tokens, and each token's run of them."""
        if self.settings.block_hours:
            return readings, *readings.runs(-(-readings.hour // self.settings.block_hours))
        others = readings[np.searchsorted(readings.variable, self.summaries) :]
        return others, *others.runs()

    def event_tokens(self, known: pa.Table, stays: EncodedStays) -> Tokens:
        """Build section 4.2's sequence of seven attributes."""
        low, high = self._plausible[:, known["event"].to_numpy()]
        value = known["value"].to_numpy()
        events = known.filter(~((value < low) | (value > high)))
        events = events.filter(self._within_limit(events["stay_id"].to_numpy()))
        offset = events["offset"].to_numpy()
        dosed = pc.is_valid(events["amount"])
        arrays: Arrays = {
            "stay": events["stay_id"].to_numpy(),
            "variable": events["event"].to_numpy(),
            "value": pc.if_else(dosed, events["amount"], events["value"]).to_numpy(),
            "unit": pc.if_else(dosed, events["amount_unit"], events["unit"]).to_numpy(),
            "offset": offset,
            "position": positions(stay_starts(events), offset),
            "order_name": events["order_name"].to_numpy(),
            "order_description": events["order_description"].to_numpy(),
        }
        return self._packed(arrays, stays)

    def fits(self, known: pa.Table, stays: int) -> npt.NDArray[np.bool_]:
        """Say which stays are usable: all, unless the settings take only those that fit."""
        if self.settings.long_stays != "fit":
            return np.ones(stays, dtype=bool)
        stay = known["stay_id"].to_numpy()
        if self.settings.form == "blocks":
            blocks, firsts, _ = self._blocks(Readings.of(known))
            stay = blocks.stay[firsts]
        return np.bincount(stay, minlength=stays) <= self.settings.max_events

    def _packed(self, arrays: Arrays, stays: EncodedStays) -> Tokens:
        for attribute in self.settings.without:
            arrays.pop("offset" if attribute == "time" else attribute, None)
        about = {"age": stays.ages, "sex": stays.sexes}
        return Tokens.packed(arrays | about, GLOBAL_TOKENS + self.summaries)

    def _within_limit(self, stay: Integers) -> npt.NDArray[np.bool_]:
        counts = np.bincount(stay)
        rank = ranks(counts)
        if self.settings.long_stays == "last":
            rank = counts[stay] - 1 - rank
        return rank < self.settings.max_events

    @cached_property
    def _is_read(self) -> npt.NDArray[np.bool_]:
        return np.isin(self.vocabulary.names, self.variables)

    @cached_property
    def _plausible(self) -> Floats:
        """The paper keeps the 1st to the 99th percentile, and for a drug all up to the 99th."""
        bounds = np.tile([[-np.inf], [np.inf]], len(self.vocabulary.variables))
        for index, variable in enumerate(self.vocabulary.variables):
            if variable.percentiles:
                low = -np.inf if variable.kind == "input" else variable.percentile(1)
                bounds[:, index] = low, variable.percentile(99)
        return bounds

    def _encoded_shards(
        self, sources: list[tuple[Dataset, pa.Table]], hours: float
    ) -> Iterator[pa.RecordBatch]:
        earliest = 0 if self.settings.form == "events" else -np.inf
        flags = [name for name, variable in variables().items() if variable.zero_is_absent]
        passed = 0
        for dataset, stays in sources:
            stay_ids = stays["stay_id"].combine_chunks()
            for shard in dataset.shards(ENCODED.names, encoded=True):
                stay = places(shard["stay_id"], stay_ids)
                variable = places(shard["event"], self.vocabulary.names)
                offset = shard["offset"].to_numpy()
                kept = (stay >= 0) & (variable >= 0) & (offset >= earliest) & (offset <= hours / 24)
                kept &= (places(shard["event"], flags) < 0) | (shard["value"].to_numpy() != 0)
                if kept.any():
                    yield self._numbered(shard.filter(kept), stay[kept] + passed, variable[kept])
            passed += stays.num_rows

    def _numbered(
        self, shard: pa.Table, stay: npt.NDArray[np.int32], variable: npt.NDArray[np.int32]
    ) -> pa.RecordBatch:
        vocabulary = self.vocabulary
        columns = {"stay_id": stay, "event": variable}
        for column, names in (
            ("unit", vocabulary.units),
            ("amount_unit", vocabulary.units),
            ("order_name", vocabulary.order_names),
            ("order_description", vocabulary.order_descriptions),
        ):
            columns[column] = places(shard[column], names) + 1
        if self.settings.form == "blocks":
            # An unmapped item may come in several units, and its scores hold for only one.
            units = [known.unit for known in vocabulary.variables]
            usual = np.array([units.index(unit) if unit else -1 for unit in units])
            matches = places(shard["unit"], units) == usual[variable]
            columns["value"] = pc.if_else(matches, shard["value"], None)
        table = pa.table({name: columns.get(name, shard[name]) for name in ENCODED.names})
        return table.cast(ENCODED, safe=False).combine_chunks().to_batches()[0]
