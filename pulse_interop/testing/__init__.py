"""The adapter conformance kit and the synthetic hospital."""

from pulse_interop.testing.conformance import check_adapter
from pulse_interop.testing.hospital import Hospital, synthetic_hospital

__all__ = ["Hospital", "check_adapter", "synthetic_hospital"]
