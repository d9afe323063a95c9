"""Puts the watcher between the program and ttnn."""

import ctypes
import functools
import importlib.metadata
import math
import sys
import threading
from collections.abc import Callable
from typing import Any

import ttnn

from . import calls, describe, link, place, traces, transfers

Hook = Callable[..., Any]

TRANSFERS: dict[str, Hook] = {
    "ttnn.to_device": transfers.to_device,
    "ttnn.from_device": transfers.from_device,
    "ttnn.copy_host_to_device_tensor": transfers.copy_to_device,
    "ttnn.copy_device_to_host_tensor": transfers.copy_to_host,
    "ttnn.copy_host_to_device_tensor_partial": transfers.unmodelled,
    **dict.fromkeys(("ttnn.zeros", "ttnn.ones", "ttnn.full", "ttnn.arange"), transfers.create),
    "ttnn.from_buffer": transfers.create,
}
READING_METHODS = ("to_torch", "to_numpy", "to_list", "item")
METHODS: dict[str, Hook] = {
    "__init__": transfers.construct,
    "cpu": transfers.from_device,
    "to_torch_with_padded_shape": transfers.read_padded,
    "extract_shard": transfers.unmodelled,
    **dict.fromkeys((*READING_METHODS, "__repr__"), transfers.through_host),
}
# These are written in Python, from calls that are watched in their turn.
COMPOSED = {"from_torch", "to_torch", "as_tensor", "load_tensor", "dump_tensor"}
COMPOSED |= {"pearson_correlation_coefficient"}
KEEP_VALUES = {"to_layout", "to_dtype", "reshape", "unsqueeze_to_4D", "unsqueeze", "squeeze"}


class Thread(threading.local):
    # The watcher's own use of ttnn, and what a watched call does inside, is not watched.
    is_inside = False
    # The call that the program wrote, if it is composed of others.
    outer: str | None = None


thread = Thread()


def guarded(name: str, hook: Hook, real: Any) -> Hook:
    def call(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if thread.is_inside:
            return real(*args, **kwargs)
        with link.lock:
            thread.is_inside = True
            try:
                return hook(thread.outer or name, real, *args, **kwargs)
            finally:
                thread.is_inside = False

    return call


def composed(name: str, real: Any, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    outer = thread.outer
    thread.outer = outer or name
    try:
        return real(*args, **kwargs)
    finally:
        thread.outer = outer


def computed(operation: Any, name: str, real: Any, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    name = operation.python_fully_qualified_name
    run = functools.partial(real, *args, **kwargs)
    result = calls.watch(name, operation.function, operation, run, args, kwargs)
    is_on_host = isinstance(result, ttnn.Tensor) and not describe.is_on_device(result)
    if is_on_host and name.removeprefix("ttnn.") in KEEP_VALUES:
        transfers.derived(name, transfers.first(args, kwargs), result)
    return result


def hook_operations(kind: Any) -> None:
    real_call = kind.__call__

    @functools.cache
    def hooked(operation: Any) -> Hook:
        name, real = operation.python_fully_qualified_name, functools.partial(real_call, operation)
        if name.removeprefix("ttnn.") in COMPOSED or name.startswith("ttnn.Tensor."):
            return functools.partial(composed, name, real)
        hook = TRANSFERS.get(name) or functools.partial(computed, operation)
        return real if name == "ttnn.deallocate" else guarded(name, hook, real)

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return hooked(self)(*args, **kwargs)

    kind.__call__ = call


def moved(name: str, real: Any, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`Tensor.to` uploads a host tensor or changes its layout, and leaves any other alone."""
    __tracebackhide__ = True
    if describe.is_on_device(tensor):
        return real(tensor, *args, **kwargs)
    return transfers.to_device(name, real, tensor, *args, **kwargs)


def reshaped(name: str, real: Any, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`Tensor.reshape` takes a shape whole or size by size, and is `ttnn.reshape` within."""
    __tracebackhide__ = True
    run = functools.partial(real, tensor, *args, **kwargs)
    sizes = [*args, *kwargs.values()]
    shape = sizes if all(isinstance(size, int) for size in sizes) else list(sizes[0])
    operation = ttnn.reshape
    result = calls.watch("ttnn.reshape", operation.function, operation, run, (tensor, shape), {})
    if not describe.is_on_device(result):
        transfers.derived(name, tensor, result)
    return result


def opened(name: str, real: Any, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    given = (*args, *kwargs.values())
    chips = [math.prod(shape) for shape in given if isinstance(shape, ttnn.MeshShape)]
    chips += [len(ids) for ids in given if isinstance(ids, list)]
    if max(chips, default=1) > 1:
        link.stop(place.here(), name, f"it opens {max(chips)} chips, and only one is modelled")
    return real(*args, **kwargs)


def replace(name: str, make: Callable[[Any], Hook]) -> None:
    """Replaces a plain function in every module of ttnn that has imported it."""
    real = getattr(ttnn, name)
    hook = make(real)
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] == "ttnn" and vars(module).get(name) is real:
            setattr(module, name, hook)


def replayed(name: str, real: Any, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    return traces.HOOKS[name.removeprefix("ttnn.")](real, *args, **kwargs)


def drop_constructor_shortcut(kind: type) -> None:
    """nanobind constructs through the type's `tp_vectorcall`, which skips a hooked `__init__`."""
    slots_before = 50
    ctypes.c_void_p.from_address(id(kind) + slots_before * ctypes.sizeof(ctypes.c_void_p)).value = 0


def install() -> None:
    drop_constructor_shortcut(ttnn.Tensor)
    hook_operations(ttnn.decorators.FastOperation)
    hook_operations(ttnn.decorators.Operation)
    for name, hook in (METHODS | {"to": moved, "reshape": reshaped}).items():
        real = getattr(ttnn.Tensor, name)
        setattr(ttnn.Tensor, name, guarded(f"ttnn.Tensor.{name}", hook, real))
    files = ttnn._ttnn.tensor
    for name, hook in ("load", transfers.create), ("dump", transfers.through_host):
        real = getattr(files, f"{name}_tensor_flatbuffer")
        setattr(files, f"{name}_tensor_flatbuffer", guarded(f"ttnn.{name}_tensor", hook, real))
    functions: dict[str, Hook] = dict.fromkeys(traces.HOOKS, replayed)
    functions |= dict.fromkeys(("open_mesh_device", "CreateDevices"), opened)
    functions["distribute_tensor"] = transfers.to_device
    for name, hook in functions.items():
        replace(name, functools.partial(guarded, f"ttnn.{name}", hook))
    link.ask("started", ttnn_version=version())


def version() -> str | None:
    try:
        return importlib.metadata.version("ttnn")
    except importlib.metadata.PackageNotFoundError:
        return None
