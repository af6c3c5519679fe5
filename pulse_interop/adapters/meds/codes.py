"""What a MEDS code stands for. The standard fixes only birth and death, so each site differs."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Final, NamedTuple

import pyarrow as pa

from pulse_interop.adapters import columns, mimic_items, standard_codes

# Why a row is no event.
OF_STAY: Final = "describes the patient or the stay"
BILLING: Final = "coded for billing"

_VOCABULARIES: Final = ("loinc", "snomed", "rxnorm")
_BILLING: Final = re.compile(r"(?i)(DIAGNOSIS|DRG|HCPCS|CPT4?|ICD(9|10)\w*|PROCEDURE//ICD)/")
_ICD: Final = re.compile(r"(?i)(?:DIAGNOSIS//)?ICD(?://)?(9|10)(?:CM)?//?([A-Z\d.]+)")
_MIMIC_ITEM: Final = re.compile(
    r"(LAB|SUBJECT_FLUID_OUTPUT|INFUSION_START|INFUSION_END|PROCEDURE//START|PROCEDURE//END)"
    r"//(\d+)(?://(.+))?"
)
# MIMIC-IV numbers the laboratory's items below this, and the bedside chart's above.
_FIRST_CHART_ITEM: Final = 200_000


class Meaning(NamedTuple):
    """The columns of a raw record that follow from the code alone, and two more."""

    code: str
    synonyms: str | None = None
    label: str | None = None
    kind: str | None = None
    unit: str | None = None
    text: str | None = None
    drop: str | None = None
    # "start" or "end", for the two rows of something that lasts.
    edge: str | None = None
    # A diagnosis, as "icd10/A419".
    diagnosis: str | None = None


class Dictionary:
    """Works out each distinct code once."""

    def __init__(self, meaning: Callable[[str], Meaning]) -> None:
        self.meaning = cache(meaning)

    def describe(self, codes: columns.Column) -> dict[str, pa.DictionaryArray]:
        """Return each field of `Meaning` as a column."""
        encoded = columns.encoded(codes)
        meanings = list(map(self.meaning, encoded.dictionary.to_pylist()))
        described = {}
        for name in Meaning._fields:
            field = pa.array([getattr(one, name) for one in meanings], pa.string())
            described[name] = field.dictionary_encode().take(encoded.indices)
        return described


def is_billing(code: str, parents: Sequence[str]) -> bool:
    return any(map(_BILLING.match, [code, *parents]))


def not_an_event(code: str, parents: Sequence[str]) -> Meaning:
    """Billing is coded after discharge, and the code of a discharge or death tells the outcome."""
    if not is_billing(code, parents):
        return Meaning(f"meds/{code}", drop=OF_STAY)
    found = next(filter(None, map(_ICD.fullmatch, [code, *parents])), None)
    diagnosis = found and f"icd{found[1]}/{found[2]}"
    return Meaning(f"meds/{code}", drop=BILLING, diagnosis=diagnosis)


def of_any_site(code: str, parents: Sequence[str]) -> Meaning:
    """Map through the standard codes that it is, or has as parents: `LOINC/8867-4`."""
    split = (one.partition("/") for one in (code, *parents))
    standard = [f"{name.lower()}/{own}" for name, _, own in split if name.lower() in _VOCABULARIES]
    row = standard_codes.first_mapped(standard)
    steps = code.split("//", 2)
    return Meaning(
        f"meds/{code}",
        synonyms="\n".join(standard) or None,
        # MEDS does not say whether a drug was given or only prescribed.
        kind="order" if any(one.startswith("rxnorm/") for one in standard) else None,
        unit=steps[2] if len(steps) > 2 and steps[2] != "UNK" else None,
        text=row.text or None,
    )


def of_mimic(code: str, parents: Sequence[str]) -> Meaning:
    """Read MIMIC-IV's conversion, such as `LAB//220045//bpm`, by its item ids."""
    if not (found := _MIMIC_ITEM.fullmatch(code)):
        return Meaning(f"meds/{code.partition('//')[0]}", drop="not of the ICU or the laboratory")
    prefix, item, unit = found.groups()
    code = mimic_items.PREFIX + item
    meaning = Meaning(code, unit=None if unit == "UNK" else unit)
    if prefix == "LAB":
        kind = "lab" if int(item) < _FIRST_CHART_ITEM else "chart"
        is_copy = code in mimic_items.lab_copies()
        return meaning._replace(kind=kind, drop=mimic_items.LAB_COPY if is_copy else None)
    if prefix == "SUBJECT_FLUID_OUTPUT":
        return meaning._replace(kind="output")
    return meaning._replace(
        kind="input" if prefix.startswith("INFUSION") else "procedure",
        text=mimic_items.VENTILATION.get(code),
        edge="start" if prefix.endswith("START") else "end",
    )
