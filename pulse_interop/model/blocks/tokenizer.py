"""Tokens of statistics: one for each of the first variables, and one for each block of the rest."""

from dataclasses import replace
from typing import Final, Self

import numpy as np
import pyarrow as pa

from pulse_interop.model.blocks.statistics import OF_TIMES, STATISTICS, statistics, summaries
from pulse_interop.model.randomness import KeyedRandom
from pulse_interop.model.readings import Readings
from pulse_interop.model.settings import Augmentation, TokenSettings
from pulse_interop.model.stays import EncodedStays, Floats, Integers
from pulse_interop.model.tokens import Arrays, Tokens
from pulse_interop.model.transformer import TransformerTokenizer
from pulse_interop.model.vocabulary import Vocabulary

# Only a series with more hourly readings than this loses some at random.
FREQUENT: Final = 6


class BlockTokenizer(TransformerTokenizer):
    # About as few as a block stands for in hourly charting.
    events_in_a_token = 8

    @classmethod
    def new(cls, settings: TokenSettings, vocabulary: Vocabulary) -> Self:
        summarised = min(len(vocabulary.variables), settings.summaries)
        return cls(settings, vocabulary, summarised, statistics=len(STATISTICS))

    def readings(self, events: pa.Table, since: Floats | None = None) -> Readings:
        return Readings.of(events).hourly(self.vocabulary, since)

    def tokens(self, known: pa.Table, stays: EncodedStays, hours: Floats) -> Tokens:
        return self._tokens(self.readings(known).scored(self.vocabulary), stays, hours)

    def augmented_tokens(
        self,
        known: pa.Table,
        stays: EncodedStays,
        hours: Floats,
        augmentation: Augmentation,
        random: KeyedRandom,
    ) -> Tokens:
        scores = self.readings(known).scored(self.vocabulary)
        _, lengths = scores.runs()
        series = stays.rows[scores.stay], scores.variable
        dropped = random.uniform("reading", *series, scores.hour) < augmentation.reading_dropout
        dropped &= np.repeat(lengths > FREQUENT, lengths)
        dropped |= random.uniform("variable", *series) < augmentation.variable_dropout
        tokens = self._tokens(scores[~dropped], stays, hours)
        noisy = tokens.arrays["summaries"]
        noisy += augmentation.noise * random.normal("noise", noisy.shape[1:], stays.rows)
        return tokens

    def _tokens(self, scores: Readings, stays: EncodedStays, hours: Floats) -> Tokens:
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

    def _token_stays(self, known: pa.Table) -> Integers:
        blocks, firsts, _ = self._blocks(Readings.of(known))
        return blocks.stay[firsts]
