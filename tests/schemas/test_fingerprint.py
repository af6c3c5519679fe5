from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import pulse_interop as pi
from tests.harmonize.invented import at, convert, record, stay

STAYS = [stay(), stay(stay_id="2", patient_id="q")]
ROWS = [
    record("hr", 1, 80),
    record("hr", 2, 90),
    record("hr", 1, 70, stay_id="2"),
    record("note", 3, text="calm"),
]


def changed(rows, index, **fields):
    return [row | fields if place == index else row for place, row in enumerate(rows)]


def test_every_correction_gives_another_fingerprint():
    versions = [
        convert(ROWS, STAYS),
        convert(changed(ROWS, 0, value=81), STAYS),
        convert(changed(changed(ROWS, 0, value=90), 1, value=80), STAYS),
        convert(changed(changed(ROWS, 0, value=70), 2, value=80), STAYS),
        convert(changed(ROWS, 0, time=at(1.5)), STAYS),
        convert(changed(ROWS, 0, known_time=at(5)), STAYS),
        convert(changed(ROWS, 0, code="sbp"), STAYS),
        convert(changed(ROWS, 3, text="restless"), STAYS),
        convert(changed(ROWS, 3, value=0.0), STAYS),
        convert(ROWS, changed(STAYS, 1, patient_id="r")),
        convert(ROWS, changed(STAYS, 1, died_in_hospital=True)),
        convert(ROWS, STAYS, [{"stay_id": "1", "system": "icd10", "code": "I10"}]),
    ]
    assert len({dataset.manifest.fingerprint for dataset in versions}) == len(versions)


@pytest.mark.parametrize("parts", [1, 3])
def test_row_order_parts_and_the_disk_leave_the_fingerprint_alone(parts, tmp_path):
    other = convert(ROWS[::-1], STAYS[::-1], parts=parts, out=tmp_path / "out")
    assert other.manifest.fingerprint == convert(ROWS, STAYS).manifest.fingerprint


def test_a_fingerprint_worked_out_from_other_shards_is_the_conversions():
    dataset = convert(ROWS, STAYS)
    events = pa.concat_tables(dataset.shards())
    shards = [events.filter(pc.field("stay_id") == name) for name in "12"]
    older = replace(dataset.manifest, format_version=1, fingerprint="of ids and counts")
    assert replace(dataset, manifest=older, event_shards=shards).fingerprint == dataset.fingerprint


def test_a_released_datasets_fingerprint_is_worked_out_and_its_stored_one_kept():
    released = pi.open_dataset(Path(__file__).parents[1] / "released/0.2.0/dataset")
    assert released.manifest.fingerprint == "11dadde76e7c977ed8b2338f6531f23d"
    everyone = released.subset(released.stays()["stay_id"])
    assert released.fingerprint == everyone.manifest.fingerprint != released.manifest.fingerprint
