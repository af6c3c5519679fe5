"""How a source's data was read. A dataset records it, and a model keeps it to read new data so."""

import hashlib
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from typing import Any, Final, Self

_CONCEALED: Final = re.compile(r"sha256:([0-9a-f]{24}):([0-9a-f]{24})")
_CONCEALED_ANSWER: Final = re.compile(r"sha256:[0-9a-f]{24}")


@dataclass(frozen=True)
class MappingRow:
    """A row of a site's mapping. With no variable, the code is left unmapped."""

    code: str
    variable: str | None = None
    unit: str | None = None
    # A result's words or concept, and the number that they stand for.
    answer: str | None = None
    number: float | None = None
    # Which number of a text such as 120/80 is the variable, counting from 1.
    part: int | None = None

    @property
    def is_pattern(self) -> bool:
        return "*" in self.code

    @property
    def digests(self) -> tuple[str, str]:
        """The digests of the code as written and in any case, by which codes are matched."""
        if found := _CONCEALED.fullmatch(self.code):
            return found[1], found[2]
        return code_digest(self.code), code_digest(self.code.casefold())

    def concealed(self) -> Self:
        code = self.code if self.is_pattern else ":".join(["sha256", *self.digests])
        return replace(self, code=code, answer=self.answer and answer_digest(self.answer))


@dataclass(frozen=True)
class Reading:
    """The source, the site's mapping, and the options that the user set and that change meaning."""

    source: str
    # None where it is not known whether there was one, as for a dataset of format 1.
    mapping: tuple[MappingRow, ...] | None = ()
    options: dict[str, Any] = field(default_factory=dict)

    def concealed(self) -> Self:
        """Return the same reading, fit to be shared: a code can be free text about a patient.

        Each code and answer becomes a digest that matches the same rows. A pattern stays as it is.
        """
        if self.mapping is None:
            return self
        return replace(self, mapping=tuple(row.concealed() for row in self.mapping))

    def to_json(self) -> dict[str, Any]:
        rows = None if self.mapping is None else list(map(asdict, self.mapping))
        return {"source": self.source, "mapping": rows, "options": dict(self.options)}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        rows = fields["mapping"]
        mapping = None if rows is None else tuple(MappingRow(**row) for row in rows)
        return cls(fields["source"], mapping, dict(fields["options"]))


@lru_cache(2**15)
def code_digest(code: str) -> str:
    return hashlib.sha256(code.encode()).hexdigest()[:24]


def answer_digest(answer: str) -> str:
    """Return what an answer is matched by, whatever its case and spacing. A digest stays itself."""
    if _CONCEALED_ANSWER.fullmatch(answer):
        return answer
    words = unicodedata.normalize("NFKC", answer).casefold().split()
    return f"sha256:{code_digest(' '.join(words))}"
