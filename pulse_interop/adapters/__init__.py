"""The adapter contract, the plugin registry and the built-in sources."""

from pulse_interop.adapters.contract import Adapter, Frame, Meaningful, Options
from pulse_interop.adapters.hooks import hookimpl

__all__ = ["Adapter", "Frame", "Meaningful", "Options", "hookimpl"]
