import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulse_interop.schemas.encoded import is_valid, taken_cells

FORMS = {
    "integers": lambda cells: cells,
    "fractions": lambda cells: cells.cast(pa.float32()),
    "times": lambda cells: cells.cast(pa.timestamp("us")),
    "flags": lambda cells: cells.cast(pa.bool_()),
    "text": lambda cells: cells.cast(pa.string()),
    "encoded text": lambda cells: cells.cast(pa.string()).dictionary_encode(),
}


@pytest.mark.parametrize("form", FORMS)
@given(st.lists(st.none() | st.integers(0, 9), max_size=30), st.integers(0, 10))
def test_a_slice_is_read_as_arrow_reads_it(form, numbers, start):
    cells = FORMS[form](pa.array(numbers, pa.int64()))[start:]
    rows = np.arange(len(cells))[::-2]
    assert is_valid(cells).tolist() == [number is not None for number in numbers[start:]]
    assert taken_cells(cells, rows).to_pylist() == cells.take(rows).to_pylist()
    assert taken_cells(cells, rows).type == cells.type
