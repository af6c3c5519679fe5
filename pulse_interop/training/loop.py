"""The training loop: epochs, validation, progress, and checkpoints to resume from."""

import io
import logging
import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final

import numpy as np
import torch
from rich.console import Console
from rich.progress import Progress
from torch import Tensor

from pulse_interop.model.objective import Batch, Objective
from pulse_interop.model.processes import Processes
from pulse_interop.model.randomness import KeyedRandom
from pulse_interop.outputs import replacing
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.streams import prefetched
from pulse_interop.training.corpus import Corpus
from pulse_interop.training.optimizer import Optimizer
from pulse_interop.training.settings import Schedule, Settings

logger = logging.getLogger(__name__)

# A small site's batches shrink, so that its epochs still take this many steps.
MIN_STEPS: Final = 24
MIN_BATCH: Final = 8
# Reading a loss waits for the GPU, so they are read several at a time.
STEPS_BETWEEN_CHECKS: Final = 25


@dataclass
class Position:
    """How far a run has come."""

    step: int = 0
    # Sums over the present epoch.
    loss: float = 0
    events: float = 0
    seconds: float = 0
    log: list[dict[str, Any]] = field(default_factory=list)
    best_loss: float = math.inf
    best_weights: dict[str, Tensor] = field(default_factory=dict)


class Loop:
    def __init__(
        self,
        objective: Objective,
        corpus: Corpus,
        schedule: Schedule,
        settings: Settings,
        processes: Processes,
        checkpoint: Path | None,
    ) -> None:
        self.objective, self.corpus = objective.to(processes.device), corpus
        self.schedule, self.settings, self.processes = schedule, settings, processes
        self.checkpoint = checkpoint
        batch = min(schedule.batch_stays, max(len(corpus.train) // MIN_STEPS, MIN_BATCH))
        self.epoch_steps = -(-len(corpus.train) // batch)
        self.steps = self.epoch_steps * schedule.epochs
        self.optimizer = Optimizer(objective, schedule, self.steps, processes)
        self.position = self._resumed()
        self.losses: list[Tensor] = []
        self.events = 0
        self.checked_at = self.saved_at = time.monotonic()

    def run(self) -> list[dict[str, Any]]:
        """Leave the network at its best epoch on validation, and return the log."""
        position, console = self.position, Console(stderr=True)
        quiet = not (self.processes.is_main and console.is_terminal)
        self.objective.train()
        with (
            Progress(console=console, transient=True, disable=quiet) as progress,
            closing(prefetched(self._steps(), ahead=2)) as steps,
        ):
            bar = progress.add_task(self.objective.stage, total=self.steps, completed=position.step)
            for batches in steps:
                # Dropout's seed follows from the step, so a checkpoint needs no generator's state.
                purpose = f"dropout {position.step} {self.processes.rank}"
                torch.manual_seed(KeyedRandom(self.settings.seed).number(purpose))
                self.losses.append(self.optimizer.step(batches, position.step))
                self.events += sum(batch.events for batch in batches)
                position.step += 1
                progress.advance(bar)
                if (
                    position.step % self.epoch_steps == 0
                    or len(self.losses) == STEPS_BETWEEN_CHECKS
                ):
                    self._check_progress()
        self.objective.network.load_state_dict(position.best_weights)
        self.objective.zero_grad()
        self.objective.eval()
        return position.log

    def _steps(self) -> Iterator[list[Batch]]:
        """Yield each remaining step's batches."""
        stays, device = self.corpus.train, self.processes.device
        first_epoch, first_step = divmod(self.position.step, self.epoch_steps)
        for epoch in range(first_epoch, self.schedule.epochs):
            random = KeyedRandom(self.settings.seed, epoch + 1)
            order = np.argsort(random.uniform("order", np.arange(len(stays))))
            for rows in np.array_split(order, self.epoch_steps)[first_step:]:
                yield self.objective.batches(stays[rows[self.processes.share()]], random, device)
            first_step = 0

    def _check_progress(self) -> None:
        position = self.position
        loss, events = self.processes.totals([torch.stack(self.losses).sum().item(), self.events])
        if not math.isfinite(loss):
            raise InputError(
                f"Training stopped by step {position.step}: the loss is no longer a finite number. "
                f"Lower {self.objective.stage}.learning_rate, or look for extreme values with "
                "`pulse-interop inspect`."
            )
        position.loss, position.events = position.loss + loss, position.events + events
        position.seconds += time.monotonic() - self.checked_at
        self.losses, self.events = [], 0
        if position.step % self.epoch_steps == 0:
            self._end_epoch()
        is_due = time.monotonic() - self.saved_at >= self.settings.checkpoint_seconds
        # The last step is always kept, so that a model that cannot be saved is not lost.
        is_due |= position.step == self.steps
        if is_due and self.checkpoint and self.processes.is_main:
            self._save(self.checkpoint)
            self.saved_at = time.monotonic()
        self.checked_at = time.monotonic()

    def _save(self, checkpoint: Path) -> None:
        state = io.BytesIO()
        torch.save({"position": vars(self.position), **self.optimizer.state()}, state)
        try:
            with replacing(checkpoint) as draft:
                draft.write_bytes(state.getbuffer())
        except OSError as error:
            logger.warning(f"Training goes on, but no checkpoint was saved: {error.strerror}.")

    def _end_epoch(self) -> None:
        position, objective = self.position, self.objective
        with self.optimizer.averaged():
            objective.eval()
            measures = objective.validate(
                self.corpus.validation, self.settings.seed, self.processes
            )
            loss = measures["validation_loss"]
            if loss is None or loss < position.best_loss or not position.best_weights:
                weights = objective.network.state_dict()
                position.best_weights = {name: weight.clone() for name, weight in weights.items()}
                position.best_loss = math.inf if loss is None else loss
        objective.train()
        epoch = position.step // self.epoch_steps
        measures = {"train_loss": position.loss / self.epoch_steps, **measures}
        cost = {"events": int(position.events), "seconds": round(position.seconds, 3)}
        rounded = {name: value and round(value, 5) for name, value in measures.items()}
        position.log.append({"stage": objective.stage, "epoch": epoch, **rounded, **cost})
        if self.processes.is_main:
            shown = (
                f"{name.replace('_', ' ').replace('auroc', 'AUROC')} {value:.3f}"
                for name, value in measures.items()
                if value is not None
            )
            logger.info(f"Epoch {epoch}/{self.schedule.epochs}: {', '.join(shown)}")
        position.loss = position.events = position.seconds = 0

    def _resumed(self) -> Position:
        state = None
        if self.processes.is_main and self.checkpoint and self.checkpoint.exists():
            state = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
            logger.info(f"Resuming after step {state['position']['step']:,} of {self.steps:,}.")
        if (state := self.processes.from_main(state)) is None:
            return Position()
        self.optimizer.restore(state)
        return Position(**state["position"])
