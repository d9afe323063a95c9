"""Gives ttnn calls as Python source, and writes its verdicts and its signatures.

Each line of CALLS has a `call` and its `inputs`. A verdict has ttnn's `error`, and `buffers`: the
most bytes of circular buffers that one of the call's programs takes.

Usage: calls.py CALLS.jsonl VERDICTS.jsonl SIGNATURES.json NAME...
"""

import ast
import functools
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ttnn
from verdicts import Json, cause, programs


def span(buffers: list[int]) -> int:
    """Each buffer starts at a multiple of 64 bytes."""
    return functools.reduce(lambda end, size: -(-end // 64) * 64 + size, buffers, 0)


def verdict(device: Any, line: Json) -> Json:
    def allocate(shape: list[int], *form: str) -> Any:
        dtype, layout, memory = (eval(part, {"ttnn": ttnn}) for part in form)
        return ttnn.allocate_tensor_on_device(ttnn.Shape(shape), dtype, layout, device, memory)

    names = {"ttnn": ttnn, "device": device}
    try:
        inputs = {name: allocate(*tensor) for name, tensor in line["inputs"].items()}
        call: Callable[[], Any] = eval(f"lambda: {line['call']}", names | inputs)
        device.clear_program_cache()
        # A capture allocates nothing, so these results hold the L1 that its own would take.
        _results = call()
        device.clear_program_cache()
        return {"error": None, "buffers": max(map(span, programs(call)), default=0)}
    except RuntimeError as error:
        return {"error": cause(error).splitlines()[0][:200]}


def signature(name: str) -> dict[str, str]:
    """The parameters of all overloads, with the first default of each."""
    target: Any = functools.reduce(getattr, name.split("."), ttnn)
    function = target.function.__call__ if hasattr(target, "function") else target.__init__
    parameters: dict[str, str] = {}
    for text, _, defaults in function.__nb_signature__:
        # nanobind writes each default as a backslash and its number.
        definition = ast.parse(re.sub(r"= \\=?(\d+)", r"= \1", f"{text}: ...")).body[0]
        assert isinstance(definition, ast.FunctionDef)
        listed = definition.args
        places = [None] * (len(listed.args) - len(listed.defaults)) + listed.defaults
        for argument, place in zip(
            listed.args + listed.kwonlyargs, places + listed.kw_defaults, strict=True
        ):
            value = "..." if place is None else str(defaults[ast.literal_eval(place)])
            # An object's address differs from run to run.
            parameters.setdefault(argument.arg, re.sub(r" at 0x\w+", "", value))
    del parameters["self"]
    return parameters


def main(calls: str, verdicts: str, signatures: str, *names: str) -> None:
    rows = (f"{json.dumps(name)}: {json.dumps(signature(name))}" for name in names)
    Path(signatures).write_text("{\n" + ",\n".join(rows) + "\n}\n")
    device = ttnn.open_device(device_id=0, l1_small_size=32768)
    with Path(verdicts).open("w") as out:
        for line in Path(calls).read_text().splitlines():
            print(json.dumps(verdict(device, json.loads(line))), file=out, flush=True)
    ttnn.close_device(device)


if __name__ == "__main__":
    main(*sys.argv[1:])
