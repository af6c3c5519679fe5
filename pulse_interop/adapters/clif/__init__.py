"""The `clif` source."""

from pulse_interop.adapters.clif.adapter import Clif
from pulse_interop.adapters.hooks import hookimpl


@hookimpl
def pulse_interop_adapter() -> type[Clif]:
    return Clif
