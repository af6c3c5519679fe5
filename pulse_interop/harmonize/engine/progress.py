"""How far a conversion is, shown on a terminal."""

from concurrent.futures import CancelledError
from typing import Self

from rich import progress
from rich.console import Console


class Progress:
    """One line for the present stage."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        self._display = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[rows]:,} rows read"),
            progress.TimeElapsedColumn(),
            console=console,
            transient=True,
            refresh_per_second=4,
            disable=not (console.is_terminal or console.is_jupyter),
        )
        self._task = self._display.add_task("", total=None, rows=0)
        self._rows = 0
        self.cancelled = False

    def __enter__(self) -> Self:
        self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._display.disable:
            self._display.stop()

    def begin(self, stage: str, tasks: int | None = None) -> None:
        self._display.update(self._task, description=stage, total=tasks, completed=0)

    def advance(self) -> None:
        self._display.advance(self._task)

    def count_rows(self, rows: int) -> None:
        """Called by readers after each batch, which is also where a cancelled one stops."""
        if self.cancelled:
            raise CancelledError
        self._rows += rows
        self._display.update(self._task, rows=self._rows)
