"""The record of finished work in a conversion's work folder, so that the next run resumes it."""

import hashlib
import json
from pathlib import Path
from typing import Any

from pulse_interop import __version__
from pulse_interop.outputs import Output
from pulse_interop.schemas.manifest import MANIFEST


def stage_folder(output: Output, name: str, inputs: object) -> Path:
    """Return a folder that holds only what was made from these same `inputs`."""
    folder = output.work / name
    digest = hashlib.sha256(repr((__version__, inputs)).encode()).hexdigest()
    if read_receipt(folder / "inputs.json") != digest:
        output.remove(folder)
        folder.mkdir(0o700, exist_ok=True)
        write_receipt(folder / "inputs.json", digest)
    return folder


def discard_receipts(dataset: Path) -> None:
    for receipt in list(dataset.rglob("*.json")):
        if receipt.name != MANIFEST:
            receipt.unlink()


def write_receipt(path: Path, content: object) -> None:
    """Record that a piece of work is finished. Write it after the work's own files."""
    path.write_text(json.dumps(content), encoding="utf-8")


def read_receipt(path: Path) -> Any:
    """Return a receipt, or None if it was never written or was cut short."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
