"""The `omop` source."""

from pulse_interop.adapters.hooks import hookimpl
from pulse_interop.adapters.omop.adapter import Omop


@hookimpl
def pulse_interop_adapter() -> type[Omop]:
    return Omop
