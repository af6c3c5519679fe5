"""The files in a folder, zip or tar, read in place: nothing is unpacked to disk."""

import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Final, cast

from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.manifest import MANIFEST

# Clinical tables shrink 5 to 40 times. What expands further than this would only burn time.
MAX_EXPANSION: Final = 300
FREE_EXPANSION_BYTES: Final = 64 << 20

_TARS: Final = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
_DAMAGE: Final = (OSError, EOFError, zlib.error, lzma.LZMAError, tarfile.TarError)

# A member's name, and its bytes as stored.
_Stored = tuple[str, Any]


def as_path(location: object) -> Path:
    """Take the input of a source that only files can hold."""
    if not isinstance(location, str | Path):
        raise InputError(f"Give a folder or archive, not a {type(location).__name__}.")
    return Path(location)


def is_tar(path: Path) -> bool:
    return path.name.lower().endswith(_TARS) and not path.is_dir()


def is_archive(path: Path) -> bool:
    return is_tar(path) or (path.suffix.lower() == ".zip" and not path.is_dir())


def member_names(path: Path) -> list[str]:
    """List the files as they are stored, leaving out hidden ones."""
    if path.is_dir():
        return _folder_names(path)
    return [name for name, _ in _stored(path, None)]


def member_sizes(path: Path, names: Collection[str]) -> list[int]:
    """Return the bytes that some files of a folder or zip take up."""
    with _reading(str(path)):
        if not is_archive(path):
            return [Path(member_label(path, name)).stat().st_size for name in names]
        with zipfile.ZipFile(path) as archive:
            return [archive.getinfo(name).compress_size for name in names]


def fingerprint(path: Path, only: Collection[str] | None = None) -> str:
    """Return text that changes when a file does, or any of a folder's files, or `only` some."""
    files = [path]
    if path.is_dir():
        files = [path / name for name in sorted(_folder_names(path) if only is None else only)]
    states = {str(file): file.stat() for file in files if file.is_file()}
    return repr([(name, state.st_size, state.st_mtime_ns) for name, state in states.items()])


def unzipped_name(name: str) -> str:
    """Return the name under which `archive_members` yields a stored file."""
    zipped = name.lower().endswith(".gz") and not name.lower().endswith(_TARS)
    return name[:-3] if zipped else name


def member_label(path: Path, name: str) -> str:
    """Say where a member is, for messages."""
    return str(path / name if path.is_dir() or is_archive(path) else path)


def archive_members(
    path: str | Path, only: Collection[str] | None = None
) -> Iterator[tuple[str, BinaryIO]]:
    """Yield each file's name and bytes, or those of `only` some. A lone file yields itself.

    A gzipped file comes unzipped and without `.gz` in its name. Each file is closed when the next
    is asked for.
    """
    root = Path(path)
    has_members = root.is_dir() or is_archive(root)
    expansion = cache(_Expansion)
    for name, stored in _stored(root, only):
        label = f"{root}/{name}" if has_members else str(root)
        if unzipped_name(name) != name:
            on_disk = root / name if root.is_dir() else root
            source = _Guarded(_gunzip(stored), label, expansion(on_disk))
        else:
            source = _Guarded(stored, label)
        with io.BufferedReader(source) as file:
            yield unzipped_name(name), cast(BinaryIO, file)


def limit_expansion(file: BinaryIO, label: str) -> None:
    """Refuse a file that another library will unzip, if it is a zip that expands too far."""
    if zipfile.is_zipfile(file):
        with _reading(label), zipfile.ZipFile(file) as archive:
            unzipped = sum(entry.file_size for entry in archive.infolist())
        _Expansion(label, file.seek(0, os.SEEK_END)).add(unzipped)
    file.seek(0)


def require_path(path: Path) -> None:
    """Refuse a path at which there is nothing."""
    if not path.exists():
        # What was meant as a URL may hold a password.
        secret = re.search("@|password|token", str(path), re.IGNORECASE)
        raise InputError(f"There is no file or folder at {'that path' if secret else path}.")


