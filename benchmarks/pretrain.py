"""Events a second of the whole `pretrain` command with the paper preset.

python benchmarks/pretrain.py DATASET... [--epochs 30]
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--out", type=Path, help="keep the model here")
    options, flags = parser.parse_known_args()

    with TemporaryDirectory() as scratch:
        out = options.out or Path(scratch, "model")
        command = [sys.executable, "-m", "pulse_interop", "pretrain"]
        started = time.monotonic()
        arguments = [*options.datasets, "--preset", "paper", "--out", out, *flags]
        subprocess.run([*command, *arguments], check=True)
        whole = time.monotonic() - started
        log = json.loads((out / "training.json").read_text())["log"]

    # The first epoch compiles the layers.
    spans = {
        "the whole command": (log, whole),
        "epochs after the first": (log[1:], sum(epoch["seconds"] for epoch in log[1:])),
    }
    for name, (epochs, seconds) in spans.items():
        if events := sum(epoch["events"] for epoch in epochs):
            print(f"{name}: {events:,} events in {seconds:.1f} s, {events / seconds:,.0f} a second")
    outside = whole - sum(epoch["seconds"] for epoch in log)
    print(f"the first epoch: {log[0]['seconds']:.1f} s")
    print(f"starting, encoding, validating and saving: {outside:.1f} s")


if __name__ == "__main__":
    main()
