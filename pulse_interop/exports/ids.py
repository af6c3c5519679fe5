"""Integer ids, which MEDS and YAIB both need."""

import polars as pl


def integer_ids(ids: pl.Series) -> pl.Series:
    """Keep the source's ids if all are plain integers; otherwise number them from 1, in order."""
    numbers = ids.cast(pl.Int64, strict=False)
    if numbers.cast(pl.String).eq_missing(ids).all():
        return numbers
    return ids.rank("dense").cast(pl.Int64)