def _stored(path: Path, only: Collection[str] | None) -> Iterator[_Stored]:
    require_path(path)
    with _reading(str(path)):
        if is_archive(path):
            yield from (_in_tar if is_tar(path) else _in_zip)(path, only)
            return
        files = {path.name: path}
        if path.is_dir():
            files = {name: path / name for name in (_folder_names(path) if only is None else only)}
        for name, file in files.items():
            with _reading(str(file)), file.open("rb", buffering=0) as stored:
                yield name, stored


def _folder_names(folder: Path) -> list[str]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.")

    names: list[str] = []
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if _holds_input(Path(parent, name))]
        inside = Path(parent).relative_to(folder)
        names += ((inside / file).as_posix() for file in files if _is_visible(file))
    return sorted(names)


def _holds_input(folder: Path) -> bool:
    """A dataset that was written into its source's folder is no part of that source."""
    is_dataset = all(os.access(folder / name, os.F_OK) for name in (MANIFEST, "audit.parquet"))
    return _is_visible(folder.name) and not is_dataset


def _in_zip(path: Path, only: Collection[str] | None) -> Iterator[_Stored]:
    try:
        with zipfile.ZipFile(path) as archive:
            entries, only = archive.infolist(), None if only is None else set(only)
            _Expansion(path).add(sum(entry.file_size for entry in entries))
            for entry in sorted(entries, key=lambda entry: entry.filename):
                name = entry.filename
                if not entry.is_dir() and _is_visible(name) and (only is None or name in only):
                    with archive.open(entry) as stored:
                        yield name, stored
    except (RuntimeError, ValueError) as error:
        # A password, or a compression method such as Windows' Deflate64.
        raise InputError(f"{path} cannot be read ({error}). Unpack it first.") from error


def _in_tar(path: Path, only: Collection[str] | None) -> Iterator[_Stored]:
    remaining = None if only is None else set(only)
    expansion = _Expansion(path)
    with path.open("rb") as packed:
        zipped = path.name.lower().endswith("gz")
        stream = _gunzip(packed) if zipped else packed
        with tarfile.open(fileobj=stream, mode="r:" if zipped else "r:*") as archive:
            for entry in archive:
                expansion.add(tarfile.BLOCKSIZE + entry.size)
                name = entry.name.removeprefix("./")
                if not entry.isfile() or not _is_visible(name):
                    continue
                if remaining is None or name in remaining:
                    yield name, archive.extractfile(entry)
                if remaining is not None:
                    remaining.discard(name)
                    if not remaining:
                        return
            # tarfile takes a cut-off archive for a finished one, and never reaches the checksum.
            if len(archive.fileobj.read(FREE_EXPANSION_BYTES)) < tarfile.BLOCKSIZE:
                raise EOFError("it ends early")


def _is_visible(name: str) -> bool:
    return not any(part.startswith((".", "__MACOSX", "~$")) for part in PurePosixPath(name).parts)


def _gunzip(file: Any) -> Any:
    try:
        from isal.igzip import GzipFile
    except ImportError:
        # GPU hosts read small label files without it.
        from gzip import GzipFile  # type: ignore[assignment]
    return GzipFile(fileobj=file, mode="rb")  # type: ignore[no-untyped-call]


class _Expansion:
    """Counts the bytes that come out of one file on disk."""

    def __init__(self, path: Path | str, size: int | None = None) -> None:
        self._path = path
        self._room = max(FREE_EXPANSION_BYTES, MAX_EXPANSION * (size or Path(path).stat().st_size))

    def add(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise InputError(
                f"{self._path} expands to more than {MAX_EXPANSION} times its size, which real "
                "data does not. If you trust it, unpack it first."
            )


@contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise InputError(f"{label} cannot be read: {error.strerror}.") from error
    except Exception as error:
        # isal's error class is known by name, since isal is imported only when needed.
        if not isinstance(error, (*_DAMAGE, zipfile.BadZipFile)) and "Isal" not in repr(error):
            raise
        raise InputError(
            f"{label} is damaged or incomplete ({error}). Copy or download it again."
        ) from error


class _Guarded(io.RawIOBase):
    """Names the file when it turns out to be damaged, and limits how far it may expand."""

    def __init__(self, file: Any, label: str, expansion: _Expansion | None = None) -> None:
        self._file, self._label, self._expansion = file, label, expansion

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _reading(self._label):
            count: int = self._file.readinto(buffer)
        if self._expansion:
            self._expansion.add(count)
        return count
