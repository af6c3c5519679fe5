"""Make transformers' `AutoModel` open our models, without the seconds that importing it takes."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, Final

_AUTO_CONFIG: Final = "transformers.models.auto.configuration_auto"
# Importing it registers the configuration's class.
_OURS: Final = "pulse_interop.model.hub.configuration"


def register_with_transformers() -> None:
    """Register now if transformers' auto classes are loaded, and otherwise when they are."""
    if _AUTO_CONFIG in sys.modules:
        import_module(_OURS)
    else:
        sys.meta_path.insert(0, _AfterImport())


class _AfterImport:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _AUTO_CONFIG else None
        if spec is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute(module)
            import_module(_OURS)

        loader.exec_module = execute_and_register
        return spec
