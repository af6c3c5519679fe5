"""HiRID 1.1.1, raw stage."""

from pulse_interop.adapters.hirid.adapter import Hirid
from pulse_interop.adapters.hooks import hookimpl


@hookimpl
def pulse_interop_adapter() -> type[Hirid]:
    return Hirid
