"""Time and peak memory of conversion, and of each later step, beside the peers.

PULSE_INTEROP_DATA=... python -m benchmarks.pipeline [--only mimic-iv omop] [--copies 470]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pulse_interop as pi
from benchmarks.inputs import input_of
from benchmarks.measure import Measure, measure
from tests.postgres import running_server, server_programs

COPIES = {
    "mimic-iv": (1, 50),
    "omop": (1, 50),
    # pandas needs 21 GiB for 50 copies.
    "postgresql": (1, 20),
    "eicu": (1, 5),
    "hirid": (1, 300),
    "fhir": (1, 10),
    "clif": (1, 50),
    "meds": (1, 50),
    "table": (1, 20),
    "p12": (1, 3),
    "later-steps": (1, 50),
}
PEER = ("meds_etl[cpp]==0.3.11", "polars==1.30")
COMMAND = Path(sys.executable).with_name("pulse-interop")
PROCESSORS = os.cpu_count()
# The step that training and prediction share: each stay's first 24 hours, mapped from a file.
TOKENISE = (
    "import tempfile; folder = tempfile.TemporaryDirectory(); "
    "model.trained.tokenizer.encode([(dataset, dataset.stay_table)], 24, Path(folder.name, 'a'))"
)


@dataclass(frozen=True)
class Benchmark:
    data: Path
    work: Path
    repeats: int
    with_peers: bool

    @property
    def out(self) -> Path:
        return self.work / "out"

    def best(self, command: list[object]) -> Measure:
        runs = []
        for _ in range(self.repeats):
            shutil.rmtree(self.out, ignore_errors=True)
            runs.append(measure(command))
        return min(runs, key=lambda run: run.seconds)

    def python(self, setup: str, call: str) -> Measure:
        """Time a call in a new interpreter, after `setup` has run."""
        timed = f"started = time.perf_counter(); {call}; print(time.perf_counter() - started)"
        run = self.best(
            [sys.executable, "-c", f"import time; from pathlib import Path; {setup}; {timed}"]
        )
        return Measure(float(run.output.split()[-1]), run.gibibytes, "")

    def peer(self, source: str, folder: Path) -> Measure | None:
        if not self.with_peers or source not in ("mimic-iv", "omop"):
            return None
        programs = self.work / "peer" / "bin"
        if not (programs / "meds_etl_omop").exists():
            subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
            subprocess.run([programs / "pip", "install", "--quiet", *PEER], check=True)
        options = ["--backend", "cpp", "--num_proc", PROCESSORS]
        if source == "omop":
            return self.best([programs / "meds_etl_omop", folder, self.out, *options])
        with tempfile.TemporaryDirectory() as versions:
            Path(versions, "2.2").symlink_to(folder)
            return self.best([programs / "meds_etl_mimic", versions, self.out, *options])

    def convert(
        self, name: str, source: str, location: object, peer: Measure | None, **options: str
    ) -> None:
        pairs = [word for key, value in options.items() for word in ("--set", f"{key}={value}")]
        ours = self.best(
            [COMMAND, "convert", "--source", source, location, "--out", self.out, *pairs]
        )
        rows = pi.open_dataset(self.out).manifest.counts["rows_read"]
        call = f"convert({source!r}, {str(location)!r}, {str(self.out)!r}, **{options})"
        in_python = self.python("from pulse_interop import convert", call)
        ratio = f"{peer.seconds / ours.seconds:.1f}×" if peer else ""
        _row(
            name,
            f"{rows:,}",
            ours,
            in_python,
            f"{rows / ours.seconds / 1e6:.2f}",
            peer or "",
            ratio,
        )

    def files(self, source: str, copies: int) -> None:
        folder = input_of(source, copies, self.data, self.work)
        self.convert(f"{source} ×{copies}", source, folder, self.peer(source, folder))

    def postgresql(self, copies: int) -> None:
        with running_server(server_programs()) as server:
            server.load(input_of("omop", copies, self.data, self.work), "cdm")
            server.execute("VACUUM ANALYZE")
            url = server.url.replace("postgresql:", "postgresql+psycopg:")
            peer = self.python(
                "import pandas", f"pandas.read_sql('SELECT * FROM cdm.measurement', {url!r})"
            )
            self.convert(f"omop ×{copies}, PostgreSQL", "omop", server.url, peer, schema="cdm")

    def later_steps(self, copies: int) -> None:
        folder = input_of("mimic-iv", copies, self.data, self.work)
        dataset = pi.convert("mimic-iv", folder, self.work / "dataset", overwrite=True)
        events, path = dataset.manifest.counts["events"], dataset.path
        table = self.out / "table.parquet"
        opened = f"import pulse_interop as pi; dataset = pi.open_dataset({str(path)!r})"
        loaded = f"{opened}; model = pi.load_model('pulse-open', 'cpu')"
        for name, command, setup, call in [
            ("labels", ["labels", path, "--out", table], opened, "pi.labels(dataset)"),
            ("tokenising", None, loaded, TOKENISE),
            (
                "predict",
                ["predict", "pulse-open", path, "--out", table],
                loaded,
                "model.predict(dataset)",
            ),
            (
                "inspect",
                ["inspect", path, "--out", self.out / "report.html"],
                opened,
                "pi.inspect(dataset)",
            ),
            *(
                (
                    f"export to {layout}",
                    ["export", path, "--to", layout, "--out", self.out],
                    opened,
                    f"pi.export(dataset, to={layout!r}, out={str(self.out)!r})",
                )
                for layout in ("meds", "yaib")
            ),
        ]:
            ours = self.best([COMMAND, *command]) if command else None
            in_python = self.python(setup, call)
            rate = events / (ours or in_python).seconds / 1e6
            _row(f"{name} ×{copies}", f"{events:,}", ours or "", in_python, f"{rate:.2f}", "", "")


def _row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=COPIES, default=COPIES)
    parser.add_argument("--copies", nargs="+", type=int, help="instead of the two usual sizes")
    parser.add_argument("--repeats", type=int, default=1, help="report the best of so many runs")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="needs 30 GB")
    parser.add_argument("--no-peers", action="store_true", help="leave out meds_etl")
    arguments = parser.parse_args()
    if "PULSE_INTEROP_DATA" not in os.environ:
        parser.error("set PULSE_INTEROP_DATA to the folder of open datasets")
    benchmark = Benchmark(
        Path(os.environ["PULSE_INTEROP_DATA"]),
        arguments.work.resolve(),
        arguments.repeats,
        not arguments.no_peers,
    )

    print(f"{PROCESSORS} processors. --help: {benchmark.best([COMMAND, '--help']).seconds:.2f} s\n")
    _row("Input", "Rows", "Command", "Python call", "Million rows/s", "Peer", "Ratio")
    _row("---", *["--:"] * 6)
    for name in arguments.only:
        for copies in arguments.copies or COPIES[name]:
            if name == "postgresql":
                benchmark.postgresql(copies)
            elif name == "later-steps":
                benchmark.later_steps(copies)
            else:
                benchmark.files(name, copies)


if __name__ == "__main__":
    main()
