import pandas as pd
import pytest

from pulse_interop import InputError
from pulse_interop.schemas.labels import Target, targets
from pulse_interop.tasks.label_files import LabelFile


def read_labels(given):
    table = LabelFile.read(given).file
    return table.of_stays(table.table)


def read(tmp_path, text):
    (tmp_path / "own.csv").write_text(text)
    return read_labels(tmp_path / "own.csv")


def test_a_flag_may_be_spelled_in_any_common_way(tmp_path):
    spellings = ["1", "TRUE", "Yes", "1.0", "0.000e+00", "false", "N", "", "NULL", "NA"]
    rows = "".join(f"0{at},{word}\n" for at, word in enumerate(spellings))
    labels = read(tmp_path, f"Stay_ID,Delirium\n{rows}")
    assert labels["delirium"].to_pylist() == [1, 1, 1, 1, 0, 0, 0, None, None, None]
    assert labels["stay_id"][0].as_py() == "00"


def test_columns_say_what_kind_of_task_they_are(tmp_path):
    labels = read(
        tmp_path,
        "stay_id,stage,goes_to,sofa_cns,grows.mrsa,grows.vre\n1,2,ward,1,1,0\n2,0,home,0,0,0\n3,,,,,",
    )
    assert targets(labels) == [
        Target("stage", "multiclass", ("0", "1", "2")),
        Target("goes_to", "multiclass", ("home", "ward")),
        Target("sofa_cns", "multiclass", ("0", "1", "2", "3")),
        Target("grows", "multilabel", ("mrsa", "vre")),
    ]
    assert [column.to_pylist() for column in labels.columns[1:]] == [
        [2, 0, None],
        [1, 0, None],
        [1, 0, None],
        [["mrsa"], [], None],
    ]


def test_a_filtered_pandas_frame_with_gaps_is_read():
    frame = pd.DataFrame({"stay_id": [5, 6, 7, 8], "aki": [1, 0, None, 0]}).iloc[[0, 2, 3]]
    assert read_labels(frame).to_pydict() == {"stay_id": ["5", "7", "8"], "aki": [1, None, 0]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stay_id,aki\n1,yes\n2,no\n3,yse", "'yse' in aki is no label"),
        ("stay_id,aki\n1,1\n2,0\n3,-1", "'-1' in aki is no label"),
        ("stay_id,aki\n1,1\n2,0\n3,999", "'999' in aki is no label"),
        ("stay_id,los\n1,2\n2,3.5", r"'3\.5' in los is no label"),
        ("stay_id,aki,remarks\n1,1,checked\n2,0,checked", "'checked' in remarks is no label"),
        ("stay_id,goes_to\n1,home\n2,home.\n3,ward", r"'home\.' in goes_to"),
        ("stay_id,aki\n1,1\n1,0", "stay 1 more than once"),
        ("stay_id,=1+1\n1,1", "letters, digits and _"),
        ("stay_id,grows.mrsa\n1,2", "hold 0 or 1"),
        ("stay_id,part\n", "no stays"),
        ("id,aki\n1,1", "one column named stay_id"),
    ],
)
def test_what_is_no_label_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_ids_that_went_through_a_float_are_refused():
    with pytest.raises(InputError, match="lost digits"):
        read_labels(pd.DataFrame({"stay_id": [2.0**60], "aki": [1]}))
