"""The kinds of network, by the setting `tokens.form`. Each has a folder of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from torch import nn

from pulse_interop.model.blocks.embedding import BlockEmbedding, SummaryPooling
from pulse_interop.model.blocks.pretraining import Forecasting
from pulse_interop.model.blocks.tokenizer import BlockTokenizer
from pulse_interop.model.config import PulseConfig
from pulse_interop.model.events.embedding import AttentionPooling, EventEmbedding
from pulse_interop.model.events.pretraining import MaskedEvents
from pulse_interop.model.events.tokenizer import EventTokenizer
from pulse_interop.model.objective import Pretraining
from pulse_interop.model.tokenizer import Tokenizer
from pulse_interop.tasks.hours import USUAL_HOURS, Hours


@dataclass(frozen=True)
class Architecture:
    tokenizer: type[Tokenizer]
    embedding: Callable[[PulseConfig], nn.Module]
    # Takes the width.
    pooling: Callable[[int], nn.Module]
    pretraining: type[Pretraining]
    # The attributes of an event that it embeds, and that `tokens.without` can leave out.
    attributes: tuple[str, ...] = ("value", "time")
    # What fine-tuning trains for, unless told otherwise.
    hours: Hours = USUAL_HOURS
    # Whether it reads a trailing view of the stay, and so holds at later hours than it has seen.
    trailing: bool = False


ARCHITECTURES: Final = {
    "blocks": Architecture(BlockTokenizer, BlockEmbedding, SummaryPooling, Forecasting),
    "events": Architecture(
        EventTokenizer,
        EventEmbedding,
        AttentionPooling,
        MaskedEvents,
        attributes=("value", "unit", "time", "position", "order_name", "order_description"),
    ),
}
