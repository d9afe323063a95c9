"""ttnn's objects as JSON."""

import enum
import functools
import math
import numbers
from collections.abc import Iterator
from typing import Any

import ttnn

from .link import Json

PLAIN = {type(None), bool, int}
SEQUENCES = (list, tuple, ttnn.Shape)


def is_on_device(value: Any) -> bool:
    return isinstance(value, ttnn.Tensor) and value.storage_type() == ttnn.StorageType.DEVICE


def device_tensors(value: Any) -> Iterator[Any]:
    """The tensors in `value`, in the order in which `argument` numbers them."""
    if isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from device_tensors(part)
    elif is_on_device(value):
        yield value


@functools.lru_cache(maxsize=1024)
def memory(config: Any) -> Json:
    shard = config.shard_spec
    layout = config.memory_layout.name.lower().removesuffix("interleaved")
    return {
        "placement": f"{config.buffer_type.name.lower()}_{layout}".rstrip("_"),
        "shard": shard
        and {
            "grid": argument(shard.grid.bounding_box().grid_size(), []),
            "shape": list(shard.shape),
            "col_major": shard.orientation == ttnn.ShardOrientation.COL_MAJOR,
        },
    }


def tensor(value: Any) -> Json:
    return {
        "shape": list(value.shape),
        "padded_shape": list(value.padded_shape),
        "dtype": str(value.dtype),
        "row_major": value.layout == ttnn.ROW_MAJOR_LAYOUT,
        "tile": list(value.tile.tile_shape),
        "memory": memory(value.memory_config()),
    }


@functools.cache
def properties(kind: Any) -> list[str]:
    return [name for name in dir(kind) if isinstance(getattr(kind, name, None), property)]


def argument(value: Any, tensors: list[Any]) -> Any:
    """A tensor on the device joins `tensors`, and stands as its place there."""
    # The common kinds come first, since every call of the program passes through here.
    if type(value) in PLAIN:
        return value
    if is_on_device(value):
        tensors.append(value)
        return {"tensor": len(tensors) - 1}
    if isinstance(value, SEQUENCES):
        return [argument(part, tensors) for part in value]
    if isinstance(value, dict):
        return {str(name): argument(part, tensors) for name, part in value.items()}
    if isinstance(value, str):
        return value
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, ttnn.CoreCoord | ttnn.CoreGrid):
        return [value.x, value.y]
    if isinstance(value, ttnn.CoreRangeSet):
        return [argument([each.start, each.end], tensors) for each in value.ranges()]
    if isinstance(value, ttnn.MemoryConfig):
        return memory(value)
    described = {"class": type(value).__name__}
    if type(value).__name__.endswith(("Config", "WithParam", "Tile")):
        kind: Any = type(value)
        for name in properties(kind):
            described[name] = argument(getattr(value, name), [])
    return described
