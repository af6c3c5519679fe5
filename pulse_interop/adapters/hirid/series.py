"""Records whose meaning depends on the one before: doses, urine flows and running totals."""

import polars as pl


def with_previous(rows: pl.DataFrame, series: list[str]) -> pl.DataFrame:
    """Add the `previous_time` and `previous_value` in each series, using nothing entered later.

    A record is `backfilled` if a later one was entered before it, and so has already been taken
    to cover its interval. A re-entered record keeps the place of its first version.
    """
    # Polars' windows are slow for many short series, so this works on sorted rows instead.
    known = pl.max_horizontal("time", "known_time")
    ordered = rows.sort(*series, "time", known, "value").with_columns(
        series=_changes(series).cum_sum().cast(pl.Int64),
        place=_changes([*series, "time"]).cum_sum(),
    )
    entry = pl.col("series") * (rows.height + 1) + known.rank("dense")
    in_order = ordered.filter(_changes(["place"])).filter(
        entry.eq_missing(entry.cum_min(reverse=True))
    )
    places = in_order.select(
        "place",
        previous_time=pl.when(~_changes(["series"])).then(pl.col("time").shift()),
        previous_value=pl.when(~_changes(["series"])).then(pl.col("value").shift()),
        backfilled=False,
    )
    placed = ordered.join(places, "place", how="left").drop("series", "place")
    return placed.with_columns(pl.col("backfilled").fill_null(True))


def _changes(columns: list[str]) -> pl.Expr:
    return pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in columns)
