"""What would break a program that was written for a release. Each check yields its complaints."""

import dataclasses
import inspect
from inspect import Parameter

STARRED = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


def fields_of(item):
    return dataclasses.fields(item) if dataclasses.is_dataclass(item) else ()


def released_parameters(text):
    # Each factory in the release makes an empty dict.
    return inspect.signature(eval(f"lambda {text.replace('<factory>', '{}')}: None")).parameters


def present_parameters(function):
    parameters = {name: item for name, item in inspect.signature(function).parameters.items() if name != "self"}
    for field in fields_of(function):
        if field.name in parameters and field.default_factory is not dataclasses.MISSING:
            parameters[field.name] = parameters[field.name].replace(default=field.default_factory())
    return parameters


def places(parameters):
    """Give the position of each argument that has one, and of ``*``."""
    kinds = (*POSITIONAL, Parameter.VAR_POSITIONAL)
    names = ["*" if item.kind in STARRED else item.name for item in parameters.values() if item.kind in kinds]
    return {name: place for place, name in enumerate(names)}


def broken_calls(released, present):
    for name, place in places(released).items():
        if places(present).get(name) != place:
            yield f"{name} is no longer at position {place}"
    for name, old in released.items():
        new = present.get(name)
        if old.kind in STARRED:
            if old.kind not in [item.kind for item in present.values()]:
                yield f"{old} is gone"
        elif new is None or new.kind not in NAMED:
            yield f"{name} is no keyword any more"
        elif old.default is not old.empty and repr(new.default) != repr(old.default):
            yield f"{name} has lost its default {old.default!r}"
    for name, new in present.items():
        if name not in released and new.default is new.empty and new.kind not in STARRED:
            yield f"{name} is new and required"


def broken_member(owner, entry):
    """Hold an object or a class to ``name`` or ``name(arguments)``."""
    name, is_called, arguments = entry.removesuffix(")").partition("(")
    member = getattr(owner, name, None)
    if not hasattr(owner, name) and name not in [field.name for field in fields_of(owner)]:
        yield "is gone"
    elif is_called and not callable(member):
        yield "can't be called"
    elif is_called:
        yield from broken_calls(released_parameters(arguments), present_parameters(member))
    elif inspect.isfunction(member) or inspect.ismethod(member):
        yield "has become a method"


def broken_name(modules, line):
    """Hold modules to a line such as ``wb.Graph.node(name)``."""
    path = line.partition("(")[0]
    top, *middle, name = path.split(".")
    owner = modules[top]
    for part in middle:
        owner = getattr(owner, part, None)
    if inspect.ismodule(owner) and name not in owner.__all__:
        yield "is not in __all__"
    yield from broken_member(owner, name + line.removeprefix(path))


def usage(command):
    """Describe each argument of a command by its position, and each flag by every spelling."""
    arguments = [item for item in command.params if item.param_type_name == "argument"]
    found = {f"argument {place}": _facts(item) for place, item in enumerate(arguments, 1)}
    for flag in (item for item in command.params if item not in arguments):
        found |= dict.fromkeys(flag.opts, _facts(flag))
        found |= dict.fromkeys(flag.secondary_opts, _facts(flag) | {"takes": "nothing, and turns off"})
    if command.context_settings.get("ignore_unknown_options") and command.context_settings.get("allow_extra_args"):
        found["any other"] = {"takes": "anything"}
    return found


def _facts(parameter):
    facts = {"takes": "nothing" if getattr(parameter, "is_flag", False) else "a value"}
    if parameter.multiple or parameter.nargs != 1:
        facts["repeats"] = True
    if parameter.required:
        facts["required"] = True
    elif parameter.default is not None:
        facts["default"] = str(parameter.default)
    return facts


def broken_usage(released, present):
    for name, old in released.items():
        new = present.get(name)
        if new is None:
            yield f"{name} is gone"
        elif new["takes"] != old["takes"]:
            yield f"{name} no longer takes {old['takes']}"
        elif old.get("repeats") and not new.get("repeats"):
            yield f"{name} no longer repeats"
        elif not old.get("required") and new.get("default") != old.get("default"):
            yield f"{name} has another default"
    for name, new in present.items():
        if new.get("required") and not released.get(name, {}).get("required"):
            yield f"{name} has become required"
