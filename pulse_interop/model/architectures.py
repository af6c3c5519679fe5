"""The kinds of network, by the setting `tokens.form`. Each has a folder of its own."""

from dataclasses import dataclass
from typing import Final

from pulse_interop.model.blocks.embedding import BlockModel
from pulse_interop.model.blocks.pretraining import Forecasting
from pulse_interop.model.blocks.tokenizer import BlockTokenizer
from pulse_interop.model.events.embedding import EventModel
from pulse_interop.model.events.pretraining import MaskedEvents
from pulse_interop.model.events.tokenizer import EventTokenizer
from pulse_interop.model.hourly.network import HourlyModel
from pulse_interop.model.hourly.pretraining import FutureExtremes
from pulse_interop.model.hourly.tokenizer import HourlyTokenizer
from pulse_interop.model.network import PulseModel
from pulse_interop.model.objective import Pretraining
from pulse_interop.model.tokenizer import Tokenizer
from pulse_interop.tasks.hours import EVERY_HOUR, USUAL_HOURS, Hours


@dataclass(frozen=True)
class Architecture:
    tokenizer: type[Tokenizer]
    network: type[PulseModel]
    pretraining: type[Pretraining]
    # The attributes of an event that it embeds, and that `tokens.without` can leave out.
    attributes: tuple[str, ...] = ("value", "time")
    # What fine-tuning trains for, unless told otherwise.
    hours: Hours = USUAL_HOURS
    # Whether it reads a trailing view of the stay, and so holds at later hours than it has seen.
    trailing: bool = False


ARCHITECTURES: Final = {
    "hourly": Architecture(
        HourlyTokenizer, HourlyModel, FutureExtremes, hours=EVERY_HOUR, trailing=True
    ),
    "blocks": Architecture(BlockTokenizer, BlockModel, Forecasting),
    "events": Architecture(
        EventTokenizer,
        EventModel,
        MaskedEvents,
        attributes=("value", "unit", "time", "position", "order_name", "order_description"),
    ),
}
