from pathlib import Path

import polars as pl
import pytest
from pydantic import create_model

from pulse_interop import InputError
from pulse_interop.adapters import Adapter, Options
from pulse_interop.adapters.table import Table
from pulse_interop.testing import check_adapter


class Sound(Adapter[Options]):
    """One stay, with a temperature each hour."""

    name = "sound"
    mappings = Table.mappings
    outcomes = ("los",)
    kinds = ("chart",)

    def stays(self):
        if not Path(self.location).exists():
            raise InputError("There is no such folder.")
        return pl.DataFrame({"stay_id": ["a"], "los": [1.0]})

    def parts(self):
        return ["0", "12"]

    def records(self, part):
        yield pl.select(offset=(pl.int_range(12) + int(part)) / 24).with_columns(
            stay_id=pl.lit("a"),
            code=pl.lit("sound/temperature"),
            synonyms=pl.lit("temp"),
            value=37.0,
            unit=pl.lit("Cel"),
        )


def changed(**columns):
    def records(self, part):
        return (rows.with_columns(**columns) for rows in Sound.records(self, part))

    return {"records": records}


def with_stay(**columns):
    return {"stays": lambda self: Sound.stays(self).with_columns(**columns)}


def swapped_pressures(self, part):
    for name, value in (("sbp", 60.0), ("dbp", 120.0)):
        pressure = changed(synonyms=pl.lit(name), value=value, unit=pl.lit("mmHg"))
        yield from pressure["records"](self, part)


ADMITTED = pl.datetime(2150, 3, 3, 14)
ON_THE_CLOCK = changed(time=ADMITTED + pl.duration(hours=(pl.col("offset") * 24).round()))


def remembering_stays(self):
    self.read = True
    return Sound.stays(self)


def needing_stays(self, part):
    return Sound.records(self, part) if self.read else []


def counting_parts(self, part):
    self.calls = getattr(self, "calls", -12) + 12
    return Sound.records(self, self.calls)


def reading_at_once(self, location, options):
    Path(location).stat()
    Sound.__init__(self, location, options)


def test_a_sound_adapter_passes_and_its_dataset_is_returned(tmp_path):
    assert len(check_adapter(Sound, tmp_path).events()) == 24


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"__doc__": None}, "needs a docstring"),
        ({"options_type": create_model("Bare", __base__=Options, ward=(str, ""))}, "option ward"),
        ({"outcomes": ("death",)}, "declares the outcomes death"),
        ({"outcomes": ("died_in_icu",)}, "died_in_icu, but no stay has one"),
        ({"outcomes": ("diagnoses",)}, "diagnoses, but no stay has one"),
        ({"kinds": ("lab",)}, 'kind "chart"'),
        ({"mappings": ()}, "No event is mapped"),
        (changed(code=pl.lit("temp")), "does not name its system"),
        (changed(offset=pl.col("offset") * 24), "Offsets are in days"),
        (with_stay(age=64 * 365), "Give `age` in years"),
        (with_stay(los=None, died_in_icu=False), "marks open stays as survivors"),
        ({"records": swapped_pressures}, r"median dbp \(120\) is above the median sbp \(60\)"),
        (with_stay(admitted_at=ADMITTED.dt.replace_time_zone("UTC")) | ON_THE_CLOCK, "timezone="),
        (with_stay(admitted_at=ADMITTED + pl.duration(hours=6)) | ON_THE_CLOCK, "6 hours before"),
        (with_stay(admitted_at=ADMITTED - pl.duration(hours=8)) | ON_THE_CLOCK, "8 hours after"),
        (changed(value=98.6), "outside the possible range"),
        (changed(unit=None), "unit missing"),
        (changed(result=1), "unknown columns result"),
        ({"parts": lambda self: ["0", "0"]}, "names a part twice"),
        ({"stays": remembering_stays, "records": needing_stays}, "without `stays`, but one raised"),
        ({"records": counting_parts}, "second conversion differed"),
        ({"__init__": reading_at_once}, "must not read"),
        ({"stays": lambda self: Path(self.location).stat() and Sound.stays(self)}, "InputError"),
    ],
)
def test_a_broken_adapter_is_caught(tmp_path, fault, message):
    broken = type("Broken", (Sound,), {"__doc__": "A broken source.", **fault})
    with pytest.raises(AssertionError, match=message):
        check_adapter(broken, tmp_path)
