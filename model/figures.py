"""Print the figures on pulse-open's card.

    python model/figures.py --work /tmp/pulse-open [--model FOLDER]

These are its final tests. To choose between models, pass --development, which scores only the eICU
demo's patients outside YAIB's cohort.
"""

import argparse
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from rebuild import FIRST_OF_SET_C, converted

import pulse_interop as pi
from pulse_interop.evaluation.evaluation import AGE_BANDS
from pulse_interop.evaluation.metrics import measure
from pulse_interop.model.inference import predict

VITALS = ["hr", "resp", "o2sat", "sbp", "dbp", "map", "temp"]
METRICS = ["auroc", "average_precision", "calibration_slope", "observed_to_expected"]


def charted_hourly(dataset: pi.Dataset) -> pi.Dataset:
    """Keep only the last reading of each vital sign in each hour, as a nurse might chart it."""

    def thinned(shard: pa.Table) -> pa.Table:
        events = shard.select(["stay_id", "event", "offset"]).to_pandas()
        events["offset"] = np.ceil(events["offset"] * 24 - 1e-6)
        return shard.filter(~(events.duplicated(keep="last") & events["event"].isin(VITALS)).values)

    return replace(dataset, event_shards=[thinned(shard) for shard in dataset.shards()])


def scored(model: pi.Model, dataset: pi.Dataset, stays: pd.DataFrame, hours: int) -> pd.DataFrame:
    stays = stays[stays["died_in_hospital"].notna() & (stays["observed_until"] * 24 >= hours)]
    risks = predict(model.trained, dataset, hours, list(stays["stay_id"])).risks
    return stays.assign(risk=risks["mortality_hospital"].to_numpy())


def report(name: str, stays: pd.DataFrame) -> None:
    truth, risks = stays[["died_in_hospital"]].to_numpy(float), stays[["risk"]].to_numpy()
    scores = measure(truth, risks, stays["patient_id"].factorize()[0])
    cells = [name, f"{scores.stays:,}", scores.outcomes, *map(scores.text, METRICS)]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def report_subgroups(name: str, stays: pd.DataFrame) -> None:
    report(name, stays)
    for sex, group in stays.groupby("sex"):
        report(f"  {sex}", group)
    for band, ages in AGE_BANDS.items():
        report(f"  age {band}", stays[stays["age"].between(*ages, inclusive="left")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--data", type=Path, default=os.environ.get("PULSE_INTEROP_DATA"))
    parser.add_argument("--model", default="pulse-open")
    parser.add_argument("--development", action="store_true")
    options = parser.parse_args()
    model = pi.load_model(options.model)

    eicu = converted("eicu", options.data, options.work)
    stays, hourly = eicu.stays(), charted_hourly(eicu)
    yaib = pd.read_parquet(options.data / "eicu-demo-yaib/mortality24/outc.parquet")
    cohort = stays[stays["stay_id"].isin(yaib["stay_id"].astype(str))]
    if options.development:
        others = stays[~stays["patient_id"].isin(cohort["patient_id"])]
        for name, dataset in (("as recorded", eicu), ("hourly vitals", hourly)):
            report(f"other eICU patients, 12 h, {name}", scored(model, dataset, others, 12))
        return

    p12 = converted("p12", options.data, options.work)
    set_c = p12.stays().query(f"stay_id.astype('int64') >= {FIRST_OF_SET_C}")
    report_subgroups("P12 set C, 48 h", scored(model, p12, set_c, 48))
    for hours in (24, 12):
        report(f"P12 set C, {hours} h", scored(model, p12, set_c, hours))
    report_subgroups("eICU demo, YAIB's cohort, 24 h", scored(model, eicu, cohort, 24))
    report("The same with hourly vitals", scored(model, hourly, cohort, 24))
    everyone = scored(model, eicu, stays, 12)
    report("eICU demo, all stays of 12 h or more, 12 h", everyone)
    report("  that last under 48 h", everyone[everyone["observed_until"] < 2])
    report("  that last 48 h or more", everyone[everyone["observed_until"] >= 2])
    mimic = converted("mimic-iv", options.data, options.work)
    report("MIMIC-IV demo, 24 h", scored(model, mimic, mimic.stays(), 24))


if __name__ == "__main__":
    main()
