import random
import re
import time

import pytest

from pulse_interop.harmonize.units import conversion, unit_token
from pulse_interop.harmonize.units.tokens import MAX_LENGTH, rows
from pulse_interop.schemas.variables import variables

SPELLINGS = {
    "10*3/uL": ["K/uL", "k/mm3", "10^3/uL", "x10E3/mcL", "10³/µL", "10*9/L", "G/L", "cells/nL"],
    "10*6/uL": ["m/uL", "M/CMM", "x(10)6/uL", "10*12/l", "mill/cumm"],
    "[U]": ["units", "UNIT", "U", "unit(s)"],
    "mg/d": ["mg/24hr", "MG/24H", "mg/(24.h)", "mg per day"],
    "Cel": ["C", "°C", "℃", "ºC", "deg C", "&#176;C", "degree Celsius"],
    "[degF]": ["F", "°F", "deg F", "Fahrenheit"],
    "[pH]": ["pH", "pH units"],
    "mg/dL": ["mg/dl", "MG/DL", " mg / dL ", "mg%", "mg/100mL", "milligram per deciliter"],
    "g/L": ["g/L", "g/l", "gm/L"],
    "mmol/L": ["mM", "MMOL/L", "mmole/l", "mmol.L-1"],
    "umol/L": ["µmol/L", "\N{GREEK SMALL LETTER MU}mol/l", "µmol/L".upper(), "micromol/L"],
    "mm": ["mm"],
    "[in_i]": ["inch", "[in_us]"],
    "[lb_av]": ["lb", "lbs"],
    "ng/L": ["ng/l"],
    "ug": ["µg", "mcg"],
    "mm[Hg]": ["mmHg", "MM HG", "mm/Hg", "mmHg.", "torr"],
    "ug/kg/min": ["mcg/kg/min", "mcg/min/kg", "ug/(kg.min)", "µg·kg⁻¹·min⁻¹"],
    "/min": ["bpm", "insp/min", "{beats}/min", "breaths/minute", "1/min", "min-1", "per minute"],
    "dyn.s/cm5/m2": ["dynes*sec/cm5/m2", "dynes.sec.cm-5/m2"],
    "{half_tab}": ["HALF TAB", "half  tab "],
    None: [None, "", " ", "None", "N/A"],
}


@pytest.mark.parametrize(("token", "spellings"), SPELLINGS.items())
def test_every_spelling_of_a_unit_gives_its_one_token(token, spellings):
    assert {spelling: unit_token(spelling) for spelling in spellings} == dict.fromkeys(
        spellings, token
    )


@pytest.mark.parametrize("written", ["MM", "MU/min", "MIU", "2.5 mg", "0.5", "x10-3/uL", "mg/"])
def test_an_ambiguous_or_broken_unit_converts_to_nothing(written):
    assert "{" in unit_token(written)
    assert not any(conversion(variable, written) for variable in variables().values())


def test_no_spelling_is_listed_under_two_units():
    for table, column in (("atoms.csv", "atom"), ("spellings.csv", "unit")):
        meant = {}
        for row in rows(table):
            for spelling in filter(None, row["spellings"].split("|")):
                assert meant.setdefault(spelling, row[column]) == row[column]


def test_canonical_units_are_their_own_tokens():
    assert all(unit_token(variable.unit) == variable.unit for variable in variables().values())


def test_text_past_the_limit_is_not_parsed():
    started = time.process_time()
    token = unit_token("mg" + "/dL.dL" * 1_000_000)
    assert time.process_time() - started < 0.5
    assert token.startswith("{mg/dl")
    assert len(token) <= MAX_LENGTH


def test_any_text_gives_a_stable_printable_token_and_a_usable_factor():
    rng = random.Random(0)
    pieces = [row["atom"] for row in rows("atoms.csv")]
    pieces += [
        *"/////...*^(){}[]-+ %0129",
        "10*",
        "10*-99",
        "{urea}",
        " per ",
        "µ",
        "³",
        "٣",
        "&#0;",
    ]
    pieces += ["\0", "\n", "\ud800", "\N{ARABIC LIGATURE SALLALLAHOU ALAYHE WASALLAM}", "<script>"]
    for _ in range(6000):
        written = "".join(rng.choices(pieces, k=rng.randint(1, 7)))
        token = unit_token(written)
        if token is not None:
            assert re.fullmatch(r"[!-~]+", token), written
            assert unit_token(token) == token, written
        found = conversion(rng.choice(list(variables().values())), written)
        assert found is None or 0 < found.factor < float("inf"), written
