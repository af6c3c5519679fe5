"""How much longer `pulse-interop demo` takes on a machine that other programs are using.

    python -m benchmarks.busy [--busy 1 2]

Each of the other programs keeps one core busy. Start it on a machine that is otherwise idle.
"""

import argparse
import subprocess
import sys
from contextlib import ExitStack
from tempfile import TemporaryDirectory

from benchmarks.measure import measure

# What OpenMP does when nothing is set.
USUAL_SPINNING = "GOMP_SPINCOUNT=300000"


def demo_seconds(busy: int, *settings: str) -> float:
    with ExitStack() as stack:
        for _ in range(busy):
            other = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(other.kill)
        out = f"{stack.enter_context(TemporaryDirectory())}/demo"
        unset = ["-u", "OMP_NUM_THREADS", "-u", "OMP_WAIT_POLICY", "-u", "GOMP_SPINCOUNT"]
        demo = [sys.executable, "-m", "pulse_interop", "demo", "--out", out]
        return measure(["env", *unset, *settings, *demo]).seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--busy", type=int, nargs="+", default=[1, 2], help="how many cores")
    options = parser.parse_args()

    print(f"Idle, with OpenMP's usual spinning: {demo_seconds(0, USUAL_SPINNING):.1f} s")
    print(f"Idle: {(idle := demo_seconds(0)):.1f} s", flush=True)
    for busy in options.busy:
        seconds = demo_seconds(busy)
        print(f"Busy cores, {busy}: {seconds:.1f} s, {seconds / idle:.1f} times", flush=True)


if __name__ == "__main__":
    main()
