"""The values of tensors on the host, which are ttnn's own work and need no emulation."""

import ctypes
import sys
from typing import Any

import numpy as np
import ttnn

from .link import SETTINGS, Values

# Each host tensor that a conversion rounded, with the values that the program gave for it.
sources: dict[int, tuple[Any, Values]] = {}
# The copies of device tensors whose padding is zero here, and may not be on a card.
without_padding: dict[int, tuple[Any]] = {}
FLOATS = (ttnn.bfloat16, ttnn.bfloat8_b, ttnn.bfloat4_b, ttnn.float32)


def values(tensor: Any) -> Values:
    """Integers travel as floats too, which is exact up to 2^24."""
    if tensor.dtype == ttnn.bfloat16:
        tensor = ttnn.to_dtype(tensor, ttnn.float32)
    return np.asarray(tensor.to_numpy(), np.float32)


def is_padded(tensor: Any) -> bool:
    is_tiled = tensor.layout == ttnn.TILE_LAYOUT
    return bool(is_tiled and tensor.shape != tensor.padded_shape)


def padding(tensor: Any) -> str | None:
    """What lies past the last row and column of its tiles, if that is known."""
    whole = tensor.padded_shape
    if not tensor.shape or not is_padded(tensor):
        return "0"
    if id(tensor) in without_padding:
        return None
    return str(float(values(ttnn.reshape(tensor, whole, whole)).reshape(-1)[-1]))


def loses_integers(tensor: Any, held: Values) -> bool:
    return tensor.dtype not in FLOATS and bool(np.abs(held).max(initial=0) >= 1 << 24)


def tensor_of(held: Values, shape: Any, dtype: Any, layout: Any) -> Any:
    array = held.reshape(tuple(shape))
    if dtype not in FLOATS:
        array = array.astype(np.uint32 if dtype == ttnn.uint32 else np.int32)
    return ttnn.Tensor(array, dtype, layout=layout)


def as_given(array: Any) -> Values | None:
    """The values of a torch tensor or an array, if the run wants them for its f64 reference."""
    if not SETTINGS["check"] or not hasattr(array, "shape") or isinstance(array, ttnn.Tensor):
        return None
    if hasattr(array, "detach"):
        array = array.detach().float().numpy()
    return np.asarray(array, np.float32)


def forget_dropped(known: dict[int, Any]) -> None:
    """ttnn's tensors take no weak references, so one that only `known` holds counts as dropped."""
    for key in [key for key, entry in known.items() if sys.getrefcount(entry[0]) <= 2]:
        del known[key]


def note_lost_padding(tensor: Any) -> None:
    forget_dropped(without_padding)
    without_padding[id(tensor)] = (tensor,)


def remember(tensor: Any, given: Values | None) -> None:
    forget_dropped(sources)
    if given is not None and given.size == tensor.logical_volume() and tensor.dtype in FLOATS:
        sources[id(tensor)] = (tensor, given)


def source(tensor: Any) -> Values | None:
    return sources[id(tensor)][1] if id(tensor) in sources else None


def raw_bytes(buffer: Any) -> Any:
    """A host buffer's own memory. numpy would hand it over as read-only."""
    array = np.from_dlpack(buffer)
    return np.ctypeslib.as_array((ctypes.c_uint8 * array.nbytes).from_address(array.ctypes.data))
