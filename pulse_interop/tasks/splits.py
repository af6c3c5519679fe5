"""Which stays train, validate and test. A patient is never in two parts."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.schemas.errors import InputError
from pulse_interop.tasks.stay_files import describe, read_by_stay

PARTS: Final = ("train", "validation", "test")
VALIDATION_SHARE: Final = 0.15
TEST_SHARE: Final = 0.15


def split(stay_table: pa.Table, splits: Any = None, seed: int = 0) -> pa.Table:
    """Return `stay_id` and `part` for the stays that are in a part.

    `splits` is None or "patient", "site", "site=A,B" (the test sites), "fold=2/5", a file or
    table with those two columns, or a rule from `split_rule`.
    """
    rule = _as_rule(splits, seed)
    if rule is None:
        parts = _listed_parts(stay_table, splits)
    elif "file" in rule:
        raise InputError("The model's parts came from a file. Pass the same file to --splits.")
    else:
        parts = pa.array(_drawn_parts(stay_table, rule), pa.string())
    table = pa.table({"stay_id": stay_table["stay_id"], "part": parts}).drop_null()
    return table.replace_schema_metadata({"rule": json.dumps(rule or {"file": _digest(table)})})


def folds(stay_table: pa.Table, count: int = 5, seed: int = 0) -> list[pa.Table]:
    """Return `count` splits, each patient being tested in exactly one."""
    return [split(stay_table, f"fold={fold + 1}/{count}", seed) for fold in range(count)]


def split_rule(parts: pa.Table) -> dict[str, Any]:
    """Return the rule that made a split, for a model to keep. It holds no patient's id."""
    rule: dict[str, Any] = json.loads(parts.schema.metadata[b"rule"])
    return rule


def _as_rule(splits: Any, seed: int) -> dict[str, Any] | None:
    if isinstance(splits, Mapping):
        return dict(splits)
    if splits is not None and not isinstance(splits, str):
        return None
    rule = {"seed": seed, "validation": VALIDATION_SHARE, "test": TEST_SHARE}
    name, _, argument = (splits or "patient").partition("=")
    if name == "patient":
        return rule
    if name == "site":
        return rule | {"test_sites": [site.strip() for site in argument.split(",") if site.strip()]}
    if name == "fold":
        numbers = re.fullmatch(r"(\d+)/(\d+)", argument)
        fold, count = map(int, numbers.groups()) if numbers else (0, 0)
        if count < 2 or not 1 <= fold <= count:
            raise InputError(f"{splits!r} is no fold. Write fold=2/5 for the second of five.")
        return rule | {"test": 1 / count, "fold": fold}
    if not Path(name).suffix and not Path(name).expanduser().exists():
        raise InputError(f"{splits!r} is no file and no rule, such as site, site=A,B or fold=2/5.")
    return None


def _drawn_parts(stay_table: pa.Table, rule: Mapping[str, Any]) -> npt.NDArray[np.object_]:
    patients = _patients(stay_table)
    if "test_sites" in rule:
        tested = _at_test_site(stay_table["site"], rule)
    else:
        drawn = _draw(patients, f"{rule['seed']}:test")
        tested = drawn // rule["test"] == rule.get("fold", 1) - 1
    drawn = _draw(patients, f"{rule['seed']}:validation")
    parts = np.where(drawn < rule["validation"] / (1 - rule["test"]), "validation", "train")
    parts = parts.astype(object)
    # A tested patient's stays at other sites are in no part.
    parts[pc.is_in(patients, patients.filter(tested)).to_numpy(zero_copy_only=False)] = None
    parts[tested] = "test"
    return parts


def _at_test_site(sites: pa.ChunkedArray, rule: Mapping[str, Any]) -> npt.NDArray[np.bool_]:
    known = sorted(sites.unique().drop_null().to_pylist())
    if unknown := set(rule["test_sites"]) - set(known):
        raise InputError(
            f"There is no site {min(unknown)!r}. The sites are: {', '.join(known[:20]) or 'none'}."
        )
    if len(known) < 2:
        raise InputError(f"A split by site needs several sites, and there are {len(known)}.")
    drawn = _draw(pa.array(known), f"{rule['seed']}:site")
    chosen = rule["test_sites"] or np.compress(drawn < rule["test"], known).tolist()
    if not 0 < len(chosen) < len(known):
        raise InputError(
            f"That would test on {len(chosen)} of the {len(known)} sites. "
            f"Name the test sites, as in --splits site={known[0]}."
        )
    return np.asarray(pc.is_in(sites, pa.array(chosen)))


def _draw(ids: pa.Array, salt: str) -> npt.NDArray[np.float64]:
    """Give each id a uniform number of its own, so that adding stays moves none."""
    digests = b"".join(
        hashlib.blake2b(f"{salt}:{one}".encode(), digest_size=4).digest() for one in ids.to_pylist()
    )
    return np.asarray(np.frombuffer(digests, ">u4") / 2**32)


def _patients(stay_table: pa.Table) -> pa.Array:
    return pc.coalesce(stay_table["patient_id"], stay_table["stay_id"]).combine_chunks()


def _listed_parts(stay_table: pa.Table, splits: Any) -> pa.ChunkedArray:
    name = describe(splits, "splits")
    listed = read_by_stay(splits, "splits", stay_table, columns=["part"])
    parts = pc.utf8_lower(pc.utf8_trim_whitespace(listed["part"].cast(pa.string())))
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


def _digest(parts: pa.Table) -> str:
    rows = parts.sort_by("stay_id").to_pydict()
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16]
