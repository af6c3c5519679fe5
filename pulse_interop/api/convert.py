"""A source's data becomes a dataset."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

from pulse_interop.adapters.contract import Adapter
from pulse_interop.adapters.registry import open_adapter
from pulse_interop.harmonize.engine.budget import Budget
from pulse_interop.harmonize.engine.in_memory import convert_in_memory
from pulse_interop.harmonize.engine.runner import convert_to_folder
from pulse_interop.harmonize.mapping import Mapping, SiteMapping
from pulse_interop.harmonize.stays import EmptyIcuError
from pulse_interop.outputs import Output
from pulse_interop.schemas import written
from pulse_interop.schemas.dataset import Dataset, open_dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.manifest import Manifest
from pulse_interop.schemas.stays import STAYS


def convert(
    source: str | type[Adapter[Any]],
    data: object,
    /,
    out: str | Path | None = None,
    *,
    mapping: SiteMapping | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    memory: str | int = "2GB",
    scheduler: str | None = None,
    **options: object,
) -> Dataset:
    """Harmonise `data` (a folder, file, archive, URL or object) with the adapter `source`.

    The dataset is written to the folder `out`, in flat memory, or else kept in memory. A run that
    was killed goes on where it was. `mapping` lays a site's CSV over the adapter's own, `scheduler`
    is a Dask scheduler's address, and other keywords are the adapter's options.
    """
    budget = Budget.of(memory, workers)
    with closing(open_adapter(source, _location(data, scheduler), options)) as adapter:
        rules = Mapping(adapter.mappings, mapping)
        if out is None:
            if scheduler:
                raise InputError("A cluster needs `out`, on storage that its workers share.")
            return convert_in_memory(adapter, rules)

        remote = "://" in str(out)
        inputs = [data, mapping, *options.values()]
        if scheduler is None:
            if remote:
                raise InputError(
                    "Only a cluster writes to object storage. Pass --scheduler, or a folder."
                )
            output = Output(out, written.DATASET, overwrite, inputs)
            with ThreadPoolExecutor(budget.workers) as executor:
                convert_to_folder(adapter, rules, output, budget, executor)
            return open_dataset(Path(out).expanduser())

        from pulse_interop.harmonize.engine.cluster import ObjectOutput, cluster_executor

        output = (ObjectOutput if remote else Output)(out, written.DATASET, overwrite, inputs)
        with cluster_executor(scheduler) as workers_there:
            convert_to_folder(adapter, rules, output, budget, workers_there)
        return open_dataset(output.path)


def convert_at(
    moment: datetime,
    source: str,
    data: object,
    /,
    mapping: SiteMapping | None = None,
    **options: object,
) -> Dataset:
    """Harmonise in memory only the patients who were in an ICU within a day of `moment`."""
    with closing(open_adapter(source, _location(data, None), options)) as adapter:
        adapter.moment = moment
        try:
            return convert_in_memory(adapter, Mapping(adapter.mappings, mapping))
        except EmptyIcuError:
            return Dataset(Manifest(adapter.name, [], []), STAYS.empty_table(), [])


def is_database(data: object) -> bool:
    """Say whether it is SQLAlchemy's Engine or URL, without importing SQLAlchemy for other data."""
    return type(data).__module__.startswith("sqlalchemy.")


def _location(data: object, scheduler: str | None) -> object:
    if scheduler and is_database(data):
        raise InputError(
            "A cluster's workers connect by themselves. Give the database's URL as text."
        )
    if not isinstance(data, str | os.PathLike) or "://" in str(data):
        return data
    path = Path(data).expanduser()
    # A cluster's workers have working folders of their own.
    return str(path.resolve() if scheduler else path)
