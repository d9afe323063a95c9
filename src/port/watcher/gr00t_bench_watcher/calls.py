"""Runs one ttnn call for real, and has gr00t-bench compute the values of its results."""

import functools
import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ttnn

from . import buffers, describe, golden, host, link, place, signature, traces
from .link import SETTINGS, Json, Values

# Some calls differ at every token, by a position. Older ones are resolved again if they return.
MOST_KNOWN = 2048
QUEUE_KEYWORDS = ("cq_id", "queue_id")

numbers = itertools.count()
forgotten: list[int] = []


@dataclass
class Known:
    """A distinct call, which gr00t-bench has resolved once under this number."""

    number: int
    # The program then runs on while gr00t-bench computes, until it needs an answer.
    cannot_fail: bool = False

    def __del__(self, forgotten: list[int] = forgotten) -> None:
        forgotten.append(self.number)


known: dict[str, Known] = {}


def captured(run: Callable[[], Any]) -> tuple[Any, list[Json]]:
    """Returns the result, and the device operations that ttnn launched for it."""
    __tracebackhide__ = True
    graph = ttnn._ttnn.graph
    graph.begin_graph_capture(graph.RunMode.NORMAL)
    try:
        result = run()
    finally:
        nodes = graph.end_graph_capture()
    starts = (node for node in nodes if node["node_type"] == "function_start")
    return result, [
        {"name": node["params"]["name"], "attributes": "".join(node["arguments"][:1])}
        for node in starts
        if "::" not in node["params"]["name"]
    ]


def resolve(key: str, call: Json, results: list[Any]) -> Known:
    if len(known) >= MOST_KNOWN:
        del known[next(iter(known))]
    new = known[key] = Known(next(numbers))
    gone, forgotten[:] = list(forgotten), []
    described = [describe.tensor(result) for result in results]
    link.ask("resolve", number=new.number, call=call | {"results": described}, forgotten=gone)
    return new


def ids(tensors: list[Any]) -> list[int]:
    return [tensor.buffer_unique_id() for tensor in tensors]


def read_card(tensors: list[Any]) -> list[Values]:
    return [host.values(tensor.cpu()) for tensor in tensors]


def watch(
    name: str, function: Any, operation: Any, run: Callable[[], Any], args: Any, kwargs: Any
) -> Any:
    """`run` makes the call. `function` has its signature, and `operation` its golden function."""
    __tracebackhide__ = True
    kwargs = {key: value for key, value in kwargs.items() if key not in QUEUE_KEYWORDS}
    inputs: list[Any] = []
    stated = describe.argument([args, kwargs], inputs)
    if not all(tensor.is_allocated() for tensor in inputs):
        return run()
    # The call may free an input, so all that is wanted of them is read first.
    input_ids, described = ids(inputs), [describe.tensor(tensor) for tensor in inputs]
    device: Any = inputs[0].device() if inputs else None
    taken, size = buffers.l1_use(device) if inputs else (0, 0)
    key = json.dumps([name, stated, described, taken, size])
    if key in known:
        result = run()
        results, call = list(describe.device_tensors(result)), known[key]
    else:
        named = name_arguments(function, args, kwargs)
        result, launches = captured(run)
        results = list(describe.device_tensors(result))
        if not results and not launches:
            return result
        device = device if inputs else results[0].device()
        facts = {"name": name, "inputs": described, "launches": launches, "l1_taken": taken}
        facts["l1_taken_after"], facts["l1_size"] = buffers.l1_use(device)
        facts["grid"] = describe.argument(device.compute_with_storage_grid_size(), [])
        facts["shares"] = [
            input_ids.index(own) if own in input_ids else None for own in ids(results)
        ]
        call = resolve(key, facts | named, results)

    fields = {"place": place.here(), "inputs": input_ids, "results": ids(results)}
    freed = buffers.note(results)
    golden.note_prepared(name, kwargs, ids(results), freed)

    def stand_in() -> Callable[[], list[Values]]:
        facts = zip(inputs, input_ids, described, strict=True)
        given = {id(x): golden.Placeholder.of(x, own, form) for x, own, form in facts}
        made = [golden.Placeholder.of(x, x.buffer_unique_id(), describe.tensor(x)) for x in results]
        arguments = golden.replaced((args, kwargs), lambda value: given.get(id(value), value))
        return functools.partial(approximate, operation, arguments, made)

    if traces.capturing:
        traces.record(functools.partial(compute, call, name, fields, stand_in()), results, freed)
    elif SETTINGS["on_device"] and results:
        link.ask("compute", *read_card(results), number=call.number, freed=freed, **fields)
    else:
        compute(call, name, fields, lambda: stand_in()(), freed)
    return result


def name_arguments(function: Any, args: Any, kwargs: Any) -> Json:
    """The arguments by name, with ttnn's defaults, and the names of those that differ from them."""
    bound = signature.bind(function, args, kwargs)
    if bound is None:
        return {"arguments": {}, "stated": ["arguments that fit no known signature"]}
    given, defaults = bound
    # Tensors must keep the numbers that the order of the call gave them.
    in_order = [*itertools.islice(given, len(args)), *kwargs]
    arguments = describe.argument({name: given[name] for name in in_order}, [])
    usual = describe.argument(defaults, [])
    stated = [name for name in arguments if name not in usual or arguments[name] != usual[name]]
    return {"arguments": usual | arguments, "stated": stated}


def approximate(operation: Any, arguments: Any, results: list[golden.Placeholder]) -> list[Values]:
    """The rounded values of as many results as the golden function gives, then their references."""
    if getattr(operation, "golden_function", None) is None:
        raise LookupError("ttnn has no golden function for it")
    try:
        arrays = golden.evaluate(operation, arguments, results, False)
        rounded = [golden.rounded(*pair) for pair in zip(arrays, results, strict=False)]
        references = (
            golden.evaluate(operation, arguments, results, True) if SETTINGS["check"] else []
        )
    except Exception as error:
        raise LookupError(f"ttnn's golden function failed: {error}") from error
    return [*rounded, *references]


def compute(
    call: Known, name: str, fields: Json, stand_in: Callable[[], list[Values]], freed: list[int]
) -> None:
    if call.cannot_fail:
        link.tell("compute", number=call.number, freed=freed, unawaited=True, **fields)
        return
    reply, _ = link.ask("compute", number=call.number, freed=freed, **fields)
    call.cannot_fail = reply["cannot_fail"]
    if not reply["inexact"]:
        return
    try:
        values = stand_in()
    except LookupError as error:
        link.stop(fields["place"], name, f"{reply['inexact']}, and {error}")
    link.ask("stand_in", *values, number=call.number, reason=reply["inexact"], **fields)
