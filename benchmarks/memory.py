"""Peak memory of `finetune`, as it trains for longer and as a site has more codes.

    python -m benchmarks.memory [--preset tiny]

The eICU demo is found through PULSE_INTEROP_DATA.
"""

import argparse
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import pulse_interop as pi
from benchmarks.measure import Measure, measure

STAYS, EVENTS_IN_A_STAY, VITAL_SIGNS_IN_A_STAY = 4000, 650, 150


def invented_site(codes: int) -> dict[str, pd.DataFrame]:
    """Return tables of random values: some vital signs, and the rest under so many local codes."""
    random, count = np.random.default_rng(0), STAYS * EVENTS_IN_A_STAY
    died = random.random(STAYS) < 0.2
    stays = pd.DataFrame({"stay_id": range(STAYS), "age": 60, "los": 3, "died_in_hospital": died})
    is_vital = random.random(count) < VITAL_SIGNS_IN_A_STAY / EVENTS_IN_A_STAY
    names = np.array(["hr", "map", "sbp", *(f"local {code}" for code in range(codes))], object)
    code = np.where(
        is_vital, random.integers(3, size=count), 3 + random.integers(codes, size=count)
    )
    events = {
        "stay_id": np.arange(count) // EVENTS_IN_A_STAY,
        "offset": 3 * random.random(count),
        "code": names[code],
        "value": random.normal(90, 10, count).round(),
    }
    return {"stays": stays, "events": pd.DataFrame(events)}


def finetune(dataset: Path, *flags: object) -> Measure:
    out = ["--out", dataset.with_name("model"), "--overwrite"]
    return measure([sys.executable, "-m", "pulse_interop", "finetune", dataset, *out, *flags])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=os.environ.get("PULSE_INTEROP_DATA"))
    parser.add_argument("--preset", default="default")
    options = parser.parse_args()

    with TemporaryDirectory() as folder:
        dataset, preset = Path(folder, "dataset"), ["--preset", options.preset]
        pi.convert("eicu", options.data / "eicu-demo", dataset)
        for epochs in (2, 8):
            run = finetune(dataset, *preset, "--tasks", "all", "--epochs", epochs)
            print(f"The eICU demo, {epochs} epochs: {run}", flush=True)
        for codes in (50, 50_000):
            pi.convert("table", invented_site(codes), dataset, overwrite=True)
            print(f"{codes:,} codes: {finetune(dataset, *preset, '--epochs', 2)}", flush=True)


if __name__ == "__main__":
    main()
