"""The `p12` source."""

from pulse_interop.adapters.hooks import hookimpl
from pulse_interop.adapters.p12.adapter import P12


@hookimpl
def pulse_interop_adapter() -> type[P12]:
    return P12
