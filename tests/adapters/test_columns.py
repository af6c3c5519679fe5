import pyarrow as pa
import pytest

from pulse_interop.adapters import columns

# Each chunk has a dictionary of its own, as a CSV reader gives them.
ITEMS = pa.chunked_array(
    [pa.array(["a", None, "b"]).dictionary_encode(), pa.array(["c", "a"]).dictionary_encode()]
)


def test_codes_are_prefixed_across_chunks_and_from_integers():
    assert columns.prefixed("x/", ITEMS).to_pylist() == ["x/a", None, "x/b", "x/c", "x/a"]
    assert columns.prefixed("x/", pa.array([2**62 + 1, None])).to_pylist() == [
        "x/4611686018427387905",
        None,
    ]


def test_a_lookup_leaves_no_null_or_repeat_in_its_dictionary():
    found = columns.translated(ITEMS, {"a": "same", "c": "same"})
    assert found.to_pylist() == ["same", None, None, "same", "same"]
    assert found.dictionary.to_pylist() == ["same"]


def test_the_first_true_condition_names_the_row():
    is_a = columns.among(ITEMS, {"a"})
    late = pa.chunked_array([[None, False, False], [True, True]])
    assert columns.first_of({"A": is_a, "late": late}).to_pylist() == ["A", None, None, "late", "A"]
    assert columns.where(late, "late").to_pylist() == [None, None, None, "late", "late"]
    assert columns.only(late, ITEMS).to_pylist() == [None, None, None, "c", "a"]


@pytest.mark.parametrize(
    ("text", "number"),
    [("7.2", 7.2), (" 40% ", 40), ("<0.01", 0.01), ("-.5", -0.5), ("+3", 3), ("1e3", 1000)]
    + [(text, None) for text in ("ERROR", "___", "nan", "120/80", "1,5", "", None)],
)
def test_only_whole_numbers_are_read_from_text(text, number):
    assert columns.numbers(pa.array([text], pa.string())).to_pylist() == [number]


def test_melting_skips_empty_cells():
    wide = pa.table({"stay": [1, 2], "hr": [80.0, None], "rr": pa.nulls(2, pa.float64())})
    [long] = columns.melted(wide, {"hr": "x/hr", "rr": "x/rr"})
    assert long.to_pylist() == [{"stay": 1, "value": 80.0, "code": "x/hr"}]


def test_an_empty_column_stays_empty():
    assert len(columns.prefixed("x/", pa.chunked_array([], ITEMS.type))) == 0


def test_either_merges_two_dictionaries():
    other = pa.array(["z", "a", "z", None, "z"])
    chosen = columns.either(pa.array([True, False, None, False, True]), ITEMS, other)
    assert chosen.to_pylist() == ["a", "a", "z", None, "a"]
    assert len(set(chosen.dictionary)) == len(chosen.dictionary)


def test_wording_is_what_a_number_does_not_say():
    results = pa.array(["7.20", "-.5", "___", "<0.01", "Confused", None])
    assert columns.wording(results).to_pylist() == [None, None, None, "<0.01", "Confused", None]
