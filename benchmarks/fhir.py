"""Time FHIR conversion beside fhir.resources, and one prediction beside Longformer.

    python -m benchmarks.fhir [--copies 4] [--model pulse-open]

The input is the MIMIC-IV FHIR demo in $PULSE_INTEROP_DATA, copied under new ids.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import orjson
import polars as pl
from isal import igzip

import pulse_interop as pi
from pulse_interop.adapters.fhir.layouts import LAYOUTS
from pulse_interop.testing.hospital import synthetic_hospital
from pulse_interop.testing.writers.fhir import bundle

DEMO = "mimic-iv-fhir-demo/ndjson"
OBSERVATIONS = 600
# fhir.resources parses one line in this many, from every file.
SAMPLED = 40


def write_copies(demo: Path, out: Path, copies: int) -> int:
    """Write the demo `copies` times over as gzipped NDJSON, and return the number of resources.

    Types that the adapter skips are left out, so that every resource counted is converted.
    """
    out.mkdir(parents=True)
    resources = 0
    for file in sorted(demo.glob("*.ndjson.gz")):
        text = igzip.decompress(file.read_bytes())
        kind = orjson.loads(text[: text.index(b"\n")])["resourceType"]
        if kind not in LAYOUTS:
            continue
        shared = kind in ("Location", "Medication")
        for mark in () if shared else (b'{"id": "', b'"Patient/', b'"Encounter/'):
            text = text.replace(mark, mark + b"\0")
        with igzip.open(out / file.name, "wb", compresslevel=1) as written:
            for copy in range(1 if shared else copies):
                written.write(text.replace(b"\0", b"%d-" % copy))
        resources += text.count(b"\n") * (1 if shared else copies)
    return resources


def parsing_rate(demo: Path) -> float:
    """Return the resources a second that fhir.resources makes objects of."""
    from fhir.resources.R4B import get_fhir_model_class

    lines = []
    for file in sorted(demo.glob("*.ndjson.gz")):
        sample = igzip.decompress(file.read_bytes()).splitlines()[::SAMPLED]
        if (kind := orjson.loads(sample[0])["resourceType"]) in LAYOUTS:
            lines += [(get_fhir_model_class(kind), line) for line in sample]

    def parse() -> None:
        for model, line in lines:
            model.model_validate_json(line)

    return len(lines) / median_seconds(parse, 3)


def live_bundle() -> dict[str, Any]:
    """Return a synthetic patient who is still in the ICU, with OBSERVATIONS observations."""
    hospital = synthetic_hospital(50)
    events = hospital.events.filter(pl.col("kind").is_in(["chart", "lab", "output"]))
    stay_id = events["stay_id"].mode().min()
    events = events.filter(stay_id=stay_id).sort("known_time", "variable")[:OBSERVATIONS]
    # Charted faster, so that all of them fall within the hours that a model reads.
    admitted = hospital.stays.filter(stay_id=stay_id)["admitted_at"][0]
    pace = min(timedelta(hours=47) / (events["known_time"].max() - admitted), 1)
    events = events.with_columns((pl.col("time", "known_time") - admitted) * pace + admitted)
    unknown = dict.fromkeys(("discharged_at", "hospital_discharged_at", "died_at"))
    stay = hospital.stays.filter(stay_id=stay_id).with_columns(**unknown)
    return bundle(replace(hospital, stays=stay, events=events, diagnoses=hospital.diagnoses[:0]))


def longformer_seconds() -> float:
    """Time one forward pass at the paper's size, over as many tokens as the bundle has events."""
    import torch

    from benchmarks.encoder import PAPER, Longformer

    model, tokens = Longformer(PAPER).eval(), OBSERVATIONS + PAPER.global_tokens
    hidden_TD = torch.randn(tokens, PAPER.width)
    with torch.inference_mode():
        return median_seconds(lambda: model(hidden_TD, [tokens]), 7)


def median_seconds(work: Callable[[], object], runs: int) -> float:
    """Time `work` after one run to warm up."""
    times = []
    for _ in range(runs + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=4)
    parser.add_argument("--model", default="pulse-open")
    arguments = parser.parse_args()
    demo = Path(os.environ["PULSE_INTEROP_DATA"], DEMO)

    with TemporaryDirectory() as scratch:
        ndjson, out = Path(scratch, "ndjson"), Path(scratch, "dataset")
        resources = write_copies(demo, ndjson, arguments.copies)
        rate = resources / median_seconds(
            lambda: pi.convert("fhir", ndjson, out, overwrite=True), 3
        )
    peer = parsing_rate(demo)
    print(f"convert, {resources:,} resources: {rate:,.0f} a second")
    print(f"fhir.resources, parsing only: {peer:,.0f} a second")
    print(f"  ratio: {rate / peer:.0f}")

    model, patient = pi.load_model(arguments.model, "cpu"), live_bundle()
    assert model.predict(patient, source="fhir")["reason"].isna().all()
    ours = median_seconds(lambda: model.predict(patient, source="fhir"), 30)
    theirs = longformer_seconds()
    print(f"predict, {OBSERVATIONS} observations, {arguments.model}: {ours * 1000:.0f} ms")
    print(f"Longformer, one forward pass: {theirs * 1000:.0f} ms")
    print(f"  ratio: {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
