"""A network's settings: what it reads, its shape, and how its input is changed in training."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal


@dataclass(frozen=True)
class Between:
    """The range that a number in a settings file must lie in."""

    low: float
    high: float = math.inf


Count = Annotated[int, Between(1)]
Amount = Annotated[float, Between(0)]
Share = Annotated[float, Between(0, 1)]
Attribute = Literal["value", "unit", "time", "position", "order_name", "order_description"]


@dataclass(frozen=True)
class TokenSettings:
    # "hourly": trailing statistics of each variable, of the dictionary's and up to `summaries`.
    # "events": a token for each event, as in the paper.
    # "blocks": a token holds one variable's statistics. The first `summaries` variables always
    # have one for the whole stay. With `block_hours`, each has one for every block of hours in
    # which it was recorded; with 0, the stay is one block, which only the others need.
    form: Literal["hourly", "blocks", "events"] = "hourly"
    block_hours: Annotated[int, Between(0)] = 0
    summaries: Count = 96
    variables: Literal["all", "limited"] = "all"
    # A name that fewer patients have stays out of the vocabulary, and so out of the saved model.
    min_patients: Annotated[int, Between(3)] = 10
    max_events: Count = 2045
    long_stays: Literal["first", "last", "fit"] = "last"
    without: tuple[Attribute, ...] = ()
    draw_times: bool = False


@dataclass(frozen=True)
class NetworkSettings:
    width: Count = 256
    layers: Count = 2
    heads: Count = 4
    feed_forward: Count = 256
    # 0 is full attention within a stay.
    window: Annotated[int, Between(0)] = 0
    dropout: Annotated[float, Between(0, 0.9)] = 0.1
    pre_norm: bool = True


@dataclass(frozen=True)
class SelfSupervision:
    # The hourly network reads each stay up to `latest_hour`. For block tokens, each stay is cut
    # between these hours, some values are hidden, and the rest is forecast.
    earliest_hour: Amount = 12
    latest_hour: Amount = 720
    hidden_share: Share = 0.15
    # Event tokens: the paper's masking ratios.
    mask_input: Share = 0.3
    mask_chart: Share = 0.3
    mask_procedure: Share = 0.3
    mask_value: Share = 0.05


@dataclass(frozen=True)
class Augmentation:
    reading_dropout: Share = 0.12
    variable_dropout: Share = 0.1
    # The same for the direct path. It suits a model for other hospitals, at a small cost at home.
    direct_dropout: Share = 0.0
    # The deviation of the noise that is added to each variable's statistics, which are scores.
    noise: Amount = 0.2
