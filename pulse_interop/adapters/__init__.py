"""The adapter contract, the plugin registry and the built-in sources."""

from pulse_interop.adapters.contract import (
    Adapter,
    ClockOptions,
    Frame,
    Meaningful,
    Options,
    VisitOptions,
)
from pulse_interop.adapters.hooks import hookimpl
from pulse_interop.adapters.tabular import TabularAdapter, TabularOptions

__all__ = [
    "Adapter",
    "ClockOptions",
    "Frame",
    "Meaningful",
    "Options",
    "TabularAdapter",
    "TabularOptions",
    "VisitOptions",
    "hookimpl",
]
