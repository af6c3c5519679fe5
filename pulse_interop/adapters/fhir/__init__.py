"""The `fhir` source."""

from pulse_interop.adapters.fhir.adapter import FhirAdapter
from pulse_interop.adapters.hooks import hookimpl


@hookimpl
def pulse_interop_adapter() -> type[FhirAdapter]:
    return FhirAdapter
