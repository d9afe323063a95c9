"""Gives a call's arguments the names, and the defaults, of ttnn's own signature."""

import ast
import functools
import re
from collections.abc import Iterator
from inspect import Parameter, Signature
from typing import Any

import ttnn


def parse(text: str, defaults: tuple[Any, ...] | None) -> Signature:
    """nanobind writes a default as its place in `defaults`."""
    (function,) = ast.parse(re.sub(r"\\=?(\d+)", r"\1", text) + ": ...").body
    assert isinstance(function, ast.FunctionDef)
    found = function.args
    positional = [*found.posonlyargs, *found.args]
    places = [None] * (len(positional) - len(found.defaults)) + found.defaults + found.kw_defaults
    parameters = [
        Parameter(
            argument.arg,
            Parameter.POSITIONAL_OR_KEYWORD if argument in positional else Parameter.KEYWORD_ONLY,
            default=defaults[ast.literal_eval(place)] if place and defaults else Parameter.empty,
            annotation=ast.unparse(argument.annotation) if argument.annotation else "",
        )
        for argument, place in zip(positional + found.kwonlyargs, places, strict=True)
    ]
    return Signature([parameter for parameter in parameters if parameter.name != "self"])


@functools.cache
def overloads(function: Any) -> list[Signature]:
    def readable() -> Iterator[Signature]:
        own = function if hasattr(function, "__nb_signature__") else function.__call__
        for text, _, defaults in getattr(own, "__nb_signature__", ()):
            try:
                yield parse(text, defaults)
            except (SyntaxError, ValueError):
                continue

    return list(readable())


def fits(value: Any, annotation: str) -> bool:
    """Tells overloads apart well enough to name the arguments. ttnn has accepted them already."""
    kinds = {kind.strip().split("[")[0].rsplit(".")[-1] for kind in annotation.split("|")}
    if isinstance(value, ttnn.Tensor):
        return bool(kinds & {"Tensor", "object", ""})
    if isinstance(value, int | float):
        return bool(kinds & {"int", "float", "bool", "object", "Number"})
    if isinstance(value, list | tuple):
        return bool(kinds - {"Tensor", "int", "float", "bool", "None"})
    return "None" in kinds if value is None else bool(kinds - {"Tensor", "None"})


def bind(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """Returns the given arguments and all defaults by name, or None if no signature is known."""
    for signature in overloads(function):
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError:
            continue
        parameters = signature.parameters
        if all(fits(value, parameters[name].annotation) for name, value in given.items()):
            has_default = (each for each in parameters.values() if each.default is not each.empty)
            return given, {each.name: each.default for each in has_default}
    return None
