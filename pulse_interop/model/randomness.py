"""Random numbers that belong to a stay or an event, not to a batch or a process.

A run therefore draws the same ones when it is resumed, or spread over more processes.
"""

import hashlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from pulse_interop.model.stays import Floats


@dataclass(frozen=True)
class KeyedRandom:
    """A counter-based generator: each number is a hash of the seed and its keys."""

    seed: int
    # Epoch 0 is validation's.
    epoch: int = 0

    def number(self, purpose: str) -> int:
        text = f"{self.seed}:{self.epoch}:{purpose}".encode()
        return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())

    def uniform(self, purpose: str, *keys: npt.NDArray[Any]) -> Floats:
        """Return a number in [0, 1) for each row of `keys`; equal rows get equal numbers."""
        state = np.full(len(keys[0]), self.number(purpose), dtype=np.uint64)
        for key in keys:
            # SplitMix64's finaliser.
            state += key.astype(np.uint64)
            state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
            state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
            state ^= state >> 31
        return (state >> 11) / 2.0**53

    def normal(self, purpose: str, shape: tuple[int, ...], *keys: npt.NDArray[Any]) -> Floats:
        """Return standard normal numbers: an array of `shape` for each row of `keys`."""
        size = math.prod(shape)
        cells = np.tile(np.arange(size), len(keys[0]))
        drawn = self.uniform(purpose, *(np.repeat(key, size) for key in keys), cells)
        numbers: Floats = torch.special.ndtri(torch.from_numpy(drawn.clip(min=1e-12))).numpy()
        return numbers.reshape(len(keys[0]), *shape)

    def hours(self, stay_rows: npt.NDArray[Any], earliest: float, latest: float) -> Floats:
        """Draw the hour at which each stay is cut, in whole steps from `earliest`."""
        steps = np.floor(self.uniform("hour", stay_rows) * (np.ceil(latest - earliest) + 1))
        hours: Floats = np.minimum(earliest + steps, latest)
        return hours
