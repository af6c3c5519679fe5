"""What attention computes, whichever kernel computes it."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Pattern:
    """Which keys each query sees, for stays that lie end to end with no padding.

    A query sees only its own stay. With a `reach`, it sees the keys at most that many places away
    and the stay's `leading` keys. Scores are multiplied by `scale` before the softmax.
    """

    query_lengths: Sequence[int]
    key_lengths: Sequence[int]
    scale: float
    reach: int | None = None
    leading: int = 0
