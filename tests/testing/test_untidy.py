"""Through every adapter, untidy records give the tidy result, a more cautious one, or a refusal."""

import os
import random
from functools import cache

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import pulse_interop as pi
from pulse_interop.testing.hospital import FOLLOW_UP_DAYS, synthetic_hospital
from pulse_interop.testing.untidy import WAYS, write_untidy

# Set it to try another hospital, and other mixtures of the ways.
SEED = int(os.environ.get("UNTIDY_SEED", "3"))
HOSPITAL = synthetic_hospital(patients=12, seed=SEED)
SOURCES = sorted({source for way in WAYS.values() for source in way.sources})
WITH_FOLLOW_UP = ("clif", "fhir", "meds", "omop")
# Ways that rewrite the same cells, of which a mixture has one.
ALTERNATIVES = [
    {"open stays", "placeholder ends", "impossible ends"},
    {"transfers", "overlapping stays"},
    {"padded labs", "dated labs"},
    {"padded ends", "dated ends"},
    {"times in UTC", "mixed zones"},
]


def mixtures(source):
    """Deal each way that the source allows into a mixture, keeping the lossless ones together."""
    names = [name for name, way in WAYS.items() if source in way.sources]
    random.Random(f"{SEED} {source}").shuffle(names)
    dealt = []
    for name in names:
        fitting = (
            mixture
            for mixture in dealt
            if WAYS[mixture[0]].is_lossless == WAYS[name].is_lossless
            and not any({name, other} <= group for group in ALTERNATIVES for other in mixture)
        )
        if mixture := next(fitting, None):
            mixture.append(name)
        else:
            dealt.append([name])
    return [pytest.param(source, ways, id=f"{source}: {', '.join(ways)}") for ways in dealt]


@pytest.fixture(scope="module")
def convert(tmp_path_factory):
    @cache
    def converted(source, *ways, with_options=True):
        location = write_untidy(source, HOSPITAL, tmp_path_factory.mktemp("site") / source, ways)
        options = {"follow_up_days": FOLLOW_UP_DAYS} if source in WITH_FOLLOW_UP else {}
        options |= {"readmissions": True} if source == "table" else {}
        for name in ways if with_options else ():
            options |= WAYS[name].options
        dataset = pi.convert(source, location, **options)
        return given(dataset), labels(dataset)

    return converted


def given(dataset):
    """The mapped events, without the marks that a treatment was not given."""
    events = pl.concat(map(pl.DataFrame, dataset.shards()))
    stopped = pl.col("kind").is_in(["input", "procedure"]) & pl.col("value").eq_missing(0)
    columns = ["stay_id", "event", "offset", "known_offset", "end_offset", "value"]
    return events.filter(pl.col("event") != pl.col("code"), ~stopped).select(columns).sort(columns)


def labels(dataset):
    wide = pl.from_pandas(pi.labels(dataset, cohort="all").astype(object).map(as_text))
    return wide.unpivot(index="stay_id", variable_name="task").drop_nulls().sort("stay_id", "task")


def as_text(label):
    text = str(label)
    return None if text in ("<NA>", "None", "nan") else text


def in_order(events, time):
    """Number each variable's events in a stay by a time, since some may be missing or moved."""
    rank = pl.col(time).rank("ordinal").over("stay_id", "event")
    return events.select("stay_id", "event", rank=rank, time=time)


@pytest.mark.parametrize(("source", "ways"), [one for name in SOURCES for one in mixtures(name)])
def test_untidy_records_never_give_another_label_or_an_earlier_time(convert, source, ways):
    (tidy_events, tidy_labels), (events, found) = convert(source), convert(source, *ways)
    if WAYS[ways[0]].is_lossless:
        assert_frame_equal(events, tidy_events)
        assert_frame_equal(found, tidy_labels)
        return

    both = found.join(tidy_labels, ["stay_id", "task"], suffix="_tidy")
    assert both.filter(pl.col("value") != pl.col("value_tidy")).rows() == []
    assert len(both) > len(tidy_labels) / 4
    # A lab with a date alone has lost its time of release, but is never known before its draw.
    earliest = "offset" if any(way.endswith("labs") for way in ways) else "known_offset"
    paired = in_order(events, "known_offset").join(
        in_order(tidy_events, earliest), ["stay_id", "event", "rank"], how="left", suffix="_tidy"
    )
    assert paired.remove(pl.col("time") >= pl.col("time_tidy")).rows() == []
    assert len(events) > len(tidy_events) / 4


@pytest.mark.parametrize("source", WAYS["mixed zones"].sources)
def test_mixed_zones_are_refused_until_the_zone_is_named(convert, source):
    with pytest.raises(pi.InputError, match="--set timezone="):
        convert(source, "mixed zones", with_options=False)
