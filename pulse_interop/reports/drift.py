"""The page that `inspect --against` writes."""

from dataclasses import dataclass

from pulse_interop.inspection.drift import Drift
from pulse_interop.reports.pages import in_notebook, render
from pulse_interop.schemas.variables import variables


@dataclass(frozen=True, repr=False)
class DriftReport(Drift):
    """What `inspect` found against a model. In a notebook it shows as the page."""

    def html(self) -> str:
        """Return the self-contained page."""
        cells = {
            name: {
                (row[key], row["period"]): row
                for row in table.astype(object).where(table.notna(), None).to_dict("records")
            }
            for name, table, key in (
                ("levels", self.variables, "variable"),
                ("risks", self.risks, "task"),
            )
        }
        return render("drift.html", report=self, dictionary=variables(), **cells)

    def _repr_html_(self) -> str:
        return in_notebook(self.html())
