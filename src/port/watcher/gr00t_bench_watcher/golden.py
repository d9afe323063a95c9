"""Stands in for a call that has no exact emulation, with ttnn's own torch version of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import ttnn

from . import describe, host, link
from .link import Json, Values

# A convolution's weights lie on the device in a form of their own. The golden function wants them
# as the program first gave them, so this has that host tensor for each such buffer.
prepared: dict[int, Any] = {}


def note_prepared(name: str, kwargs: dict[str, Any], results: list[int], freed: list[int]) -> None:
    for buffer in freed:
        prepared.pop(buffer, None)
    if name.startswith(("ttnn.conv", "ttnn.prepare_conv")):
        given = [kwargs[key] for key in ("weight_tensor", "bias_tensor") if key in kwargs]
        own = results if "prepare" in name else results[1:]
        pairs = zip(own, given, strict=False)
        prepared.update((buffer, x) for buffer, x in pairs if not describe.is_on_device(x))


@dataclass
class Placeholder:
    """A tensor on the device, without the hold on its buffer that would keep it allocated."""

    buffer: int
    described: Json
    dtype: Any
    layout: Any

    @classmethod
    def of(cls, tensor: Any, buffer: int, described: Json) -> "Placeholder":
        return cls(buffer, described, tensor.dtype, tensor.layout)

    def on_host(self, reference: bool) -> Any:
        if self.buffer in prepared:
            return prepared[self.buffer]
        reply, held = link.ask(
            "fetch", buffer=self.buffer, tensor=self.described, reference=reference
        )
        if reply["inexact"]:
            raise ValueError(reply["inexact"])
        dtype = ttnn.float32 if self.dtype in host.FLOATS else self.dtype
        return host.tensor_of(held, self.described["shape"], dtype, self.layout)


def replaced(value: Any, change: Callable[[Any], Any]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(replaced(part, change) for part in value)
    if isinstance(value, dict):
        return {name: replaced(part, change) for name, part in value.items()}
    return change(value)


def evaluate(operation: Any, arguments: Any, results: list[Placeholder], reference: bool) -> Any:
    """Returns the values of each result, from the emulated inputs or from their f64 references."""
    import torch

    on_host = replaced(arguments, lambda x: x.on_host(reference) if type(x) is Placeholder else x)
    args, kwargs = operation.preprocess_golden_function_inputs(*on_host)
    args, kwargs = replaced(
        (args, kwargs), lambda x: x.float() if torch.is_tensor(x) and x.is_floating_point() else x
    )
    outputs: list[Any] = []
    replaced(operation.golden_function(*args, **kwargs), outputs.append)
    arrays = [x.detach().float().numpy() for x in outputs if torch.is_tensor(x)][: len(results)]
    for array, result in zip(arrays, results, strict=False):
        if array.size != math.prod(shape := result.described["shape"]):
            raise ValueError(f"it gives the shape {list(array.shape)}, and ttnn {shape}")
    if not arrays:
        raise ValueError("it gives no tensor")
    return arrays


def rounded(array: Values, result: Placeholder) -> Values:
    shape = result.described["shape"]
    return host.values(host.tensor_of(np.array(array), shape, result.dtype, result.layout))
