"""What an OpenAPI document lets a client send, without component names or prose."""

from tests.released.comparison import REQUIRED


def describe_routes(document):
    return {
        f"{method.upper()} {path}": _describe_operation(operation, document["components"]["schemas"])
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    }


def _describe_operation(operation, components):
    described = {REQUIRED: []}
    for parameter in operation.get("parameters", ()):
        name = f"{parameter['name']} in {parameter['in']}"
        described[name] = _describe_schema(parameter["schema"], components)
        described[REQUIRED] += [name] * parameter.get("required", False)
    if body := operation.get("requestBody"):
        described["body"] = {
            media_type: _describe_schema(content["schema"], components)
            for media_type, content in body["content"].items()
        }
        described[REQUIRED] += ["body"] * body.get("required", False)
    return described


def _describe_schema(schema, components):
    """For each JSON type that is taken: its fields, items and choices. Also the default."""
    described = {"default": schema["default"]} if "default" in schema else {}
    if "$ref" in schema:
        return _describe_schema(components[schema["$ref"].rpartition("/")[2]], components) | described
    for alternative in schema.get("anyOf", []) + schema.get("oneOf", []):
        described |= _describe_schema(alternative, components)
    if "type" in schema:
        parts = {
            name: _describe_schema(each, components) for name, each in schema.get("properties", {}).items()
        }
        if schema["type"] == "object":
            parts[REQUIRED] = schema.get("required", [])
        if "items" in schema:
            parts["items"] = _describe_schema(schema["items"], components)
        described[schema["type"]] = parts | dict.fromkeys(schema.get("enum", ()), True)
    return described
