"""Small counts can identify a patient, so reports do not show them."""

from typing import Final

# The fewest patients, stays or rows of which a report says anything.
MIN_CELL_SIZE: Final = 10


def is_small(count: int) -> bool:
    return 0 < count < MIN_CELL_SIZE


def counted(count: int) -> str:
    """Write a count, or `<10`."""
    return f"<{MIN_CELL_SIZE}" if is_small(count) else f"{count:,}"


def rounded(count: int) -> str:
    """Write a count from which, if exact, a reader could subtract their way to a small one."""
    return counted(count) if count < MIN_CELL_SIZE else f"about {round(count, -1):,}"


def share(count: int, total: int) -> str:
    """Write a percentage, unless it gives away a small count on either side."""
    if not total or is_small(count):
        return "–"
    if is_small(total - count):
        return f"all but <{MIN_CELL_SIZE}"
    return "<0.1%" if 0 < count / total < 0.001 else f"{count / total:.1%}".replace(".0%", "%")
