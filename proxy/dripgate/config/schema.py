"""The JSON Schema of the file, for editors.

It checks names and shapes. Any value may be written as text or come from the environment, so the
values themselves are left to `dripgate check`.
"""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from dripgate.config.settings import Config


class _FileSchemaGenerator(GenerateJsonSchema):
    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        # An optional setting may be left blank. Its default is left out, since that is the parsed
        # value (15000) and not what one writes (15s).
        return self.get_union_of_schemas([self.generate_inner(schema["schema"]), {"type": "null"}])

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    schema = Config.model_json_schema(schema_generator=_FileSchemaGenerator)
    return {"$schema": _FileSchemaGenerator.schema_dialect, **schema, "title": "dripgate"}
