"""Write the JSON Schemas in this folder from the code: `python schemas/generate.py`."""

import json
import math
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from pulse_interop.model.settings import Between
from pulse_interop.schemas.manifest import Manifest
from pulse_interop.tasks.definitions import TaskFile
from pulse_interop.training.settings import Settings

FILES = {
    "dataset.schema.json": Manifest,
    "tasks.schema.json": TaskFile,
    "training.schema.json": Settings,
}


class Generator(GenerateJsonSchema):
    def dataclass_schema(self, schema: Any) -> dict[str, Any]:
        """Refuse unknown keys and state each number's range, as the dataclasses' readers do."""
        described = super().dataclass_schema(schema) | {"additionalProperties": False}
        for name, hint in get_type_hints(schema["cls"], include_extras=True).items():
            for limits in getattr(hint, "__metadata__", ()):
                if isinstance(limits, Between):
                    described["properties"][name]["minimum"] = limits.low
                    if math.isfinite(limits.high):
                        described["properties"][name]["maximum"] = limits.high
        return described

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_text(kind: type) -> str:
    schema = TypeAdapter(kind).json_schema(schema_generator=Generator)
    return json.dumps({"$schema": Generator.schema_dialect} | schema, indent=2) + "\n"


if __name__ == "__main__":
    for name, kind in FILES.items():
        Path(__file__).with_name(name).write_text(schema_text(kind), encoding="utf-8")
