"""The calls that carry values between the host and the device."""

from collections.abc import Callable
from typing import Any

import ttnn

from . import buffers, describe, host, link, place, traces
from .link import SETTINGS, Values

Run = Callable[..., Any]


def send(name: str, tensor: Any, values: list[Values], **fields: Any) -> None:
    link.ask(
        "write",
        *values,
        place=place.here(),
        name=name,
        buffer=tensor.buffer_unique_id(),
        tensor=describe.tensor(tensor),
        freed=buffers.note([tensor]),
        **fields,
    )


def write(name: str, tensor: Any, on_host: Any, given: Values | None, **fields: Any) -> Any:
    """Gives `tensor` the values of `on_host`, which were rounded from those `given`."""
    held = host.values(on_host)
    if host.loses_integers(on_host, held):
        link.stop(place.here(), name, "integers from 2^24 up are not modelled")
    if given is not None and (given.size != held.size or on_host.dtype not in host.FLOATS):
        given = None
    values = [held] if given is None else [held, given]
    send(name, tensor, values, padding=host.padding(on_host), **fields)
    return tensor


def is_plain_upload(tensor: Any, kwargs: dict[str, Any]) -> bool:
    """gr00t-bench rounds these values as ttnn's host code does, and far sooner."""
    source = kwargs.get("tensor")
    return (
        str(getattr(source, "dtype", None)) in ("torch.float32", "torch.bfloat16")
        and tensor.dtype in host.FLOATS
        and tuple(tensor.shape) == getattr(source, "shape", None)
        and not any(map(kwargs.get, ("pad_value", "col_tilize", "enable_bfloat_opt", "tile")))
    )


def read(name: str, tensor: Any, with_padding: bool = False) -> Any:
    """Returns a host tensor with the values that a card would hold."""
    __tracebackhide__ = True
    traces.refuse_transfer("Reads")
    real = tensor.cpu() if SETTINGS["on_device"] or not tensor.is_allocated() else None
    reply, held = link.ask(
        "read",
        *([] if real is None else [host.values(real)]),
        place=place.here(),
        name=name,
        buffer=tensor.buffer_unique_id(),
        tensor=describe.tensor(tensor),
        with_padding=with_padding and real is None,
    )
    if real is not None:
        return real
    shape = tensor.padded_shape if with_padding else tensor.shape
    copy = host.tensor_of(held, shape, tensor.dtype, tensor.layout)
    if reply["has_padding"] and host.is_padded(copy):
        host.note_lost_padding(copy)
    return copy


def read_padded(name: str, run: Run, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For the call that returns a tensor's padding too."""
    __tracebackhide__ = True
    if describe.is_on_device(tensor) and tensor.is_allocated():
        tensor = read(name, tensor, with_padding=host.is_padded(tensor))
    elif id(tensor) in host.without_padding:
        link.ask("read_lost_padding", place=place.here(), name=name)
    return run(tensor, *args, **kwargs)


def derived(name: str, source: Any, result: Any) -> None:
    """Passes on what is known of a host tensor to another form of it."""
    __tracebackhide__ = True
    host.remember(result, host.source(source))
    if id(source) not in host.without_padding:
        return
    if result.logical_volume() > source.logical_volume():
        link.ask("read_lost_padding", place=place.here(), name=name)
    if host.is_padded(result):
        host.note_lost_padding(result)


def without_device(args: Any, kwargs: Any) -> tuple[list[Any], dict[str, Any]]:
    """The arguments that make the same tensor on the host. A 1x1 mesh maps nothing."""
    of_device = (ttnn.MeshDevice, ttnn.CppTensorToMesh)
    return (
        [None if isinstance(value, of_device) else value for value in args],
        {name: value for name, value in kwargs.items() if not isinstance(value, of_device)},
    )


def first(args: Any, kwargs: Any) -> Any:
    tensors = (value for value in (*args, *kwargs.values()) if isinstance(value, ttnn.Tensor))
    return next(tensors, None)


def construct(name: str, run: Run, tensor: Any, /, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    run(tensor, *args, **kwargs)
    if first(args, kwargs) is not None:
        return
    if describe.is_on_device(tensor) and is_plain_upload(tensor, kwargs):
        traces.refuse_transfer("Writes")
        values = kwargs["tensor"].detach().float().numpy()
        send(name, tensor, [values], converter="host", padding="0")
        return
    given = host.as_given(args[0] if args else kwargs.get("tensor"))
    if kwargs.get("col_tilize"):
        given = None
    if not describe.is_on_device(tensor):
        host.remember(tensor, None if given is None else given.copy())
        return
    traces.refuse_transfer("Writes")
    host_args, host_kwargs = without_device(args, kwargs)
    is_block = tensor.dtype in (ttnn.bfloat8_b, ttnn.bfloat4_b)
    converter = None
    if is_block and kwargs.get("enable_bfloat_opt") and kwargs.get("mesh_mapper"):
        host_kwargs["data_type"], converter, given = ttnn.float32, "device", None
    write(name, tensor, ttnn.Tensor(*host_args, **host_kwargs), given, converter=converter)


def create(name: str, run: Run, /, *args: Any, **kwargs: Any) -> Any:
    """For calls that make a tensor from a file or a constant, as they would on the host."""
    __tracebackhide__ = True
    result = run(*args, **kwargs)
    if not describe.is_on_device(result):
        return result
    traces.refuse_transfer("Writes")
    host_args, host_kwargs = without_device(args, kwargs)
    return write(name, result, run(*host_args, **host_kwargs), None)


def to_device(name: str, run: Run, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    source, result = first(args, kwargs), run(*args, **kwargs)
    if not describe.is_on_device(result):
        derived(name, source, result)
        return result
    traces.refuse_transfer("Writes")
    return write(name, result, source, host.source(source))


def from_device(name: str, run: Run, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    tensor = first(args, kwargs)
    return read(name, tensor) if describe.is_on_device(tensor) else run(*args, **kwargs)


def through_host(name: str, run: Run, /, *args: Any, **kwargs: Any) -> Any:
    """For calls that read a tensor in order to show, convert or save it."""
    __tracebackhide__ = True

    def on_host(value: Any) -> Any:
        is_readable = describe.is_on_device(value) and value.is_allocated()
        return read(name, value) if is_readable else value

    return run(*map(on_host, args), **{key: on_host(value) for key, value in kwargs.items()})


def copy_to_device(
    name: str, run: Run, /, host_tensor: Any, device_tensor: Any, *args: Any, **kwargs: Any
) -> None:
    __tracebackhide__ = True
    traces.refuse_transfer("Writes")
    run(host_tensor, device_tensor, *args, **kwargs)
    write(name, device_tensor, host_tensor, host.source(host_tensor))


def copy_to_host(
    name: str, run: Run, /, device_tensor: Any, host_tensor: Any, *args: Any, **kwargs: Any
) -> None:
    __tracebackhide__ = True
    run(device_tensor, host_tensor, *args, **kwargs)
    origin = ttnn.MeshCoordinate(0, 0)
    tensors = (host_tensor, read(name, device_tensor))
    target, held = (host.raw_bytes(each.host_buffer().get_shard(origin)) for each in tensors)
    target[:] = held


def unmodelled(name: str, run: Run, /, *args: Any, **kwargs: Any) -> Any:
    link.stop(place.here(), name, "it moves values in a way that is not modelled")
