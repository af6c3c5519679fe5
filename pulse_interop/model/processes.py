"""The processes of one run: a single one, or those that a launcher such as torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, distributed

from pulse_interop.schemas.errors import InputError


def choose_device(name: str | None) -> torch.device:
    """Return the named device; with no name, a GPU if there is one."""
    if not name or name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"There is no device {name!r} here. Use cpu, or cuda on a machine with a GPU."
        ) from error


class Processes:
    def __init__(self, device: str) -> None:
        self.device = choose_device(device)
        self.rank, self.count, self.first_on_host = 0, 1, True
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            on_host = int(os.environ["LOCAL_RANK"])
            if self.device.type == "cuda":
                self.device = torch.device("cuda", on_host % torch.cuda.device_count())
                torch.cuda.set_device(self.device)
            if not distributed.is_initialized():
                distributed.init_process_group("nccl" if self.device.type == "cuda" else "gloo")
            self.rank, self.count = distributed.get_rank(), distributed.get_world_size()
            self.first_on_host = on_host == 0

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def share(self) -> slice:
        return slice(self.rank, None, self.count)

    def add_up(self, tensor: Tensor) -> Tensor:
        """Replace the tensor with its sum over the processes."""
        if self.count > 1:
            distributed.all_reduce(tensor)
        return tensor

    def totals(self, numbers: list[float]) -> list[float]:
        if self.count == 1:
            return numbers
        return self.add_up(torch.tensor(numbers, dtype=torch.float64, device=self.device)).tolist()

    def from_main(self, value: Any) -> Any:
        values = [value]
        if self.count > 1:
            distributed.broadcast_object_list(values, src=0)
        return values[0]

    def wait(self) -> None:
        self.totals([0])

    @contextmanager
    def one_on_each_host_first(self) -> Iterator[None]:
        if not self.first_on_host:
            self.wait()
        yield
        if self.first_on_host:
            self.wait()
