"""Which hospitals record what. Where a variable is never recorded, its absence says nothing."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.variables import variables
from pulse_interop.tasks.definitions import Rule, TaskFile, WindowTask
from pulse_interop.tasks.derived import DERIVED
from pulse_interop.tasks.outcomes import UnavailableError
from pulse_interop.tasks.records import Records, is_rate, is_treatment
from pulse_interop.tasks.times import Mask


class Recording:
    """Notes, shard by shard, which stays have a record of each variable."""

    def __init__(self, dataset: Dataset, file: TaskFile) -> None:
        self._dataset, self._file = dataset, file
        # Each mask runs over the stay table.
        self._infused: Mask = np.zeros(len(dataset.stay_table), dtype=bool)
        self._done: dict[str, Mask] = defaultdict(lambda: np.zeros_like(self._infused))
        self._done_or_ordered: dict[str, Mask] = defaultdict(lambda: np.zeros_like(self._infused))

    def note(self, records: Records) -> None:
        for name in records.names:
            events = records.versions(name).select(["stay_id", "is_final", "is_order"])
            stays, final, ordered = (column.to_numpy() for column in events.columns)
            self._done_or_ordered[name][stays[final]] = True
            self._done[name][stays[final & ~ordered]] = True
        if any(map(is_treatment, records.names)):
            self._infused[records.infused_stays()] = True

    def stays_by_rule(self, task: WindowTask) -> list[Mask]:
        """Mark, for each rule, the stays whose site can use it and none of the rules before it."""
        taken, by_rule, reasons = np.zeros_like(self._infused), [], []
        for rule in task.rules:
            try:
                by_rule.append(self._able_to_use(rule) & ~taken)
                taken |= by_rule[-1]
            except UnavailableError as reason:
                by_rule.append(np.zeros_like(taken))
                reasons.append(reason)
        if len(reasons) == len(by_rule):
            raise reasons[-1]
        return by_rule

    def _able_to_use(self, rule: Rule) -> Mask:
        able = np.ones_like(self._infused)
        for variable in rule.when.variables if rule.needs is None else rule.needs:
            orders = any(leaf.orders for leaf in rule.when.leaves() if leaf.variable == variable)
            if variable in DERIVED:
                for names in DERIVED[variable].needs:
                    named = variable if variable == "gcs" else " or ".join(names)
                    able &= self._at_sites_with(named, names, orders)
            else:
                able &= self._at_sites_with(variable, sorted(self._file.uses([variable])), orders)
        return able

    def _at_sites_with(self, wanted: str, names: Sequence[str], orders: bool) -> Mask:
        """Mark the stays at the sites that record any of the names."""
        noted = self._done_or_ordered if orders else self._done
        recorded: Mask = np.logical_or.reduce([noted[name] for name in names])
        drugs = [variables()[name] for name in names if name in variables()]
        drugs = [drug for drug in drugs if drug.kind == "input" and not orders]
        if not recorded.any():
            if drugs and "input" not in self._dataset.manifest.kinds:
                raise UnavailableError("the source records no drugs or blood as given")
            given = " being given (an order does not count)" if drugs else ""
            raise UnavailableError(f"the dataset has no record of {wanted}{given}")
        if any(is_rate(drug.unit) for drug in drugs):
            # A small hospital that records other infusions may never have needed these.
            recorded |= self._infused
        sites = self._dataset.stay_table["site"].fill_null("")
        return np.asarray(pc.is_in(sites, sites.filter(recorded).unique()))
