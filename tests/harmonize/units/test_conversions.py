import pytest

from pulse_interop.harmonize.units import conversion
from pulse_interop.schemas.variables import variables


@pytest.mark.parametrize(
    ("name", "value", "written", "expected"),
    [
        ("wbc", 7.5, "K/uL", 7.5),
        ("wbc", 7.5, "G/L", 7.5),
        ("wbc", 7.5, "g/l", 7.5),
        ("plt", 250_000, "/mm3", 250),
        ("hgb", 120, "G/L", 12),
        ("hgb", 12, "G/DL", 12),
        ("hgb", 8, "mmol/L", 12.89),
        ("fgn", 3, "g/L", 300),
        ("mchc", 33, "%", 33),
        ("mch", 1.8, "fmol", 29.0),
        ("temp", 98.6, "F", 37),
        ("temp", 104, "deg F", 40),
        ("temp", 310.15, "K", 37),
        ("temp", 29, "C", 29),
        ("ph", 7.4, "units", 7.4),
        ("ph", 7.4, "pH", 7.4),
        ("inr_pt", 1.2, "Ratio", 1.2),
        ("tgcs", 15, "points", 15),
        ("ca", 5, "mEq/L", 10.02),
        ("cai", 2.4, "mEq/L", 1.2),
        ("cai", 4.8, "mg/dL", 1.198),
        ("mg", 2, "mEq/L", 2.431),
        ("mg", 1, "mmol/L", 2.431),
        ("k", 4, "mmol/L", 4),
        ("glu", 5.5, "mmol/L", 99.09),
        ("glu", 5.5, "mM", 99.09),
        ("crea", 88.4, "µmol/L", 1),
        ("lact", 18, "mg/dL", 1.998),
        ("bun", 10, "mmol/L", 28.01),
        ("bun", 60, "mg{urea}/dL", 27.99),
        ("bun", 0.6, "g{urea}/l", 27.99),
        ("alt", 1, "ukat/L", 60),
        ("alt", 40, "Units/L", 40),
        ("tnt", 14, "ng/L", 0.014),
        ("po2", 10, "kPa", 75.01),
        ("fio2", 0.4, "fraction", 40),
        ("hct", 0.42, "L/L", 42),
        ("neut", 0.7, "1", 70),
        ("neut", 70, "%{WBCs}", 70),
        ("weight", 220, "lbs", 99.79),
        ("height", 70, "Inch", 177.8),
        ("urine", 1.2, "L", 1200),
        ("norepi_rate", 0.006, "mg/kg/hr", 0.1),
        ("adh_rate", 2.4, "units/hour", 0.04),
        ("adh_rate", 40, "milliunits/min", 0.04),
        ("hr", 80, None, 80),
    ],
)
def test_a_value_reaches_the_canonical_unit(name, value, written, expected):
    found = conversion(variables()[name], written)
    assert not found.per_weight
    assert value * found.factor + found.shift == pytest.approx(expected, rel=5e-4)


@pytest.mark.parametrize(("written", "value"), [("mcg/min", 8), ("mg/hr", 0.48)])
def test_a_rate_that_is_not_per_kilogram_asks_for_the_weight(written, value):
    found = conversion(variables()["norepi_rate"], written)
    assert found.per_weight
    assert value * found.factor / 50 == pytest.approx(0.16)


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("glu", "mm"),
        ("glu", None),
        ("temp", None),
        ("temp", "degrees"),
        ("temp", "C/min"),
        ("weight", "N/A"),
        ("hr", "C"),
        ("fio2", "torr"),
        ("fio2", "L/min"),
        ("neut", "K/uL"),
        ("neut", "Thousand"),
        ("hgb", "K/uL"),
        ("hgb", "%"),
        ("ckmb", "U/L"),
        ("phos", "mEq/L"),
        ("phos", "mg{PO4}/dL"),
        ("crea", "mg{urea}/dL"),
        ("crp", "nmol/L"),
        ("tgcs", "{puff}"),
        ("norepi_rate", "mL/hr"),
        ("norepi_rate", "mcg"),
        ("norepi_rate", "/min"),
        ("adh_rate", "units/kg/hr"),
        ("urine", "mL/kg"),
        ("mech_vent", "min"),
    ],
)
def test_what_is_not_certain_is_not_converted(name, written):
    assert conversion(variables()[name], written) is None
