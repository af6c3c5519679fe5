"""The `mimic-iv` source."""

from pulse_interop.adapters.hooks import hookimpl
from pulse_interop.adapters.mimic_iv.adapter import MimicIV


@hookimpl
def pulse_interop_adapter() -> type[MimicIV]:
    return MimicIV
