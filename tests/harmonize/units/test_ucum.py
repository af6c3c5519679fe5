"""The accepted units against UCUM's own definitions and conversion cases."""

import re
from fractions import Fraction
from xml.etree import ElementTree

import pytest

from pulse_interop.harmonize.units import unit_token
from pulse_interop.harmonize.units.quantities import quantity
from pulse_interop.harmonize.units.tokens import rows

BASES = {"m": "[length]", "g": "[mass]", "s": "[time]", "K": "[temperature]"}
# UCUM counts these as plain numbers. Here they are kept apart, so that they never cancel.
COUNTED = {"mol": "[substance]", "eq": "[charge]"}


@pytest.fixture(scope="module")
def essence(open_data):
    root = ElementTree.parse(open_data / "ucum" / "ucum-essence.xml").getroot()
    prefixes = {
        prefix.get("Code"): Fraction(prefix.find("{*}value").get("value"))
        for prefix in root.iterfind("{*}prefix")
    }
    units = [*root.iterfind("{*}base-unit"), *root.iterfind("{*}unit")]
    return prefixes, {unit.get("Code"): unit for unit in units}


def split_prefix(symbol, essence):
    prefixes, units = essence
    if symbol in units:
        return 1, symbol
    return next(
        (size, symbol.removeprefix(prefix))
        for prefix, size in prefixes.items()
        if symbol.startswith(prefix) and symbol.removeprefix(prefix) in units
    )


def reduced(expression, essence):
    """Work out a unit's size and dimensions from UCUM's table alone."""
    size, dimensions = Fraction(1), {}
    for operator, symbol, power in re.findall(r"([./]?)([^./]+?)(-?\d*)(?=[./]|$)", expression):
        sign = -1 if operator == "/" else 1
        if (symbol + power).isdigit():
            size *= Fraction(symbol + power) ** sign
            continue
        scale, atom = split_prefix(symbol, essence)
        inner = {(BASES | COUNTED).get(atom): 1}
        if None in inner:
            value = essence[1][atom].find("{*}value")
            factor, inner = reduced(value.get("Unit"), essence)
            scale *= factor * Fraction(value.get("value"))
        exponent = sign * int(power or 1)
        size *= Fraction(scale) ** exponent
        for name, count in inner.items():
            dimensions[name] = dimensions.get(name, 0) + count * exponent
    return size, {name: count for name, count in dimensions.items() if count}


def test_every_atom_is_ucum_and_has_ucums_size(essence):
    compared = 0
    for row in rows("atoms.csv"):
        if row["atom"].startswith(("1", "{")):
            continue
        # [U] is OMOP's spelling of U, and international units of an enzyme are the same.
        atom = row["atom"].replace("[U]", "U")
        assert split_prefix(atom, essence)
        if row["pint"] and atom not in {"Cel", "[degF]"}:
            size, dimensions = reduced(atom.replace("[IU]", "U"), essence)
            ours = quantity(row["atom"]).to_root_units()
            assert (ours.magnitude, dict(ours.dimensionality)) == (size, dimensions), atom
            compared += 1
    assert compared >= 50


def test_ucums_conversion_cases_pass_for_every_accepted_unit(open_data):
    cases = ElementTree.parse(open_data / "ucum" / "UcumFunctionalTests.xml").find("conversion")
    passed = 0
    for case in cases.iterfind("case"):
        tokens = [unit_token(case.get(side)) for side in ("srcUnit", "dstUnit")]
        if any("{" in token or quantity(token) is None for token in tokens):
            continue
        source, target = map(quantity, tokens)
        result = float(case.get("value")) * float((source / target).m_as("dimensionless"))
        # Each outcome is rounded to the digits that it shows.
        digits = len(case.get("outcome").split("e")[0].replace(".", "").lstrip("0"))
        assert float(f"{result:.{digits}g}") == float(case.get("outcome")), case.attrib
        passed += 1
    assert passed == 23
