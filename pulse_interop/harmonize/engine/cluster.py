"""Conversion on a Dask cluster, with shared or object storage."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from pulse_interop.outputs import Output
from pulse_interop.schemas.errors import InputError, TransientError

try:
    import distributed
    from upath import UPath
except ImportError as error:
    raise InputError('--scheduler needs the "cluster" extra: pip install ".[cluster]"') from error

_CONNECT_SECONDS = 15
_WORKER_SECONDS = 120


@contextmanager
def cluster_executor(address: str) -> Iterator[Executor]:
    """Connect to a scheduler. Dask runs a lost worker's tasks again on another."""
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        client.wait_for_workers(1, timeout=_WORKER_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler with workers answers at {address}.") from error
    with client, client.as_current():
        try:
            yield client.get_executor(pure=False)
        except distributed.KilledWorker as error:
            raise TransientError(
                "One task killed several workers, most likely for lack of memory. Give the workers "
                "more, or lower --memory, and run the same command to go on."
            ) from error


class ObjectOutput(Output):
    """In object storage, which has neither locks nor renames."""

    def _located(self, path: str | Path) -> Path:
        try:
            out: Any = UPath(str(path).rstrip("/"), use_listings_cache=False)
            self._storage = out.fs
        except (ImportError, ValueError) as error:
            raise InputError(f"Cannot write to {path}: {error}") from error
        return cast(Path, out)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # The scheduler ends the lease of a run that was killed.
        lease = distributed.Semaphore(name=f"pulse-interop {self.path}")
        if not lease.acquire(timeout=1):
            raise self._is_busy()
        try:
            yield
        finally:
            lease.release()

    def _renamed_whole(self, draft: Path) -> bool:
        return False

    def _move(self, file: Path, target: Path) -> None:
        self._storage.cp_file(str(file), str(target))

    def remove(self, entry: Path) -> None:
        if entry.exists():
            self._storage.rm(str(entry), recursive=True)
