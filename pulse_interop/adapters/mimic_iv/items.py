"""MIMIC-IV's two dictionaries of items."""

import logging
from dataclasses import dataclass, field
from typing import Final, Self

import pyarrow as pa

from pulse_interop.adapters.columns import Column, among, either, encoded, looked_up, prefixed
from pulse_interop.adapters.combinations import spread
from pulse_interop.adapters.mimic_items import MAPPING, PREFIX
from pulse_interop.schemas.bundled import bundled_rows
from pulse_interop.tables.base import INTEGER, TEXT, Tables

log = logging.getLogger(__name__)

_COLUMNS: Final = {"itemid": INTEGER, "label": TEXT}
_RENUMBERED: Final = PREFIX + "renumbered-"


@dataclass(frozen=True)
class Items:
    labels: pa.Table
    # Ids that mean something else here than in the mapping.
    renumbered: list[str] = field(default_factory=list)

    @classmethod
    def of_icu(cls, icu: Tables) -> Self:
        return cls(icu.read("d_items", _COLUMNS))

    @classmethod
    def of_laboratory(cls, hosp: Tables) -> Self:
        """Read the lab items, and check them against the mapping: 3.0 moved some ids."""
        labels = hosp.read("d_labitems", _COLUMNS)
        expected = {row["code"]: row["label"].casefold() for row in bundled_rows(MAPPING)}
        renumbered = []
        for row in labels.to_pylist():
            label = (row["label"] or "").strip().casefold()
            if label != expected.get(f"{PREFIX}{row['itemid']}", label):
                renumbered.append(str(row["itemid"]))
        if renumbered:
            log.warning(
                "In this d_labitems the ids %s name other tests than in MIMIC-IV 2.2 and 3.1, as "
                "in 3.0, which changed lab ids by accident. They are left unmapped, as %s<id>. "
                "Use 3.1, or map them with --mapping.",
                ", ".join(sorted(renumbered)),
                _RENUMBERED,
            )
        return cls(labels, renumbered)

    def describe(self, item_ids: Column) -> dict[str, pa.Array]:
        """Return the `code` and `label` of each row."""
        item_ids = encoded(item_ids)
        codes = prefixed(PREFIX, item_ids)
        if self.renumbered:
            moved = among(codes, [PREFIX + item for item in self.renumbered])
            codes = either(moved, prefixed(_RENUMBERED, item_ids), codes)
        labels = looked_up(item_ids.dictionary, self.labels["itemid"], self.labels["label"])
        return {"code": codes, "label": spread(labels.dictionary_decode(), item_ids.indices)}
