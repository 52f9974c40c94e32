"""The types of `willfit.results` as JSON Schema."""

from typing import Any, Literal, get_args, get_origin, get_type_hints

from willfit.results import Record

Schema = dict[str, Any]

PLAIN: dict[object, str] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    type(None): "null",
    Record: "object",
}


def schema_of(answer: type[Record]) -> Schema:
    """It allows other keys too, since a later release may add some."""
    definitions: dict[str, Schema] = {}

    def describe(kind: Any) -> Schema:
        origin, inner = get_origin(kind), get_args(kind)
        if kind is Any:
            return {}
        if origin is Literal:
            return {"enum": list(inner)}
        if origin is list:
            return {"type": "array", "items": describe(inner[0])}
        if origin is dict:
            return {"type": "object", "additionalProperties": describe(inner[1])}
        if origin:
            return {"anyOf": [describe(choice) for choice in inner]}
        if kind in PLAIN:
            return {"type": PLAIN[kind]}
        if kind.__name__ not in definitions:
            fields = {name: describe(field) for name, field in get_type_hints(kind).items()}
            definitions[kind.__name__] = {"type": "object", "properties": fields, "required": list(fields)}
        return {"$ref": f"#/$defs/{kind.__name__}"}

    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **describe(answer), "$defs": definitions}
