"""What commands print. Users' text is never read as markup."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

# Lines are wrapped for a terminal, and left whole for a pipe or a log.
_WIDTH = None if sys.stdout.isatty() else 10_000

console = Console(markup=False, highlight=False, emoji=False, width=_WIDTH)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows under headers, with counts to the right."""
    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for column, header in enumerate(headers):
        counts = any(isinstance(row[column], int) for row in rows)
        table.add_column(header, justify="right" if counts else "left", overflow="fold")
    for row in rows:
        table.add_row(*(f"{cell:,}" if isinstance(cell, int) else str(cell or "") for cell in row))
    console.print(table)
