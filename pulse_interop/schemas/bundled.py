"""The small tables that ship beside the code: dictionaries, mappings and spellings."""

import csv
from pathlib import Path


def bundled_rows(file: Path) -> list[dict[str, str]]:
    """Read one of the package's own CSV files. A user's file goes through `tables` instead."""
    with file.open(encoding="utf-8", newline="") as lines:
        return list(csv.DictReader(lines))
