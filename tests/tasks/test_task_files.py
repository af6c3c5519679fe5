import pytest

from pulse_interop import InputError
from pulse_interop.tasks.task_files import MAX_BYTES, choose
from tests.tasks.worked import SECOND, event, labels_of, stay


def test_the_papers_18_tasks_are_built_in():
    kinds = [task.target(name).kind for name, task in choose(["all"]).tasks.items()]
    assert kinds == ["binary"] * 11 + ["multiclass"] * 6 + ["multilabel"]


def test_the_stricter_shock_needs_lactate_even_with_a_vasopressor(task_file):
    strict = task_file("""
        [tasks.strict_shock_8h]
        window = 8
        when.all = [
            { variable = "lact", at_least = 2 },
            { any = [{ variable = "map", at_most = 65 }, { variable = "vasopressor" }] },
        ]
    """)
    pressor, lactate = event("norepi_rate", 40, 0.1), event("lact", 40, 3)
    stays = [stay(pressor), stay(pressor, lactate), stay(lactate, event("map", 41, 60))]
    assert labels_of(strict, *stays) == [0, 1, 1]


def test_a_task_may_have_its_own_gap_and_group_of_unmapped_items(task_file):
    dialysis = task_file("""\ufeff
        groups.dialysis = ["local/crrt", "local/ihd"]
        [tasks.dialysis_6h]
        gap = 0
        window = 6
        when.variable = "dialysis"
    """)
    stays = [stay(event("local/crrt", 30)), stay(event("local/ihd", 30 + SECOND))]
    assert labels_of(dialysis, *stays) == [1, 0]


def test_outcome_tasks_take_other_limits(task_file):
    two_weeks = task_file('[tasks.los_14d]\ntype = "long_stay"\ndays = 14')
    assert labels_of(two_weeks, stay(los=336), stay(los=337)) == [0, 1]


def test_files_and_built_in_names_mix(task_file):
    own = task_file('[tasks.fever]\nwindow = 12\nwhen = { variable = "temp", above = 38.3 }')
    assert list(choose(["los_3d", own]).tasks) == ["los_3d", "fever"]
    assert len(choose(["all", own]).tasks) == 19


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("window = 8\nwindw = 8\nwhen.variable = 'hr'", r"tasks\.own\.windw: unknown key"),
        ("window = 8\nwhen = { variable = 'hr', over = 1 }", r"own\.when\.over: unknown key"),
        ("window = 8\nwhen.variable = 'lactate'", "variable 'lactate'. Did you mean .lact."),
        ("window = 8\nwhen.variable = 'hr'\nmeasured = ['pulse']", "variable 'pulse'"),
        ("window = 0\nwhen.variable = 'hr'", r"own\.window: .*greater than 0"),
        ("window = nan\nwhen.variable = 'hr'", r"own\.window"),
        ("window = 1e300\nwhen.variable = 'hr'", r"own\.window"),
        ("when.variable = 'hr'", r"own\.window: missing"),
        ("window = 8\ngap = -1\nwhen.variable = 'hr'", r"own\.gap"),
        ("window = 8", "either `when` or `grades`"),
        ("window = 8\nwhen.above = 3", "give a variable"),
        ("window = 8\nwhen = { variable = 'hr', above = 9, below = 3 }", "between 9 and 3"),
        ("window = 8\nwhen = { variable = 'mech_vent', above = 0 }", "mech_vent has no value"),
        ("window = 8\nwhen = { variable = 'crea', rise_in = 48 }", "a change needs"),
        ("window = 8\nwhen = { variable = 'hr', mean_of = 2 }", "only for urine"),
        ("window = 8\nwhen = { any = [{ variable = 'hr' }], above = 2 }", "only `any`"),
        ("window = 8\nwhen = { variable = 'hr', duration = { minutes = 9, of = 8 } }", "not fit"),
        ("type = 'onset'\nwindow = 8\ngap = 1\nwhen.variable = 'hr'", r"own\.gap: unknown key"),
        ("type = 'guess'", "'guess'"),
        ("window = 8,5", "not valid TOML.*line 2"),
    ],
)
def test_a_wrong_task_is_refused_and_named(task_file, body, message):
    with pytest.raises(InputError, match=message):
        choose([task_file(f"[tasks.own]\n{body}")])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tasks.los_3d]\ntype = 'long_stay'\ndays = 4", "los_3d is taken"),
        ("[tasks.aki_24h]\ntype = 'phenotype'", "aki_24h is taken"),
        ("groups.sofa = ['hr']\n[tasks.own]\ntype = 'phenotype'", "sofa is taken"),
        (
            "scores.a = { window = 1, parts.b = [{variable = 'a'}] }\ntasks.c.type = 'phenotype'",
            "scores.a: unknown variable 'a'",
        ),
        ("[tasks.'a/b']\ntype = 'phenotype'", "small letters, digits and _"),
        ("[own]\nwindow = 8", r"a task is \[tasks.NAME\]"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("#" * (MAX_BYTES + 1), "1,000,000 bytes"),
    ],
    ids=[
        "taken name",
        "taken hourly",
        "taken score",
        "score in itself",
        "odd name",
        "no tasks",
        "deep",
        "large",
    ],
)
def test_a_wrong_file_is_refused(task_file, text, message):
    with pytest.raises(InputError, match=message):
        choose([task_file(text)])


def test_a_misspelt_task_gets_a_suggestion():
    with pytest.raises(InputError, match='Did you mean "mortality_icu"'):
        choose(["mortality-icu"])


@pytest.mark.parametrize(
    ("forecast", "message"),
    [
        ("lactate>2 in 24h", 'no vital sign or lab.*Did you mean "lact"'),
        ("norepi_rate>0.1 in 8h", "no vital sign or lab"),
        ("crea>177 in 24h", "in mg/dL, from 0 to 60"),
        ("map<65 in 0h", "whole hours"),
        ("map<65 in 1.5h", "whole hours"),
        ("map<=65 in 8h", "is no forecast"),
        ("map<65 mmHg in 8h", "a limit with no unit"),
    ],
)
def test_a_wrong_forecast_is_refused(forecast, message):
    with pytest.raises(InputError, match=message):
        choose([forecast])
