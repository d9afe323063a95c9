"""A trace is the list of calls that were made during its capture, which run at each replay."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ttnn

from . import buffers, link, place
from .link import SETTINGS


@dataclass
class Trace:
    # Each step takes the buffers that have been freed.
    steps: list[Callable[[list[int]], None]] = field(default_factory=list)
    # The buffer that the trace means at each address that it writes.
    writes: dict[buffers.Address, set[int]] = field(default_factory=dict)
    freed: list[int] = field(default_factory=list)


capturing: list[Trace] = []
traces: dict[str, Trace] = {}
begun = [0]


def record(step: Callable[[list[int]], None], results: list[Any], freed: list[int]) -> None:
    trace = capturing[-1]
    trace.steps.append(step)
    trace.freed += freed
    for result in results:
        trace.writes.setdefault(buffers.address(result), set()).add(result.buffer_unique_id())


def refuse_transfer(what: str) -> None:
    """A card refuses this itself, but the mock never learns of the capture."""
    __tracebackhide__ = True
    if capturing and not SETTINGS["on_device"]:
        raise RuntimeError(f"{what} are not supported during trace capture.")


def find(trace_id: Any) -> Trace:
    __tracebackhide__ = True
    if repr(trace_id) not in traces:
        raise RuntimeError(f"{trace_id} does not exist; it may have been released")
    return traces[repr(trace_id)]


def begin(real: Any, mesh_device: Any, **options: Any) -> Any:
    begun[0] += 1
    is_real = SETTINGS["on_device"]
    trace_id = real(mesh_device, **options) if is_real else ttnn.MeshTraceId(begun[0] - 1)
    capturing.append(traces.setdefault(repr(trace_id), Trace()))
    return trace_id


def end(real: Any, mesh_device: Any, trace_id: Any, **options: Any) -> None:
    find(trace_id)
    capturing.clear()
    if SETTINGS["on_device"]:
        real(mesh_device, trace_id, **options)


def execute(real: Any, mesh_device: Any, trace_id: Any, **options: Any) -> None:
    trace = find(trace_id)
    if SETTINGS["on_device"]:
        real(mesh_device, trace_id, **options)
    for step in trace.steps:
        step([])
    freed = trace.freed + buffers.sweep(mesh_device)
    owners = buffers.owners
    overwritten = [
        owners[at] for at, own in trace.writes.items() if at in owners and owners[at] not in own
    ]
    freed += set().union(*trace.writes.values()) - set(owners.values())
    link.ask("replayed", place=place.here(), freed=freed, overwritten=overwritten)


def release(real: Any, mesh_device: Any, trace_id: Any) -> None:
    traces.pop(repr(trace_id), None)
    if SETTINGS["on_device"]:
        real(mesh_device, trace_id)


def is_capturing(real: Any, device: Any) -> bool:
    return bool(capturing)


HOOKS: dict[str, Callable[..., Any]] = {
    "begin_trace_capture": begin,
    "end_trace_capture": end,
    "execute_trace": execute,
    "release_trace": release,
    "is_trace_capture_active": is_capturing,
}
