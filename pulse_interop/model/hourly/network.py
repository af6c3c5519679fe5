"""The hourly network: a forecaster, and a branch for the tasks of each fine-tuning.

A branch begins as a copy of the forecaster's trunk. So fine-tuning for one task leaves the
forecasts, and the risks of every other task, exactly as they were.

Shapes: B predictions, F features, V variables, P facts about the patient, D the width,
C risk columns.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Final, Self

import torch
from torch import Tensor, nn

from pulse_interop.model.config import PulseConfig
from pulse_interop.model.heads import TaskHeads, columns_of, places_of
from pulse_interop.model.hourly.direct import DirectPath
from pulse_interop.model.hourly.forecast_head import ForecastHead, exceedance
from pulse_interop.model.hourly.trunk import Trunk
from pulse_interop.model.network import PulseModel
from pulse_interop.model.settings import NetworkSettings
from pulse_interop.schemas.labels import Target

# A branch makes two estimates, and each has a loss of its own: that of the direct path alone, and
# the trunk's, which is added to this share of it. They err in different ways, so their weighted
# mean is better than either, and better than training their sum.
DIRECT_SHARE: Final = 0.7
TRUNK_WEIGHT: Final = 0.6


class Forecaster(nn.Module):
    """Reads the vocabulary's first variables: those that it had in pretraining."""

    def __init__(self, variables: int, shape: NetworkSettings) -> None:
        super().__init__()
        self.variables = list(range(variables))
        self.trunk = Trunk(variables, shape)
        self.head = ForecastHead(variables, shape.width)

    def forward(self, features_BFV: Tensor, patient_BP: Tensor) -> Tensor:
        vector_BD: Tensor = self.trunk(features_BFV[:, :, : len(self.variables)], patient_BP)
        return vector_BD

    def logits(
        self,
        vector_BD: Tensor,
        features_BFV: Tensor,
        variable: int,
        above: bool,
        score: float,
        horizon: float,
    ) -> Tensor:
        """Return the logit that one variable passes a normal score within `horizon` hours."""
        horizon_B = features_BFV.new_full((len(vector_BD),), horizon)
        curves = self.head(vector_BD, features_BFV, horizon_B, slice(variable, variable + 1))
        return exceedance(curves, horizon_B.new_tensor([[score]]))[0, int(not above)].logit(1e-7)


