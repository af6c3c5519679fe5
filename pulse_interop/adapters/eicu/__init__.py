"""The `eicu` source."""

from pulse_interop.adapters.eicu.adapter import Eicu
from pulse_interop.adapters.hooks import hookimpl


@hookimpl
def pulse_interop_adapter() -> type[Eicu]:
    return Eicu
