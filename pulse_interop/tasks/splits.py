"""Which stays train, validate and test. A patient is never in two parts."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Final, Literal, Self, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.schemas import lists
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.tasks.stay_files import StayFile, TableLike

Part: TypeAlias = Literal["train", "validation", "test"]

PARTS: Final[tuple[Part, ...]] = ("train", "validation", "test")


@dataclass(frozen=True)
class SplitRule:
    """Draws each patient's part from their id, so that a model can keep it and hold no id."""

    seed: int = 0
    validation: float = 0.15
    test: float = 0.15
    # Which share of that size is tested, counting from 1.
    fold: int | None = None
    # Whole sites are tested: these, or if there are none, the test share of them.
    test_sites: tuple[str, ...] | None = None

    def parts(self, stay_table: pa.Table) -> pa.Array:
        """Return each stay's part, or null."""
        patients = _patients(stay_table)
        if self.test_sites is None:
            tested = _draw(patients, f"{self.seed}:test") // self.test == (self.fold or 1) - 1
        else:
            sites = pa.array(self._tested_sites(stay_table), pa.string())
            tested = np.asarray(pc.is_in(stay_table["site"], sites))
        validates = _draw(patients, f"{self.seed}:validation") < self.validation / (1 - self.test)
        parts = np.where(validates, "validation", "train").astype(object)
        # A tested patient's stays at other sites are in no part.
        parts[pc.is_in(patients, patients.filter(tested)).to_numpy(zero_copy_only=False)] = None
        parts[tested] = "test"
        return pa.array(parts, pa.string())

    def check_sites(self, stay_table: pa.Table) -> None:
        """Refuse a split by site that would leave nothing to train or to test on."""
        if self.test_sites is None:
            return
        known = _sites(stay_table)
        if unknown := set(self.test_sites) - set(known):
            listed = ", ".join(known[:20]) or "none"
            raise InputError(f"There is no site {min(unknown)!r}. The sites are: {listed}.")
        if len(known) < 2:
            raise InputError(f"A split by site needs several sites, and there are {len(known)}.")
        if not 0 < (count := len(self._tested_sites(stay_table))) < len(known):
            raise InputError(
                f"That would test on {count} of the {len(known)} sites. "
                f"Name the test sites, as in --splits site={known[0]}."
            )

    def _tested_sites(self, stay_table: pa.Table) -> list[str]:
        known = _sites(stay_table)
        drawn = _draw(pa.array(known), f"{self.seed}:site") < self.test
        return list(self.test_sites or np.compress(drawn, known).tolist())

    def to_json(self) -> dict[str, object]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        sites = fields.get("test_sites")
        return cls(**{**fields, "test_sites": None if sites is None else tuple(sites)})


# A rule, or the user's own table of `stay_id` and `part`.
Split: TypeAlias = SplitRule | StayFile
SplitLike: TypeAlias = "Split | TableLike"


def as_split(given: "SplitLike | None", seed: int = 0) -> Split:
    """Take "patient" (the default), "site", "site=A,B", "fold=2/5", or a file or table."""
    if isinstance(given, SplitRule | StayFile):
        return given
    if given is not None and not isinstance(given, str):
        return StayFile.read(given, "splits", ["part"])
    name, _, argument = (given or "patient").partition("=")
    if name == "patient":
        return SplitRule(seed)
    if name == "site":
        return SplitRule(seed, test_sites=tuple(lists.listed(argument)))
    if name == "fold":
        numbers = re.fullmatch(r"(\d+)/(\d+)", argument)
        fold, count = map(int, numbers.groups()) if numbers else (0, 0)
        if count < 2 or not 1 <= fold <= count:
            raise InputError(f"{given!r} is no fold. Write fold=2/5 for the second of five.")
        return SplitRule(seed, test=1 / count, fold=fold)
    if not Path(name).suffix and not Path(name).expanduser().exists():
        raise InputError(f"{given!r} is no file and no rule, such as site, site=A,B or fold=2/5.")
    return StayFile.read(given or "", "splits", ["part"])


