"""A batch of predictions as the network takes it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from pulse_interop.model.stays import Integers, ranks

Arrays = dict[str, npt.NDArray[Any]]


@dataclass(frozen=True)
class Basis:
    """What each prediction rests on."""

    events: Integers
    variables: Integers
    fits: npt.NDArray[np.bool_]


@dataclass(frozen=True)
class Tokens:
    """For the hourly network, each array has a row for each prediction, and there are no lengths.

    For a transformer, stays are packed end to end with no padding. Each is `leading` tokens about
    the whole stay, then its events in time order.
    Arrays of one row a stay: age, sex, hours, summaries. The rest have one row an event, but for
    `leading_rows`, `event_rows` and `order`, which say where each token lies once packed.
    """

    lengths: list[int]
    arrays: Arrays

    @classmethod
    def packed(cls, arrays: Arrays, leading: int) -> Self:
        stays = len(arrays["age"])
        counts: Integers = np.bincount(arrays["stay"], minlength=stays)
        lengths = counts + leading
        starts = np.cumsum(lengths) - lengths
        leading_rows = (starts[:, None] + np.arange(leading)).ravel()
        event_rows = starts[arrays["stay"]] + leading + ranks(counts)
        order = np.empty(lengths.sum(), dtype=np.int64)
        order[np.concatenate([leading_rows, event_rows])] = np.arange(len(order))
        layout = {"leading_rows": leading_rows, "event_rows": event_rows, "order": order}
        return cls(lengths.tolist(), arrays | layout)


def tensors(arrays: Mapping[str, npt.NDArray[Any]], device: torch.device) -> dict[str, Tensor]:
    """Move arrays to the device without waiting for it."""
    moved = {}
    for name, array in arrays.items():
        kind = {"f": np.float32, "b": np.bool_}.get(array.dtype.kind, np.int64)
        tensor = torch.from_numpy(np.require(array, kind, ["C", "W"]))
        if device.type == "cuda":
            tensor = tensor.pin_memory()
        moved[name] = tensor.to(device, non_blocking=device.type == "cuda")
    return moved
