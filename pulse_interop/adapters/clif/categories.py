"""CLIF's categories, which versions 2.1 and 3.0 spell differently, and their fixed units."""

from functools import cache
from pathlib import Path
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters.columns import Column, per_value, prefixed, translated
from pulse_interop.schemas.bundled import bundled_rows

MAPPING: Final = Path(__file__).with_name("mapping.csv")


def category(column: Column) -> pa.DictionaryArray:
    """Spell a category as 3.0 does: `High Flow NC` becomes `high_flow_nc`."""

    def respelt(written: pa.Array) -> pa.Array:
        words = pc.utf8_trim_whitespace(pc.utf8_lower(written))
        return pc.replace_substring_regex(words, r"[^a-z0-9]+", "_")

    return per_value(column, respelt)


def coded(system: str, categories: Column) -> pa.DictionaryArray:
    return prefixed(f"clif/{system}/", category(categories))


def fixed_units(codes: Column) -> pa.DictionaryArray:
    """Give each row the unit that CLIF prescribes for its category."""
    return translated(codes, _fixed_units())


def mapped_codes() -> list[str]:
    return [row["code"] for row in bundled_rows(MAPPING)]


@cache
def _fixed_units() -> dict[str, str]:
    return {row["code"]: row["clif_unit"] for row in bundled_rows(MAPPING) if row["clif_unit"]}
