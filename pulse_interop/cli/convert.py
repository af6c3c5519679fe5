"""The `convert` and `sources` commands."""

import gc
from typing import TYPE_CHECKING, Annotated

import typer

from pulse_interop.cli.memory import reuse_freed_memory
from pulse_interop.cli.options import Mapping, Overwrite, Set, adapter_options

if TYPE_CHECKING:
    from pulse_interop.schemas.dataset import Dataset


def convert(
    data: Annotated[str, typer.Argument(metavar="INPUT", help="A folder, file, archive or URL.")],
    source: Annotated[str, typer.Option(metavar="NAME", help="The adapter; see `sources`.")],
    out: Annotated[str, typer.Option(metavar="DATASET", help="The folder to write.")],
    mapping: Mapping = None,
    options: Set = None,
    workers: Annotated[int | None, typer.Option(help="Default: the processors that fit.")] = None,
    memory: Annotated[str, typer.Option(metavar="SIZE", help="The most to use.")] = "2GB",
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Turn a source's data into a dataset. Run it again to resume."""
    from pulse_interop.api.convert import convert

    reuse_freed_memory()
    # The collector need not go through the imported modules again and again.
    gc.freeze()
    dataset = convert(
        source,
        data,
        out,
        mapping=mapping,
        overwrite=overwrite,
        workers=workers,
        memory=memory,
        scheduler=scheduler,
        **adapter_options(options),
    )
    _print_summary(dataset, out)


def sources() -> None:
    """List the adapters and their options."""
    from pulse_interop.adapters.registry import sources
    from pulse_interop.cli.printing import console, print_table

    found = sources()
    for name, adapter in found.adapters.items():
        console.print(name, style="bold", end="")
        console.print(f": {(adapter.__doc__ or '').strip().partition(chr(10))[0]}")
        fields = adapter.options_type.by_key().items()
        print_table(
            ["--set", "Default", "Meaning"],
            [
                (
                    key,
                    "required" if field.is_required() else _as_typed(field.default),
                    field.description,
                )
                for key, field in fields
            ],
        )
        console.print()
    for problem in found.problems:
        console.print(f"Warning: {problem}", style="yellow")


def _as_typed(default: object) -> str:
    if isinstance(default, tuple | list):
        return ", ".join(map(str, default))
    return "" if default is None else str(default)


def _print_summary(dataset: "Dataset", out: str) -> None:
    from collections import Counter, defaultdict

    from pulse_interop.cli.printing import console, print_table
    from pulse_interop.inspection.suppression import MIN_CELL_SIZE
    from pulse_interop.schemas.dataset import PATIENT_COUNTS

    counts = dataset.manifest.counts
    share = counts["mapped_events"] / max(counts["events"], 1)
    console.print(
        f"Wrote {out}: {counts['stays']:,} stays of {counts['patients']:,} "
        f"{'synthetic ' if dataset.manifest.synthetic else ''}patients, "
        f"{counts['events']:,} events, {share:.1%} of them mapped to a variable.\n"
        f"Read {counts['rows_read']:,} rows and dropped {counts['rows_dropped']:,}."
    )
    findings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for entry in dataset.audit_table.to_pylist():
        if finding := entry["reason"] or entry["note"]:
            fate = "dropped" if entry["reason"] else "kept"
            # A code that few patients have can be free text.
            patients = max(entry[column] or 0 for column in PATIENT_COUNTS.values())
            name = entry["variable"] or (entry["code"] if patients >= MIN_CELL_SIZE else "")
            findings[f"{entry['table']} {fate}: {finding}"][name] += entry["rows"]
    rows = [
        (names.total(), finding, ", ".join([name for name, _ in names.most_common() if name][:3]))
        for finding, names in findings.items()
    ]
    if rows:
        print_table(["Rows", "What happened", "Mostly"], sorted(rows, reverse=True))
    if not counts["mapped_events"]:
        console.print("Warning: no event has a known variable.", style="yellow")
    console.print(f"For a report and a draft mapping: pulse-interop inspect {out}")