class Branch(nn.Module):
    """A trunk, and beside it a direct path from each variable to each of its tasks."""

    def __init__(self, variables: list[int], tasks: list[Target], shape: NetworkSettings) -> None:
        super().__init__()
        # It reads only the variables that it was trained with.
        self.variables, self.columns = variables, columns_of(tasks)
        self.trunk = Trunk(len(variables), shape)
        risk_columns = sum(len(task.risk_columns) for task in tasks)
        self.direct = DirectPath(len(variables), risk_columns)

    def forward(self, tokens: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the trunk's vector, and the direct path's part of each logit."""
        features_BFV, patient_BP = self.direct_inputs(tokens)
        corrupted_BFV = self._own(tokens["corrupted"]) if "corrupted" in tokens else features_BFV
        return self.trunk(corrupted_BFV, tokens["patient"]), self.direct(features_BFV, patient_BP)

    def direct_inputs(self, tokens: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        return self._own(tokens["features"]), torch.cat([tokens["patient"], tokens["times"]], 1)

    def _own(self, features_BFV: Tensor) -> Tensor:
        if len(self.variables) == features_BFV.shape[2]:
            return features_BFV
        places_V = torch.tensor(self.variables, device=features_BFV.device)
        return features_BFV.gather(2, places_V.expand(*features_BFV.shape[:2], -1))

    def inherit_tasks(self, earlier: Self) -> None:
        """Take over the direct path of each task that `earlier` has too."""
        shared = [task for task in self.columns if task in earlier.columns]
        outputs = places_of(self.columns, shared), places_of(earlier.columns, shared)
        self.direct.inherit(earlier.direct, _shared_variables(self, earlier), outputs)


class HourlyModel(PulseModel):
    body = ("trunk",)

    def __init__(self, config: PulseConfig) -> None:
        super().__init__(config)
        shape, targets = config.shape, {target.name: target for target in config.targets}
        forecast = config.sizes.get("forecast", 0)
        self.forecaster = Forecaster(forecast, shape) if forecast else None
        self.branches = nn.ModuleList(
            Branch(branch["variables"], [targets[name] for name in branch["tasks"]], shape)
            for branch in config.branches
        )
        self.heads = TaskHeads(config.targets, shape.width, shape.dropout)

    @classmethod
    def starting(cls, config: PulseConfig, start: Self | None, recorded: Sequence[int]) -> Self:
        """Return one new branch or, with no tasks, a forecaster."""
        tasks = config.targets
        # A task that is trained further goes on reading the variables that it knows.
        known = [branch.variables for branch in start._knowing(tasks)] if start else []
        if tasks:
            config.branches = [_described(sorted(set(recorded).union(*known)), tasks)]
        else:
            config.sizes["forecast"] = config.sizes["variable"]
        network = cls(config)
        # The noise of a random head would outlast the little that a rare outcome teaches.
        nn.init.zeros_(network.heads.weight)
        if not start:
            return network

        [new] = network._parts()
        # A variable that is new has no effect until training gives it one.
        nn.init.zeros_(new.trunk.first.variables)
        for origin in start._origins(tasks):
            new.trunk.inherit(origin.trunk, _shared_variables(new, origin))
        if isinstance(new, Branch):
            for branch in start._branches():
                new.inherit_tasks(branch)
        elif start.forecaster:
            new.head.inherit(start.forecaster.head)
        network.heads.inherit(start.heads)
        return network

    @classmethod
    def joined(
        cls, config: PulseConfig, sources: Mapping[Target, Self], forecaster: Forecaster | None
    ) -> Self:
        """Return a network that answers each task exactly as its source does."""
        groups: defaultdict[Branch, list[Target]] = defaultdict(list)
        for task, source in sources.items():
            groups[next(part for part in source._branches() if task in part.columns)].append(task)
        config.branches = [_described(branch.variables, tasks) for branch, tasks in groups.items()]
        config.sizes["forecast"] = len(forecaster.variables) if forecaster else 0
        network = cls(config)
        if forecaster and network.forecaster:
            network.forecaster.load_state_dict(forecaster.state_dict())
        for new, old in zip(network._branches(), groups, strict=True):
            new.trunk.load_state_dict(old.trunk.state_dict())
            new.inherit_tasks(old)
        for task, source in sources.items():
            network.heads.inherit(source.heads, [task])
        return network

    def prepare(self, batches: Iterable[dict[str, Tensor]]) -> None:
        [branch] = self._branches()
        inputs = zip(*map(branch.direct_inputs, batches), strict=True)
        branch.direct.centre_on(*map(torch.cat, inputs))

    def estimates(
        self, tokens: dict[str, Tensor], lengths: Sequence[int]
    ) -> tuple[list[Tensor], Tensor]:
        [branch] = self._branches()
        vector_BD, direct_BC = branch(tokens)
        alone_BC = self.heads(torch.zeros_like(vector_BD), added_BC=direct_BC)
        with_trunk_BC = self.heads(vector_BD, added_BC=DIRECT_SHARE * direct_BC.detach())
        return [alone_BC, with_trunk_BC], vector_BD

    def logits(
        self, tokens: dict[str, Tensor], lengths: Sequence[int], tasks: Sequence[Target]
    ) -> Tensor:
        logits_BC, _ = self._answers(tokens, self._knowing(list(tasks)))
        return logits_BC[:, places_of(self.heads.columns, tasks)]

    def forward(self, tokens: dict[str, Tensor], lengths: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The vector is the first task's branch's, or the forecaster's."""
        if self.forecaster and not self.branches:
            vector_BD = self.forecaster(tokens["features"], tokens["patient"])
            return self.heads(vector_BD), vector_BD
        return self._answers(tokens, self._branches())

    def _answers(self, tokens: dict[str, Tensor], branches: list[Branch]) -> tuple[Tensor, Tensor]:
        logits_BC = tokens["patient"].new_zeros(len(tokens["patient"]), len(self.heads.bias))
        for branch in reversed(branches):
            vector_BD, direct_BC = branch(tokens)
            own = places_of(self.heads.columns, branch.columns)
            # The heads are linear, so this is the weighted mean of the two `estimates`.
            direct_BC = (1 - TRUNK_WEIGHT + TRUNK_WEIGHT * DIRECT_SHARE) * direct_BC
            logits_BC[:, own] = self.heads(TRUNK_WEIGHT * vector_BD, own, direct_BC)
        return logits_BC, vector_BD

    def _branches(self) -> list[Branch]:
        return [branch for branch in self.branches if isinstance(branch, Branch)]

    def _parts(self) -> list[Forecaster | Branch]:
        return [*filter(None, [self.forecaster]), *self._branches()]

    def _knowing(self, tasks: list[Target]) -> list[Branch]:
        return [
            branch for branch in self._branches() if not branch.columns.keys().isdisjoint(tasks)
        ]

    def _origins(self, tasks: list[Target]) -> list[Forecaster | Branch]:
        """Return the parts whose weights a branch for `tasks` starts from, the nearest last."""
        return [*filter(None, [self.forecaster]), *self._knowing(tasks)[:1]] or self._parts()[:1]


def _described(variables: list[int], tasks: list[Target]) -> dict[str, list[int] | list[str]]:
    return {"variables": variables, "tasks": [task.name for task in tasks]}


def _shared_variables(
    new: Forecaster | Branch, old: Forecaster | Branch
) -> tuple[list[int], list[int]]:
    """Return the row in each part of every variable that both read."""
    shared = [variable for variable in new.variables if variable in old.variables]
    return list(map(new.variables.index, shared)), list(map(old.variables.index, shared))
