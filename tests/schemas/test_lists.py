import numpy as np
import pandas as pd
import pytest

from pulse_interop.adapters.registry import adapter_type, parse_options
from pulse_interop.api.questions import task_list
from pulse_interop.tasks.splits import as_split


@pytest.mark.parametrize("ids", [[12, 7], "12, 7,", np.array([12, 7]), pd.Series([12, 7])])
def test_ids_may_be_a_list_of_numbers(ids):
    assert parse_options(adapter_type("fhir"), {"patients": ids}).patients == ("12", "7")


def test_a_name_in_quotes_may_hold_a_comma():
    typed, names = '"ICU, north", CCU', ("ICU, north", "CCU")
    options = parse_options(adapter_type("omop"), {"icu_care_sites": typed})
    assert options.icu_care_sites == as_split(f"site={typed}").test_sites == names
    assert task_list(typed) == task_list(names) == list(names)
