"""The hidden folder in which a dataset is built, so that it appears whole or not at all."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pulse_interop import __version__
from pulse_interop.schemas.dataset import MANIFEST
from pulse_interop.schemas.errors import InputError, TransientError


class Workspace:
    """Beside `out`, on a local or shared disk. It outlives a killed run, for the next to resume."""

    def __init__(self, out: Path, overwrite: bool) -> None:
        self.out = out
        self._overwrite = overwrite
        self._root = out.parent / f".{out.name}.partial"
        self.dataset = self._root / "dataset"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Build inside this block; the dataset is published when it ends."""
        with self._locked():
            self._refuse_to_overwrite()
            try:
                yield
                self._refuse_to_overwrite()
                self._publish()
            except OSError as error:
                raise TransientError(
                    f"Could not finish {self.out}: {error}. Run the same command to go on, "
                    f"or delete {self._root}."
                ) from error
            except InputError as error:
                if not isinstance(error, TransientError):
                    self._remove(self._root)
                raise
            self._remove(self._root)

    def stage(self, name: str, inputs: object) -> Path:
        """Return a folder that holds only what was made from these same `inputs`."""
        folder = self._root / name
        digest = hashlib.sha256(repr((__version__, inputs)).encode()).hexdigest()
        if read_receipt(folder / "inputs.json") != digest:
            self._remove(folder)
            folder.mkdir(0o700, exist_ok=True)
            write_receipt(folder / "inputs.json", digest)
        return folder

    def _refuse_to_overwrite(self) -> None:
        if not self.out.exists() or (self.out.is_dir() and not any(self.out.iterdir())):
            return
        if not (self.out.is_dir() and (self.out / MANIFEST).exists()):
            raise InputError(f"{self.out} exists and is not a dataset. Choose another name.")
        if not self._overwrite:
            raise InputError(f"{self.out} exists. Choose another name, or pass --overwrite.")

    def _busy(self) -> InputError:
        return InputError(f"Another run is writing {self.out}. Let it end, or choose another name.")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self._root.parent.mkdir(parents=True, exist_ok=True)
        self._root.mkdir(0o700, exist_ok=True)
        try:
            lock = FileLock(self._root / "lock", mode=0o600).acquire(blocking=False)
        except Timeout:
            raise self._busy() from None
        try:
            with lock:
                yield
        finally:
            with suppress(OSError):
                if {entry.name for entry in self._root.iterdir()} <= {"lock"}:
                    self._remove(self._root)

    def _publish(self) -> None:
        self._remove(self._root / "replaced")
        for entry in self.dataset.rglob("*"):
            entry.chmod(0o700 if entry.is_dir() else 0o600)
        self._discard_receipts()
        if self.out.exists():
            self.out.rename(self._root / "replaced")
        self.dataset.rename(self.out)

    def _discard_receipts(self) -> None:
        for receipt in list(self.dataset.rglob("*.json")):
            if receipt.name != MANIFEST:
                receipt.unlink()

    def _remove(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)


def write_receipt(path: Path, content: object) -> None:
    """Record that a piece of work is finished. Write it after the work's own files."""
    path.write_text(json.dumps(content), encoding="utf-8")


def read_receipt(path: Path) -> Any:
    """Return a receipt, or None if it was never written or was cut short."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
