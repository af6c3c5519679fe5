"""Where risks go: a file, a database's table, or a FHIR server."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, Self

from pulse_interop.api.inputs import Input
from pulse_interop.api.outputs import writing
from pulse_interop.exports.risks import Risks
from pulse_interop.schemas import written
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.writing import write_table

logger = logging.getLogger(__name__)

# With `out_` before it, each of these options is for the server that is written to.
_SIGN_IN: Final = ("token_variable", "client_id", "private_key", "key_id", "token_url", "scope")
_WRITE_SCOPE: Final = "system/RiskAssessment.read system/RiskAssessment.write"


@dataclass(frozen=True)
class Destination:
    out: str | Path | None
    table: str | None
    overwrite: bool
    sign_in: Mapping[str, object]

    @classmethod
    def parse(
        cls, out: str | Path | None, table: str | None, overwrite: bool, options: dict[str, Any]
    ) -> Self:
        """Take the options that are the destination's out of `options`."""
        is_database = "://" in str(out) and not _is_server(out)
        if bool(table) != is_database:
            raise InputError(
                "A database's URL in --out goes with a --table for the risks, such as "
                "results.risk. A file or a FHIR server takes no --table."
            )
        own = [key for key in _SIGN_IN if f"out_{key}" in options and _is_server(out)]
        return cls(out, table, overwrite, {key: options.pop(f"out_{key}") for key in own})

    @property
    def keeps_rows(self) -> bool:
        """Whether a row that is written stands in the way of a later run's."""
        return bool(self.table) or _is_server(self.out)

    @contextmanager
    def opened(self, given: Input) -> Iterator[Callable[[Risks], None]]:
        """Give a function that writes the risks. A file is checked and claimed at once."""
        if _is_server(self.out):
            yield lambda risks: self._to_server(risks, given)
        elif table := self.table:
            yield lambda risks: self._to_table(risks, table, given)
        else:
            with writing(self.out, written.RISKS, self.overwrite, given.locations) as draft:
                yield lambda risks: _to_file(risks, draft)

    def _to_table(self, risks: Risks, table: str, given: Input) -> None:
        from pulse_interop.exports.risk_table import write_risk_table

        added = write_risk_table(risks, str(self.out), table, given.data, overwrite=self.overwrite)
        logger.info(f"New rows in {table}: {added:,}.")

    def _to_server(self, risks: Risks, given: Input) -> None:
        from pulse_interop.adapters.fhir.client import Client
        from pulse_interop.adapters.registry import adapter_type, parse_options
        from pulse_interop.exports.risk_assessment import send_risk_assessments

        shared = {key: given.options[key] for key in _SIGN_IN[:-1] if key in given.options}
        is_another = _is_server(given.data) and not _is_within(str(given.data), str(self.out))
        if is_another:
            # One server's token must never be sent to another.
            shared = {"token_variable": "FHIR_OUT_TOKEN"}
        options: Any = parse_options(adapter_type("fhir"), {**shared, **self.sign_in})
        with closing(Client(str(self.out), options, _WRITE_SCOPE)) as client:
            created = send_risk_assessments(
                risks, client.transaction, is_another_server=is_another, overwrite=self.overwrite
            )
        logger.info(f"New RiskAssessments on {client.name}: {created:,}.")


def _to_file(risks: Risks, draft: Path | None) -> None:
    if draft and draft.suffix.lower() == ".ndjson":
        from pulse_interop.exports.risk_assessment import write_risk_assessments

        write_risk_assessments(risks, draft)
    elif draft:
        write_table(risks.table, draft)


def _is_server(location: object) -> bool:
    return isinstance(location, str) and location.lower().startswith(("http://", "https://"))


def _is_within(url: str, base: str) -> bool:
    """One host can serve several hospitals, each under a path of its own."""
    return f"{url.partition('?')[0]}/".lower().startswith(f"{base.rstrip('/')}/".lower())
