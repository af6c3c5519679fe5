"""Numbers as people write them, rewritten in the one form that Arrow parses."""

from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

_PLAIN: Final = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_WITH_DECIMAL: Final = {
    ",": r"^[+-]?(\d*|[1-9]\d{0,2}(\.\d{3})+),\d+([eE][+-]?\d+)?$",
    ".": r"^[+-]?(\d*|[1-9]\d{0,2}(,\d{3})+)\.\d+([eE][+-]?\d+)?$",
}
# Negative to an accountant, but not to everyone.
_LEDGER: Final = r"^(\(\d[\d.,]*\)|\d[\d.,]*-)$"
_SPACED: Final = r"^[+-]?\d{1,3}([ '’\x{a0}\x{202f}]\d{3})+([.,]\d+)?$"  # noqa: RUF001
_BOUND_OR_PERCENT: Final = r"^(?:[<>]=?|[≤≥])\s*|\s*%$"


def bare(text: pa.Array) -> pa.Array:
    """Take the sign off a bound such as <0.01, and off a percentage."""
    return pc.replace_substring_regex(text, _BOUND_OR_PERCENT, "")


def either(text: pa.Array, marks: str) -> pa.Array:
    """Mark the likes of 1,234: a thousand and something, or one and a bit."""
    return pc.match_substring_regex(text, rf"^[+-]?[1-9]\d{{0,2}}[{marks}]\d{{3}}$")


def doubtful(text: pa.Array, marks: str) -> pa.Array:
    """Mark the likes of (3.5), and of 1,234 if it has one of `marks`."""
    in_ledger = pc.match_substring_regex(text, _LEDGER)
    return pc.or_(in_ledger, either(text, marks)) if marks else in_ledger


def proof_of(mark: str, text: pa.Array) -> pa.Array:
    """Return the distinct numbers in which `mark` can only be the decimal one."""
    text = bare(pc.utf8_trim_whitespace(text.filter(pc.match_substring(text, mark))))
    has_decimals = pc.match_substring_regex(text, _WITH_DECIMAL[mark])
    return text.filter(pc.and_not(has_decimals, either(text, mark))).unique()


def plain(text: pa.Array, decimal_mark: str | None) -> pa.Array:
    """Rewrite as 1234.5, or null. `decimal_mark` settles the numbers that could be either."""
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    text = _replaced(text, _SPACED, r"[^-\d.,]", "")
    grouping = r"\." if decimal_mark == "," else ","
    text = _replaced(text, rf"^[+-]?[1-9]\d{{0,2}}({grouping}\d{{3}})+$", grouping, "")
    text = _replaced(text, _WITH_DECIMAL["."], ",", "")
    text = _replaced(_replaced(text, _WITH_DECIMAL[","], r"\.", ""), _WITH_DECIMAL[","], ",", ".")
    text = pc.utf8_ltrim(text, "+")
    return pc.if_else(pc.match_substring_regex(text, _PLAIN), text, None)


def _replaced(text: pa.Array, where: str, old: str, new: str) -> pa.Array:
    chosen = pc.match_substring_regex(text, where)
    if not pc.any(chosen).as_py():
        return text
    return pc.if_else(chosen, pc.replace_substring_regex(text, old, new), text)
