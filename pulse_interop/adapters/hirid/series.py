"""Records whose meaning depends on the one before: doses, urine flows and running totals."""

import polars as pl


def with_previous(rows: pl.DataFrame, series: list[str]) -> pl.DataFrame:
    """Add the `previous_time` and `previous_value` in each series, using nothing entered later.

    A record is `backfilled` if a later one was entered before it, and so has already been taken
    to cover its interval. A re-entered record keeps the place of its first version.
    """
    time, moment = pl.col("time"), [*series, "time"]
    firsts = (
        rows.select(*moment, "value", known=pl.max_horizontal("time", "known_time"))
        .sort("known", "time", "value")
        .unique(moment, keep="first", maintain_order=True)
    )
    places = firsts.filter(time == time.cum_max().over(series)).select(
        *moment,
        previous_time=time.shift().over(series),
        previous_value=pl.col("value").shift().over(series),
        backfilled=False,
    )
    placed = rows.join(places, moment, how="left", nulls_equal=True)
    return placed.with_columns(pl.col("backfilled").fill_null(time.is_not_null()))
