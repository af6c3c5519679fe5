import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import pulse_interop as pi
from pulse_interop.exports.yaib import hourly
from tests.tasks.worked import SECOND, dataset, event, stay


def binned(*events, **settings):
    [shard] = dataset(stay(*events)).shards()
    return hourly(shard, **settings)


def exported(tmp_path, *stays, **settings):
    out = pi.export(dataset(*stays), "yaib", tmp_path / "yaib", cohort="all", **settings)
    return [pd.read_parquet(out / f"{name}.parquet") for name in ("sta", "dyn", "outc")]


def test_an_hour_holds_the_median_but_the_sum_of_urine():
    cells = binned(
        *(
            event("hr", hour, rate)
            for hour, rate in [(1, 60), (1.2, 70), (2 - SECOND, 200), (2, 90)]
        ),
        *(event("urine", 1.5, amount) for amount in (30, 30, 100)),
        event("local/other", 5, 1),
    )
    assert cells.select("hour", "hr", "urine").rows() == [(1, 70, 160), (2, 90, None)]


def test_40_minutes_before_and_after_admission_are_different_bins_except_in_yaibs_way():
    events = event("hr", -2 / 3, 60), event("hr", 2 / 3, 80)
    assert binned(*events).select("hour", "hr").rows() == [(-1, 60), (0, 80)]
    assert binned(*events, like_yaib=True).select("hour", "hr").rows() == [(0, 70)]


@pytest.mark.parametrize(("like_yaib", "seen"), [(False, [1]), (True, [1, 2, 3])])
def test_what_was_unknown_at_the_prediction_is_left_out_unless_asked(tmp_path, like_yaib, seen):
    drawn = [(2, 1, 3), (23.5, 2, 24.7), (25 - SECOND, 3, 26), (25, 4, 26)]
    labs = [event("lact", hour, value, known=known) for hour, value, known in drawn]
    _, dyn, _ = exported(tmp_path, stay(*labs), like_yaib=like_yaib)
    assert dyn["lact"].dropna().tolist() == seen


def test_every_labelled_stay_has_a_row_for_every_hour_and_its_first_weight(tmp_path):
    sta, dyn, outc = exported(
        tmp_path,
        stay(),
        stay(event("weight", 0, 70), event("weight", 9, 75), event("hr", 3, 80), sex="female"),
        stay(event("weight", 0, 50), died_in_icu=None),
        stay(event("weight", 30, 90), died_in_icu=True),
        hours=12,
    )
    assert outc.to_dict("list") == {"stay_id": [0, 1, 3], "label": [0, 0, 1]}
    assert dyn["stay_id"].tolist() == [0] * 13 + [1] * 13 + [3] * 13
    assert dyn.dropna(subset="hr")[["stay_id", "time"]].values.tolist() == [[1, pd.Timedelta("3h")]]
    assert sta["weight"].fillna(0).tolist() == [0, 70, 0]
    assert sta["sex"][1] == "Female"


def test_the_eicu_demo_comes_out_in_yaibs_own_layout(demo, open_data, tmp_path):
    out = pi.export(demo("eicu"), "yaib", tmp_path / "yaib", like_yaib=True)
    theirs = open_data / "eicu-demo-yaib/mortality24"
    for name in ("sta.parquet", "dyn.parquet", "outc.parquet"):
        assert pq.read_schema(out / name).equals(pq.read_schema(theirs / name))

    def paired(name, *keys):
        ours, other = (pd.read_parquet(folder / name) for folder in (out, theirs))
        both = other.merge(ours, on=keys, suffixes=("", "_ours"), validate="one_to_one")
        assert len(both) == len(other)
        return both

    static, cells = paired("sta.parquet", "stay_id"), paired("dyn.parquet", "stay_id", "time")
    assert static["sex"].equals(static["sex_ours"])
    for table, name in ((static, "age"), (static, "height"), (cells, "crea"), (cells, "plt")):
        known = table.dropna(subset=name)
        assert np.isclose(known[name], known[f"{name}_ours"], atol=0.01).mean() > 0.98
