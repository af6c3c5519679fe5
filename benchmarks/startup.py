"""Time the whole `predict` command on one FHIR bundle, beside importing torch alone.

python -m benchmarks.startup [--earlier FOLDER]
"""

import argparse
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import orjson

import pulse_interop as pi
from benchmarks.fhir import live_bundle
from benchmarks.measure import measure

RUNS = 3


def median_seconds(release: Path, *arguments: object) -> float:
    """Time Python with these arguments, after one run that fills the file cache."""
    command = ["env", f"PYTHONPATH={release}", sys.executable, "-P", *arguments]
    return statistics.median([measure(command).seconds for _ in range(RUNS + 1)][1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--earlier", type=Path, help="a checkout of an earlier release")
    options, ours = parser.parse_args(), Path(pi.__file__).parents[1]

    print(f"import torch: {median_seconds(ours, '-c', 'import torch'):.2f} s")
    with TemporaryDirectory() as folder:
        (bundle := Path(folder, "bundle.json")).write_bytes(orjson.dumps(live_bundle()))
        predict = ["-m", "pulse_interop", "predict", "pulse-open", "--source", "fhir", bundle]
        for name, release in {"predict": ours, "earlier": options.earlier}.items():
            if release:
                out = ["--out", Path(folder, f"{name}.csv"), "--overwrite"]
                print(f"{name}: {median_seconds(release, *predict, *out):.2f} s")


if __name__ == "__main__":
    main()
