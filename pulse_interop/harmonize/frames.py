"""An adapter's pandas, Polars or Arrow frames, in the contract's types."""

import pyarrow as pa

from pulse_interop.adapters.contract import Frame
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables import CODE, TIME, WRITTEN_TIME, typed_table


def to_arrow(frame: Frame, schema: pa.Schema, what: str) -> pa.Table:
    """Return the frame's own columns, with each time as a WRITTEN_TIME."""
    table = _checked(frame, schema, what)
    wanted = {name: kind for name, kind in _types(schema).items() if name in table.column_names}
    return typed_table(table, wanted, f"The {what}")


def with_all_columns(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Add the columns of `schema` that a table from `to_arrow` lacks, as nulls."""
    return pa.table(
        {
            name: table[name] if name in table.column_names else pa.nulls(table.num_rows, kind)
            for name, kind in _types(schema).items()
        }
    )


def to_batch(frame: Frame, schema: pa.Schema, what: str) -> pa.Table:
    """Return the frame's own columns, leaving alone those that are ready for use as they are."""
    table = _checked(frame, schema, what)
    wanted = {}
    for name, found in zip(table.column_names, table.schema.types, strict=True):
        kind = schema.field(name).type
        if kind == pa.string():
            kind = found if name.endswith("_id") and pa.types.is_integer(found) else CODE
        elif kind == TIME and found != TIME:
            kind = WRITTEN_TIME
        if found != kind:
            wanted[name] = kind
    typed = typed_table(table, wanted, f"The {what}")
    return pa.table(
        {name: (typed if name in wanted else table)[name] for name in table.column_names}
    )


def _types(schema: pa.Schema) -> dict[str, pa.DataType]:
    return {
        field.name: WRITTEN_TIME if pa.types.is_temporal(field.type) else field.type
        for field in schema
    }


def _checked(frame: Frame, schema: pa.Schema, what: str) -> pa.Table:
    try:
        # pandas would add its index as a column.
        table = pa.table(frame.reset_index(drop=True) if hasattr(frame, "reset_index") else frame)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The adapter's {what} are no pandas, Polars or Arrow table of plain columns: {error}"
        ) from error
    if unknown := set(table.column_names) - set(schema.names):
        raise InputError(
            f"The adapter's {what} have the unknown columns {', '.join(sorted(unknown))}. "
            f"The contract has {', '.join(schema.names)}."
        )
    return table
