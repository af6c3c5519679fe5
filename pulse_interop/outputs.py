"""The one rule for writing, replacing and resuming an output.

An output is made in a hidden work folder beside it, `.NAME.partial`, which also holds its lock, and
is moved into place when it is whole. It replaces only files that the product wrote, only when asked
to, and never an input. Other files in its folder stay where they are.
"""

import errno
import os
import shutil
import signal
import tempfile
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

from filelock import FileLock, Timeout

from pulse_interop.schemas.errors import InputError, TransientError
from pulse_interop.schemas.written import FileKind, FolderKind

_LOCK: Final = "lock"
# In a work folder while an earlier output's files are being exchanged for new ones.
_PUBLISHING: Final = "publishing"
# In a temporary folder from the moment that its run holds the lock.
_TEMPORARY: Final = "temporary-files-of-pulse-interop"
_UNFINISHED: Final = ".pulse-interop-unfinished-"
_NO_ROOM: Final = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


class Output:
    """A file or folder on a local or shared disk. `inputs` are all that the run was given."""

    def __init__(
        self,
        path: str | Path,
        kind: FileKind | FolderKind,
        overwrite: bool = False,
        inputs: Iterable[object] = (),
    ) -> None:
        self.name, self.kind, self._overwrite = str(path), kind, overwrite
        self.path = self._located(path)
        self.work = self.path.parent / f".{self.path.name}.partial"
        self.draft = self.work / "draft" / self.path.name
        self._inputs = list(_local_paths(inputs))

    @contextmanager
    def claimed(self) -> Iterator["Output"]:
        """Hold the output against other runs, having checked that it may be written."""
        with _unwinding_on_sigterm():
            try:
                self._check()
                with self._locked():
                    resumed = self._can_resume()
                    try:
                        self._prepare()
                        yield self
                    except BaseException as error:
                        # A mistyped command must not cost an earlier run's progress.
                        if _is_bad_input(error) and not resumed:
                            self._empty_work()
                        raise
                    else:
                        self._empty_work()
                    finally:
                        self.remove(self.draft.parent)
                        if not self._can_resume():
                            self._empty_work()
            except Exception as error:
                if (problem := _storage_problem(error)) is None:
                    raise
                raise TransientError(self._advice(problem)) from error

    def publish(self, draft: Path | None = None) -> None:
        """Move the finished `draft` into place. Call it once, while the output is claimed."""
        draft = draft or self.draft
        try:
            earlier = self._check()
            if isinstance(self.kind, FolderKind):
                self._publish_folder(draft, self.kind, earlier)
            else:
                draft.chmod(0o600)
                draft.replace(self.path)
        except InputError as error:
            raise TransientError(str(error)) from error

    def clear(self) -> None:
        """Delete an earlier output's files, for a folder that is then filled in place."""
        self._delete(self._check())

    def _located(self, path: str | Path) -> Path:
        if "://" in str(path):
            raise InputError(f"A URL cannot be written to. Name a path for the {self.kind.name}.")
        return Path(path).expanduser().resolve()

    def _check(self) -> list[Path]:
        """Return the files that would be replaced, or refuse to replace them."""
        if isinstance(self.kind, FileKind):
            earlier = self._earlier_file(self.kind)
        else:
            earlier = self._earlier_files(self.kind)
        if earlier and not self._overwrite and not (self.work / _PUBLISHING).exists():
            raise InputError(
                f"{self.name} already exists. Choose another name, or pass --overwrite."
            )
        return earlier

    def _earlier_file(self, kind: FileKind) -> list[Path]:
        if Path(self.name).suffix.lower() not in kind.suffixes:
            raise InputError(f"Cannot write {self.name}: name a {' or '.join(kind.suffixes)} file.")
        if not self.path.exists():
            return []
        if any(map(self.path.samefile, self._inputs)):
            raise self._is_input()
        if not self.path.is_file() or (self.path.stat().st_size and not kind.is_ours(self.path)):
            raise self._is_not_ours()
        return [self.path]

    def _earlier_files(self, kind: FolderKind) -> list[Path]:
        if not self.path.exists():
            return []
        if not self.path.is_dir():
            raise self._is_not_ours()
        marks, others = (
            [
                file
                for pattern, is_ours in patterns.items()
                for file in self.path.glob(pattern)
                if file.is_file() and is_ours(file)
            ]
            for patterns in (kind.marks, kind.other_files)
        )
        files = list(dict.fromkeys([*marks, *others]))
        inside = [given for given in self._inputs if given.is_relative_to(str(self.path))]
        if any(file.is_relative_to(given) for given in inside for file in files):
            raise self._is_input()
        if not marks and not (self.work / _PUBLISHING).exists() and any(_files(self.path)):
            raise self._is_not_ours()
        self._refuse_to_cover([name for name in kind.other_files if "*" not in name], files)
        return files

    def _refuse_to_cover(self, names: Iterable[str], earlier: list[Path]) -> None:
        ours = set(earlier)
        for name in names:
            if (self.path / name).exists() and self.path / name not in ours:
                raise InputError(
                    f"{self.name} holds a {name} that pulse-interop did not write, so it is not "
                    "replaced. Move that file, or choose another name."
                )

    def _is_input(self) -> InputError:
        return InputError(f"Writing {self.name} would replace an input. Choose another name.")

    def _is_not_ours(self) -> InputError:
        return InputError(
            f"{self.name} exists and is not an earlier {self.kind.name}, so it is not replaced, "
            "even with --overwrite. Choose another name."
        )

    def _is_busy(self) -> InputError:
        return InputError(
            f"Another run is writing {self.name}. Let it end, or choose another name."
        )

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            self.work.mkdir(0o700, parents=True, exist_ok=True)
            lock = FileLock(self.work / _LOCK, mode=0o600).acquire(blocking=False)
        except Timeout:
            raise self._is_busy() from None
        except OSError as error:
            raise InputError(f"Cannot write {self.name}: {error.strerror}.") from error
        try:
            with lock:
                try:
                    yield
                finally:
                    # While it is held, so that this cannot delete the lock of the next run.
                    with suppress(OSError):
                        (self.work / _LOCK).unlink()
        finally:
            with suppress(OSError):
                self.work.rmdir()

    def _prepare(self) -> None:
        """Delete what a killed run left half written, and make room for the draft."""
        self.remove(self.draft.parent)
        for unfinished in [*self.work.glob(f"{_UNFINISHED}*"), *self._unfinished_in_place()]:
            unfinished.unlink()
        folder = self.draft if isinstance(self.kind, FolderKind) else self.draft.parent
        folder.mkdir(0o700, parents=True, exist_ok=True)

    def _unfinished_in_place(self) -> list[Path]:
        return list(self.path.rglob(f"{_UNFINISHED}*")) if self.path.is_dir() else []

    def _can_resume(self) -> bool:
        if not isinstance(self.kind, FolderKind):
            return False
        patterns = filter(None, [_PUBLISHING, self.kind.resumes_from])
        return any(any(self.work.glob(pattern)) for pattern in patterns)

    def _empty_work(self) -> None:
        for entry in list(self.work.glob("*")):
            if entry.name != _LOCK:
                self.remove(entry)

    def _publish_folder(self, draft: Path, kind: FolderKind, earlier: list[Path]) -> None:
        if self._renamed_whole(draft):
            return
        # File by file, so that the user's own files never move. A mark is the last to arrive, and
        # until then nothing takes the folder for a whole output.
        names = [file.relative_to(draft).as_posix() for file in _files(draft)]
        self._refuse_to_cover(names, earlier)
        (self.work / _PUBLISHING).touch()
        self._delete(earlier)
        for name in sorted(names, key=lambda name: name in kind.marks):
            self._move(draft / name, self.path / name)
        (self.work / _PUBLISHING).unlink()

    def _renamed_whole(self, draft: Path) -> bool:
        for entry in [draft, *draft.rglob("*")]:
            entry.chmod(0o700 if entry.is_dir() else 0o600)
        if self.path.exists():
            return False
        draft.rename(self.path)
        return True

    def _delete(self, files: list[Path]) -> None:
        """Delete files of the output, and the folders within it that this leaves empty."""
        for file in files:
            file.unlink()
        folders = {
            folder for file in files for folder in file.parents if self.path in folder.parents
        }
        for folder in sorted(folders, reverse=True):
            if folder.exists() and not any(folder.iterdir()):
                with suppress(OSError):
                    folder.rmdir()

    def _move(self, file: Path, target: Path) -> None:
        target.parent.mkdir(0o700, parents=True, exist_ok=True)
        shutil.move(file, target)

    def remove(self, entry: Path) -> None:
        """Delete a file or folder of the work folder."""
        if entry.is_dir():
            shutil.rmtree(entry, ignore_errors=True)
        else:
            entry.unlink(missing_ok=True)

    def _advice(self, problem: str) -> str:
        if (self.path.parent / _TEMPORARY).exists():
            return (
                f"Could not finish a temporary {self.kind.name} in {self.path.parents[1]}: "
                f"{problem}. Set TMPDIR to a folder with more room."
            )
        advice = (
            f"Could not finish {self.name}: {problem}. Once that is mended, run the command again."
        )
        if self._can_resume():
            advice += f" It will go on from the work that is kept in {self.work}."
        return advice


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to write that becomes `path` when whole, within a folder that this run holds."""
    draft = path.with_name(f"{_UNFINISHED}{uuid.uuid4().hex}{path.suffix}")
    try:
        draft.touch(0o600)
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Give a private folder for the length of the block, and delete those that killed runs left."""
    for mark in Path(tempfile.gettempdir()).glob(f"pulse-interop-*/{_TEMPORARY}"):
        with suppress(OSError), FileLock(mark.with_name(_LOCK), mode=0o600, blocking=False):
            shutil.rmtree(mark.parent)
    with (
        _unwinding_on_sigterm(),
        tempfile.TemporaryDirectory(prefix="pulse-interop-", ignore_cleanup_errors=True) as folder,
        FileLock(Path(folder, _LOCK), mode=0o600),
    ):
        Path(folder, _TEMPORARY).touch()
        yield Path(folder)


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Make SIGTERM run the clean-up, as Ctrl-C does, unless the program handles it itself."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def stop(number: int, frame: object) -> None:
        # `timeout` and job schedulers send it twice. The second must not stop the clean-up.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _is_bad_input(error: BaseException) -> bool:
    return isinstance(error, InputError) and not isinstance(error, TransientError)


def _storage_problem(error: BaseException) -> str | None:
    """Say what the disk refused, if it did. Libraries report a full disk in errors of their own."""
    if isinstance(error, InputError):
        return None
    cause: BaseException | None = error
    while cause is not None:
        if found := [text for text in _NO_ROOM if text in str(cause)]:
            return f"there is no room on the disk ({found[0]})"
        cause = cause.__context__
    return str(error) if isinstance(error, OSError) else None


def _files(folder: Path) -> Iterator[Path]:
    entries = folder.rglob("*")
    return (one for one in entries if not one.is_dir() and not one.name.startswith(_UNFINISHED))


def _local_paths(inputs: Iterable[object]) -> Iterator[Path]:
    """Pick out the inputs that are on a disk: paths, lists of them, and objects with a `path`."""
    for given in inputs:
        if isinstance(given, list | tuple):
            yield from _local_paths(given)
            continue
        location = given if isinstance(given, os.PathLike) else getattr(given, "path", given)
        if isinstance(location, str | os.PathLike):
            # os.path takes text that is no possible path, such as a whole Bundle, without an error.
            expanded = os.path.expanduser(location)  # noqa: PTH111
            if os.path.exists(expanded):  # noqa: PTH110
                yield Path(expanded).resolve()
