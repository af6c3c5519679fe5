"""A small site, and how to read what it converts to."""

import pyarrow as pa

STAYS = (
    "stay_id,age,sex,admitted_at,discharged_at,died_in_hospital\n"
    "1,70,F,2150-03-08 00:00,2150-03-10 12:00,0\n"
)
LONG = "stay_id,time,code,value,unit\n1,2150-03-08 06:00,HR,80,\n1,2150-03-08 12:00,temp,98.6,°F\n"
VITALS = [("hr", 0.25, 80), ("temp", 0.5, 37)]


def rows(dataset, *columns):
    events = pa.concat_tables(dataset.shards(columns or ("event", "offset", "value")))
    return [tuple(row.values()) for row in events.to_pylist()]
