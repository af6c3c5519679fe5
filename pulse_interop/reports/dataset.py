"""The page that `inspect` writes."""

from dataclasses import dataclass
from pathlib import Path

from pulse_interop.inspection.dataset import Inspection
from pulse_interop.reports.charts import histogram
from pulse_interop.reports.pages import in_notebook, render


@dataclass(frozen=True, repr=False)
class DatasetReport(Inspection):
    """What `inspect` found. In a notebook it shows as the page."""

    # Where the draft mapping was written, if it was.
    draft_file: Path | None = None

    def html(self) -> str:
        """Return the self-contained page."""
        return render("dataset.html", report=self, draw_histogram=histogram)

    def _repr_html_(self) -> str:
        return in_notebook(self.html())
