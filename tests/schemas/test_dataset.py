import json

import pandas as pd
import pyarrow.parquet as pq
import pytest

import pulse_interop as pi
from pulse_interop.schemas.cut import known_at
from tests.harmonize.invented import at, convert, record


@pytest.fixture
def folder(tmp_path):
    return convert([record("hr", 1, 80), record("<b>", 2, text="x")], out=tmp_path / "<site>").path


def test_any_tool_reads_a_dataset(folder):
    assert pd.read_parquet(folder / "events").equals(pi.open_dataset(folder).events())


def test_a_dataset_sums_itself_up_as_text(folder):
    dataset = pi.open_dataset(folder)
    assert "events: 2" in repr(dataset)
    assert "&lt;site&gt;" in dataset._repr_html_()


def test_events_are_chosen_by_variable_or_code_and_a_wrong_name_is_refused(folder):
    dataset = pi.open_dataset(folder)
    assert dataset.events(variables=["<b>", "lact"])["event"].tolist() == ["<b>"]
    with pytest.raises(pi.InputError, match='Did you mean "lact"'):
        dataset.events(variables="lactate")


def test_a_lost_or_damaged_shard_is_noticed(folder):
    shard = folder / "events" / "00000.parquet"
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(pi.InputError, match=r"00000\.parquet is missing or damaged"):
        pi.open_dataset(folder)
    shard.unlink()
    with pytest.raises(pi.InputError, match="holds 0 of its 2 events"):
        pi.open_dataset(folder)


@pytest.mark.parametrize(
    "name",
    ["events/00000.parquet", "stays.parquet", "diagnoses.parquet", "audit.parquet", "dataset.json"],
)
def test_a_changed_bit_anywhere_in_any_file_is_reported_as_damage(folder, name):
    whole = (folder / name).read_bytes()
    for place in range(0, len(whole), 13):
        changed = bytearray(whole)
        changed[place] ^= 1 << place % 8
        (folder / name).write_bytes(changed)
        with pytest.raises(pi.InputError, match="damaged"):
            pi.open_dataset(folder).events()


def test_other_tools_can_check_a_shards_pages(folder):
    shard = folder / "events/00000.parquet"
    shard.write_bytes(shard.read_bytes().replace(b"<b>", b"<c>"))
    with pytest.raises(OSError, match="CRC"):
        pq.read_table(shard, page_checksum_verification=True)


def test_a_file_that_macos_adds_to_a_copy_is_no_damage(folder):
    (folder / "events/._00000.parquet").write_bytes(b"\x00\x05\x16\x07")
    assert len(pi.open_dataset(folder).events()) == 2


def test_a_newer_format_is_refused(folder):
    manifest = json.loads((folder / "dataset.json").read_text())
    (folder / "dataset.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(pi.InputError, match="Upgrade"):
        pi.open_dataset(folder)


@pytest.fixture
def events():
    rows = [
        record("lact", 1, 9, "mmol/L", known_time=at(2)),
        record("lact", 1, 3, "mmol/L", known_time=at(30), revises=True),
        record("norepi", 20, 0.1, "ug/kg/min", end_time=at(26), amount=4, amount_unit="mg"),
        record("lact", 23.5, 5, "mmol/L", known_time=at(24 + 40 / 60)),
        record("hr", 24, 80),
    ]
    return next(convert(rows).shards())


def test_a_prediction_sees_no_later_result_correction_total_or_position(events):
    seen = known_at(events, 24).to_pydict()
    assert (seen["value"], seen["position"]) == ([9, 0.1, 80], [0, 1, 2])
    for column in ("end_offset", "amount", "amount_unit", "superseded_offset"):
        assert seen[column] == [None] * 3


def test_a_later_prediction_sees_them(events):
    seen = known_at(events, 30).to_pydict()
    assert (seen["value"], seen["amount"][1]) == ([3, 0.1, 5, 80], 4)


def test_draw_times_give_results_in_their_final_form_from_when_they_were_drawn(events):
    assert known_at(events, 24, draw_times=True)["value"].to_pylist() == [3, 0.1, 5, 80]


def test_one_stay_is_chosen_by_a_number_as_by_its_text():
    stays, events = {"stay_id": [7, 8]}, {"stay_id": [7, 8], "offset": 0.5, "hr": [80, 90]}
    dataset = pi.convert("table", {"stays": pd.DataFrame(stays), "events": pd.DataFrame(events)})
    for chosen in (8, "8", [8]):
        assert dataset.events(chosen)["value"].tolist() == [90]
