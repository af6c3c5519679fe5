"""Use an ICU foundation model on any hospital's data.

Names load on first use, so that importing the package loads neither torch nor the conversion stack.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pulse_interop.auto_classes import register_with_transformers
from pulse_interop.native_defaults import set_native_defaults

if TYPE_CHECKING:
    from pulse_interop.api.convert import convert
    from pulse_interop.api.evaluate import evaluate
    from pulse_interop.api.experiment import experiment
    from pulse_interop.api.export import export
    from pulse_interop.api.inspect import inspect
    from pulse_interop.api.labels import labels
    from pulse_interop.api.predict import Model, load_model
    from pulse_interop.api.recalibrate import recalibrate
    from pulse_interop.api.torch_dataset import TorchDataset
    from pulse_interop.api.train import finetune, pretrain
    from pulse_interop.schemas.dataset import Dataset, open_dataset
    from pulse_interop.schemas.errors import InputError

__version__ = "0.3.0"

__all__ = [
    "Dataset",
    "InputError",
    "Model",
    "TorchDataset",
    "convert",
    "evaluate",
    "experiment",
    "export",
    "finetune",
    "inspect",
    "labels",
    "load_model",
    "open_dataset",
    "pretrain",
    "recalibrate",
]

_HOMES = {
    "Dataset": "schemas.dataset",
    "InputError": "schemas.errors",
    "Model": "api.predict",
    "TorchDataset": "api.torch_dataset",
    "convert": "api.convert",
    "evaluate": "api.evaluate",
    "experiment": "api.experiment",
    "export": "api.export",
    "finetune": "api.train",
    "inspect": "api.inspect",
    "labels": "api.labels",
    "load_model": "api.predict",
    "open_dataset": "schemas.dataset",
    "pretrain": "api.train",
    "recalibrate": "api.recalibrate",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


set_native_defaults()
register_with_transformers()
