"""Conversion on a Dask cluster, with shared or object storage."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from pulse_interop.harmonize.engine.workspace import Workspace
from pulse_interop.schemas.dataset import MANIFEST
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


class ObjectWorkspace(Workspace):
    """In object storage, which has neither locks nor renames."""

    def __init__(self, url: str, overwrite: bool) -> None:
        try:
            out: Any = UPath(url.rstrip("/"), use_listings_cache=False)
            self._storage = out.fs
        except (ImportError, ValueError) as error:
            raise InputError(f"Cannot write to {url}: {error}") from error
        super().__init__(cast(Path, out), overwrite)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # The scheduler ends the lease of a run that was killed.
        lease = distributed.Semaphore(name=f"pulse-interop {self.out}")
        if not lease.acquire(timeout=1):
            raise self._busy()
        try:
            yield
        finally:
            lease.release()

    def _publish(self) -> None:
        self._discard_receipts()
        # Only a folder with a manifest passes for a dataset, so that goes first and comes last.
        (self.out / MANIFEST).unlink(missing_ok=True)
        self._remove(self.out)
        for file in [*self.dataset.rglob("*.parquet"), self.dataset / MANIFEST]:
            self._storage.cp_file(str(file), str(self.out / file.relative_to(self.dataset)))

    def _remove(self, folder: Path) -> None:
        if folder.exists():
            self._storage.rm(str(folder), recursive=True)