@dataclass(frozen=True)
class SplitDataset:
    """A dataset whose stays have been put into parts."""

    dataset: Dataset
    # `stay_id` and `part`, for the stays that are in one.
    parts: pa.Table
    split: Split

    @classmethod
    def of(cls, dataset: Dataset, split: Split) -> Self:
        stays = dataset.stay_table
        if isinstance(split, SplitRule):
            split.check_sites(stays)
        found = split.parts(stays) if isinstance(split, SplitRule) else _listed_parts(stays, split)
        return cls(
            dataset, pa.table({"stay_id": stays["stay_id"], "part": found}).drop_null(), split
        )

    @property
    def rule(self) -> dict[str, object]:
        """What a model keeps of the split: its rule, or a digest of the whole file."""
        if isinstance(self.split, SplitRule):
            return self.split.to_json()
        listed = self.split.table
        return {"file": _digest(pa.table({"stay_id": listed["stay_id"], "part": _parts(listed)}))}

    def follows(self, rule: Mapping[str, object]) -> bool:
        # Up to format 2, a model kept a digest of only those rows that its dataset had.
        return rule in (self.rule, {"file": _digest(self.parts)})

    def stay_ids(self, part: Part) -> pa.Array:
        return self.parts["stay_id"].filter(pc.equal(self.parts["part"], part)).combine_chunks()

    def stays(self, part: Part, among: pa.Array | None = None) -> pa.Table:
        """Return a part's rows of the stay table."""
        stays = self.dataset.stay_table
        for stay_ids in (self.stay_ids(part), *([] if among is None else [among])):
            stays = stays.filter(pc.is_in(stays["stay_id"], stay_ids))
        return stays


def _sites(stay_table: pa.Table) -> list[str]:
    return sorted(stay_table["site"].unique().drop_null().to_pylist())


def _draw(ids: pa.Array, salt: str) -> npt.NDArray[np.float64]:
    """Give each id a uniform number of its own, so that adding stays moves none."""
    digests = b"".join(
        hashlib.blake2b(f"{salt}:{one}".encode(), digest_size=4).digest() for one in ids.to_pylist()
    )
    return np.asarray(np.frombuffer(digests, ">u4") / 2**32)


def _patients(stay_table: pa.Table) -> pa.Array:
    return pc.coalesce(stay_table["patient_id"], stay_table["stay_id"]).combine_chunks()


def _listed_parts(stay_table: pa.Table, file: StayFile) -> pa.ChunkedArray:
    name, listed = file.name, file.of_stays(stay_table)
    parts = _parts(listed)
    if unknown := set(parts.unique().to_pylist()) - set(PARTS):
        raise InputError(f"{name}: the part {unknown.pop() or ''!r} is none of {', '.join(PARTS)}.")
    first_seen: dict[str, tuple[str, str]] = {}
    rows = pc.index_in(listed["stay_id"], stay_table["stay_id"])
    patients = _patients(stay_table).take(rows)
    for patient, stay, part in zip(
        patients.to_pylist(), listed["stay_id"].to_pylist(), parts.to_pylist(), strict=True
    ):
        other_stay, other_part = first_seen.setdefault(patient, (stay, part))
        if part != other_part:
            raise InputError(
                f"{name} puts one patient in two parts: stay {other_stay} is in {other_part} and "
                f"stay {stay} in {part}. Keep each patient's stays in one part."
            )
    return parts.take(pc.index_in(stay_table["stay_id"], listed["stay_id"]))


def _parts(listed: pa.Table) -> pa.ChunkedArray:
    return pc.utf8_lower(pc.utf8_trim_whitespace(listed["part"].cast(pa.string())))


def _digest(parts: pa.Table) -> str:
    rows = parts.sort_by("stay_id").to_pydict()
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16]
