"""The hook through which a package in the entry-point group `pulse_interop` offers an adapter."""

from typing import Any

import pluggy

from pulse_interop.adapters.contract import Adapter

PROJECT = "pulse_interop"

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def pulse_interop_adapter() -> type[Adapter[Any]]:
    """Return the adapter class. Its `name` must be the entry point's name."""
    raise NotImplementedError
