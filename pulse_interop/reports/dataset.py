"""The page that `inspect` writes."""

from dataclasses import dataclass
from html import escape
from pathlib import Path

from pulse_interop.inspection.dataset import Inspection
from pulse_interop.reports.charts import histogram
from pulse_interop.reports.pages import render


@dataclass(frozen=True, repr=False)
class DatasetReport(Inspection):
    """What `inspect` found. In a notebook it shows as the page."""

    # Where the draft mapping was written, if it was.
    draft_file: Path | None = None

    def html(self) -> str:
        """Return the self-contained page."""
        return render("dataset.html", report=self, draw_histogram=histogram)

    def _repr_html_(self) -> str:
        style = "width:100%;height:48rem;border:0"
        return f'<iframe style="{style}" srcdoc="{escape(self.html())}"></iframe>'
