import pytest

from pulse_interop.schemas.events import KINDS
from pulse_interop.schemas.variables import variables


def is_possible(name, value):
    return variables()[name].minimum <= value <= variables()[name].maximum


@pytest.mark.parametrize(
    ("name", "value"), [("temp", 29), ("lact", 20), ("po2", 35), ("crea", 20), ("hr", 0)]
)
def test_the_values_of_the_sickest_patients_are_possible(name, value):
    assert is_possible(name, value)


@pytest.mark.parametrize(("name", "value"), [("ph", 735), ("sbp", 0), ("temp", 99), ("fio2", 1000)])
def test_charting_errors_are_not(name, value):
    assert not is_possible(name, value)


def test_the_dictionary_has_yaibs_variables_but_age_and_sex():
    assert sum(variable.in_yaib for variable in variables().values()) == 52 - 2
    assert all(variable.in_limited_set for variable in variables().values() if variable.in_yaib)


def test_every_measurement_has_a_unit_and_a_finite_range():
    for variable in variables().values():
        assert variable.kind in KINDS
        if not variable.is_treatment:
            assert variable.unit
            assert 0 < variable.maximum - variable.minimum < float("inf")
