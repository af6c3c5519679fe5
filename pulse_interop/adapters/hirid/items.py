"""HiRID's codes, with their names and units. Variables and drugs are numbered apart."""

from pathlib import Path
from typing import Final

import pyarrow as pa

from pulse_interop.adapters import columns
from pulse_interop.tables import TEXT, read_file

MAPPING: Final = Path(__file__).with_name("mapping.csv")
VARIABLE: Final = "hirid/"
DRUG: Final = "hirid/pharma/"
REFERENCE_COLUMNS: Final = dict.fromkeys(("source table", "id", "variable name", "unit"), TEXT)


class Items:
    """What the mapping and the publisher's reference table say of each code."""

    def __init__(self, reference: pa.Table) -> None:
        self._labels, self._units = {}, {}
        for row in reference.drop_null().to_pylist():
            self._units[_code(row)] = row["unit"]
        for row in reference.drop_columns("unit").drop_null().to_pylist():
            self._labels[_code(row)] = row["variable name"]
        mapped = read_file(MAPPING, dict.fromkeys(("code", "variable", "label"), TEXT)).to_pylist()
        self._labels |= {row["code"]: row["label"] for row in mapped}
        # Transfusions and antibiotics, of which the amount matters.
        self.without_rate = [
            row["code"] for row in mapped if row["variable"] and "_rate" not in row["variable"]
        ]

    def labels(self, codes: columns.Column) -> pa.Array:
        return columns.translated(codes, self._labels)

    def units(self, codes: columns.Column) -> pa.Array:
        return columns.translated(codes, self._units)


def _code(row: dict[str, str]) -> str:
    return (DRUG if "pharma" in row["source table"].lower() else VARIABLE) + row["id"]
