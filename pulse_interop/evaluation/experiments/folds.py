"""The folds of a cross-validation, by patient or by site, and what is trained on each."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from pulse_interop.evaluation.baseline import baseline_risks
from pulse_interop.evaluation.comparators import Comparator, risk_matrix
from pulse_interop.evaluation.experiments.experiment import Experiment, Row, scored
from pulse_interop.evaluation.predictions import prediction_table
from pulse_interop.evaluation.results import BASELINE
from pulse_interop.model.trained import TrainedModel
from pulse_interop.schemas.errors import InputError
from pulse_interop.tasks.labels import Labels
from pulse_interop.tasks.splits import SplitDataset, SplitRule


@dataclass(frozen=True)
class Fold:
    experiment: Experiment
    number: int
    count: int
    rule: SplitRule

    @cached_property
    def data(self) -> SplitDataset:
        return SplitDataset.of(self.experiment.dataset, self.rule)

    def model_scores(self) -> list[Row]:
        labels, risks = self._risks
        about = self._sites | {"note": " ".join(self._model.warnings) or None}
        return [scored(task, labels, risk_matrix(task, risks)) | about for task in labels.targets]

    def baseline_scores(self) -> list[Row]:
        labels, trees = self._risks[0], self._trees.values
        return [scored(task, labels, trees[task]) | self._sites for task in labels.targets]

    def predictions(self) -> pa.Table:
        table = prediction_table(*self._risks, [self._trees] if self.experiment.baseline else [])
        return table.append_column("fold", [np.full(len(table), self.number)])

    @property
    def _sites(self) -> Row:
        return {"test_sites": "; ".join(self.rule.test_sites)} if self.rule.test_sites else {}

    @cached_property
    def _model(self) -> TrainedModel:
        """It is kept, so that a study that was resumed can still give every fold's risks."""
        experiment = self.experiment
        return experiment.kept(
            f"fold-{self.number}-of-{self.count}",
            lambda: experiment.finetune(experiment.settings, experiment.start, self.data),
        )

    @cached_property
    def _risks(self) -> tuple[Labels, pa.Table]:
        return self.experiment.risks(self._model, self.experiment.test_stays(self.data))

    @cached_property
    def _trees(self) -> Comparator:
        experiment, settings = self.experiment, self.experiment.settings
        risks = baseline_risks(
            experiment.dataset,
            experiment.labels,
            self.data.parts,
            seed=settings.seed,
            draw_times=settings.tokens.draw_times,
        )
        return Comparator.of_model(BASELINE, risks, self._risks[0])


def folds(experiment: Experiment, count: int) -> list[Fold]:
    seed = experiment.settings.split_seed
    if experiment.folds_by_site:
        rules = [SplitRule(seed, test_sites=sites) for sites in _site_groups(experiment, count)]
    else:
        rules = [SplitRule(seed, test=1 / count, fold=fold) for fold in range(1, count + 1)]
    found = [Fold(experiment, number, count, rule) for number, rule in enumerate(rules, start=1)]
    for fold in found:
        # Refuses a fold with nothing to test on, before any training.
        experiment.test_stays(fold.data)
    return found


def _site_groups(experiment: Experiment, count: int) -> list[tuple[str, ...]]:
    """Give each site, from the largest down, to the fold that has the fewest stays so far."""
    stays = experiment.dataset.stay_table
    sites = stays["site"].take(np.unique(experiment.labels.stay_rows(stays)))
    sizes = Counter(sites.drop_null().to_pylist())
    if len(sizes) < count:
        raise InputError(
            f"{count} folds by site need {count} sites, and the cohort has {len(sizes)}. "
            + (f"Pass --values {len(sizes)}." if len(sizes) > 1 else "Leave out --splits.")
        )
    groups: list[list[str]] = [[] for _ in range(count)]
    for site in sorted(sizes, key=lambda site: (-sizes[site], site)):
        min(groups, key=lambda group: sum(map(sizes.__getitem__, group))).append(site)
    return [tuple(sorted(group)) for group in groups]
