"""The `meds` source."""

from pulse_interop.adapters.hooks import hookimpl
from pulse_interop.adapters.meds.adapter import Meds


@hookimpl
def pulse_interop_adapter() -> type[Meds]:
    return Meds
