import json

import pandas as pd
import pyarrow as pa
import pytest

from pulse_interop import InputError
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.tasks.splits import SplitDataset, SplitRule, as_split


def stays(count):
    """Two stays a patient. The first 20 patients go to two hospitals, the others to one."""
    return pa.table(
        {
            "stay_id": [f"s{row}" for row in range(count)],
            "patient_id": [f"p{row // 2}" for row in range(count)],
            "site": [f"h{row % 20 if row < 40 else row // 2 % 20}" for row in range(count)],
        }
    )


STAYS = stays(4000)


def divided(stay_table, splits=None, seed=0):
    return SplitDataset.of(Dataset(None, stay_table, []), as_split(splits, seed))


def split(*arguments, **keywords):
    return divided(*arguments, **keywords).parts


def joined(parts):
    return STAYS.to_pandas().merge(parts.to_pandas())


@pytest.mark.parametrize("splits", [None, "site", "site=h3,h4", "fold=2/5"])
def test_a_patient_is_in_one_part_which_new_stays_do_not_move(splits):
    parts = split(STAYS, splits, seed=1)
    assert joined(parts).groupby("patient_id")["part"].nunique().max() == 1
    earlier = split(stays(1000), splits, seed=1)
    assert earlier.to_pylist() == parts.slice(0, earlier.num_rows).to_pylist()


@pytest.mark.parametrize("splits", [None, "site", "site=h3,h4", "fold=2/5"])
def test_the_kept_rule_gives_the_same_split_and_holds_no_patient(splits):
    parts = split(STAYS, splits, seed=1)
    kept = json.dumps(divided(STAYS, splits, seed=1).rule)
    assert split(STAYS, SplitRule.from_json(json.loads(kept))).equals(parts)
    assert len(kept) < 100


def test_the_parts_have_their_shares_and_depend_on_the_seed():
    shares = joined(split(STAYS))["part"].value_counts(normalize=True).to_dict()
    assert shares == pytest.approx({"train": 0.7, "validation": 0.15, "test": 0.15}, abs=0.03)
    assert not split(STAYS, seed=1).equals(split(STAYS))


def test_a_seeds_split_never_changes_since_saved_models_rely_on_it():
    parts = split(stays(40))["part"].to_pylist()[::2]
    assert "".join(part[:2] for part in parts) == "trtrtrtetetrvatrtrtrtrtrtetrtrtrtrtetrtr"


@pytest.mark.parametrize("count", [2, 3, 10])
def test_folds_test_every_stay_once(count):
    folds = (split(STAYS, f"fold={fold + 1}/{count}") for fold in range(count))
    tested = pd.concat(joined(parts).query("part == 'test'") for parts in folds)
    assert sorted(tested["stay_id"]) == sorted(STAYS["stay_id"].to_pylist())


def test_a_test_site_is_seen_nowhere_else():
    sites = joined(split(STAYS, "site=h3")).groupby("part")["site"].agg(set)
    assert sites["test"] == {"h3"}
    assert "h3" not in sites["train"] | sites["validation"]


@pytest.mark.parametrize(
    ("splits", "message"),
    [("site=h99", "no site 'h99'"), ("fold=6/5", "is no fold"), ("sight", "no file and no rule")],
)
def test_a_wrong_rule_is_refused(splits, message):
    with pytest.raises(InputError, match=message):
        split(STAYS, splits)


def test_a_split_by_site_needs_several_sites():
    with pytest.raises(InputError, match="several sites"):
        split(stays(1), "site")


def test_a_file_gives_the_parts_of_the_stays_that_it_lists(tmp_path, caplog):
    file = tmp_path / "splits.csv"
    file.write_bytes(b"\xef\xbb\xbfPart;Stay_ID\r\nTest ;s2\r\n\r\ntrain;s0\r\ntrain;elsewhere\r\n")
    parts = split(STAYS, file)
    assert parts.to_pydict() == {"stay_id": ["s0", "s2"], "part": ["train", "test"]}
    assert "1 of its 3 stays are not in the dataset" in caplog.text
    assert divided(STAYS[:1], file).follows(divided(STAYS, file).rule)
    assert not divided(STAYS, parts[:1].to_pandas()).follows(divided(STAYS, file).rule)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stay_id,part\ns0,train\ns1,test", "one patient in two parts: stay s0 is in train"),
        ("stay_id,part\ns0,train\ns0,test", "stay s0 more than once"),
        ("stay_id,part\ns0,holdout", "'holdout' is none of train, validation, test"),
        ("stay_id,part\ns0,", "'' is none of"),
        ("stay_id,part\n,train", "no stay_id"),
        ("stay_id,part\n7,train", "no stay of this dataset"),
        ("stay_id,split\ns0,train", "one column named part"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "splits.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        split(STAYS, tmp_path / "splits.csv")
