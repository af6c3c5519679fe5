"""A hospital's own plain tables, as files, in a database or in memory."""

from pulse_interop.adapters.hooks import hookimpl
from pulse_interop.adapters.table.adapter import Table


@hookimpl
def pulse_interop_adapter() -> type[Table]:
    return Table
