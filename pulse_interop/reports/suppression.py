"""Small counts can identify a patient, so reports do not show them."""

from typing import Final

SMALLEST: Final = 10


def is_small(count: int) -> bool:
    return 0 < count < SMALLEST


def counted(count: int) -> str:
    """Write a count, or `<10`."""
    return f"<{SMALLEST}" if is_small(count) else f"{count:,}"


def rounded(count: int) -> str:
    """Write a count from which, if exact, a reader could subtract their way to a small one."""
    return counted(count) if count < SMALLEST else f"about {round(count, -1):,}"


def share(count: int, total: int) -> str:
    """Write a percentage, unless it gives away a small count on either side."""
    if not total or is_small(count):
        return "–"
    if is_small(total - count):
        return f"all but <{SMALLEST}"
    return "<0.1%" if 0 < count / total < 0.001 else f"{count / total:.1%}".replace(".0%", "%")
