"""Print every command with its arguments and options, as far as a user's script depends on them."""

import json
from enum import Enum

import typer

from gemmtune.cli import app


def choices_of(parameter):
    # Newer releases of Typer keep the annotation where older ones have one of Click's types.
    if hasattr(parameter, "type"):
        return getattr(parameter.type, "choices", ())
    annotation = parameter.type_descriptor.annotation
    return list(annotation) if isinstance(annotation, type) and issubclass(annotation, Enum) else ()


def describe_parameter(parameter):
    variables = [parameter.envvar] if isinstance(parameter.envvar, str) else parameter.envvar or []
    facts = {
        "variables": dict.fromkeys(variables, True),
        "choices": {getattr(choice, "value", choice): True for choice in choices_of(parameter)},
        "is_flag": getattr(parameter, "is_flag", False),
        "repeats": parameter.multiple or parameter.nargs == -1,
    }
    return facts if parameter.required else facts | {"default": parameter.default}


def describe(command, context):
    parameters, required, place = {}, [], 0
    for parameter in command.get_params(context):
        if parameter.param_type_name == "argument":
            place += 1
            spellings = [f"argument {place}"]
        else:
            spellings = [*parameter.opts, *parameter.secondary_opts]
        for spelling in spellings:
            parameters[spelling] = describe_parameter(parameter)
            parameters[spelling]["negates"] = spelling in parameter.secondary_opts
        required += spellings[:1] * parameter.required
    described = {**parameters, "<required>": required}
    for name in command.list_commands(context) if hasattr(command, "list_commands") else ():
        child = command.get_command(context, name)
        described[name] = describe(child, child.context_class(child, parent=context))
    return described


root = typer.main.get_command(app)
print(json.dumps(describe(root, root.context_class(root, **root.context_settings)), default=str))
