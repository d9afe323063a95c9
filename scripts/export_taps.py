#!/usr/bin/env python3
"""Capture the DiT's taps from your own copy of GR00T, for `gr00t-bench dit-block --golden`.

In the script that already runs your policy:

    from export_taps import export_taps

    export_taps(policy.model, lambda: policy.get_action(observation), "golden")

Or run that script unchanged through this one, which captures its first inference:

    python export_taps.py --out golden -- my_inference.py ARGS...

The backbone only runs in bf16 on a GPU, so the DiT's inputs are recorded once, and a copy of the
DiT alone is replayed on them: in fp32 into OUT/fp32_math/tensors, and in bf16 into
OUT/bf16_sdpa/tensors. Check the weights' licence before you share taps computed from them.
"""

from __future__ import annotations

import argparse
import copy
import inspect
import runpy
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from types import MethodType
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

Call = dict[str, Any]
Taps = dict[str, torch.Tensor]

# The arguments that stay the same through an inference's denoising steps. N1.5 has no masks.
SHARED_ARGUMENTS = ("encoder_hidden_states", "backbone_attention_mask", "image_mask")


class ExportError(Exception):
    """The taps cannot be captured, for a reason that the user can mend."""


class _Captured(BaseException):
    """Ends the user's script; not an Exception, so that the script does not swallow it."""


def is_dit(module: nn.Module) -> bool:
    parts = ("timestep_encoder", "transformer_blocks", "proj_out_2")
    # Its own children, since torch.compile's wrapper has the attributes of what it wraps.
    return set(parts) <= dict(module.named_children()).keys()


def find_dit(model: nn.Module) -> nn.Module:
    """The DiT within GR00T (`action_head.model`), or `model` if it is the DiT itself."""
    for module in model.modules():
        if is_dit(module):
            return module
    raise ExportError(f"{type(model).__name__} holds no DiT; pass the model, such as policy.model")


def uncompiled() -> AbstractContextManager[object]:
    """Compiled code calls no hooks. torch has had the switch since 2.6."""
    has_switch = hasattr(torch.compiler, "set_stance")
    return torch.compiler.set_stance("force_eager") if has_switch else nullcontext()


def replicate(dit: nn.Module) -> nn.Module:
    """A copy on the CPU that runs its classes' own code."""
    replica = copy.deepcopy(dit).cpu().eval()
    for module in replica.modules():
        # After `module.forward = torch.compile(module.forward)`, a copy would call the original.
        if type(module).forward is not nn.Module.forward:
            vars(module).pop("forward", None)
    return replica


@contextmanager
def recording(dit: nn.Module, calls: list[Call]) -> Iterator[None]:
    """Appends the arguments of each call of `dit` to `calls`."""

    def record(_: nn.Module, args: tuple[Any, ...], kwargs: Call) -> None:
        calls.append(_by_name(dit, args, kwargs))

    with uncompiled(), dit.register_forward_pre_hook(record, with_kwargs=True):
        yield


def _by_name(dit: nn.Module, args: tuple[Any, ...], kwargs: Call) -> Call:
    forward = MethodType(type(dit).forward, dit)
    arguments = inspect.signature(forward).bind(*args, **kwargs).arguments
    return {
        name: value.detach().cpu().clone() if isinstance(value, torch.Tensor) else value
        for name, value in arguments.items()
    }


def replay(dit: nn.Module, call: Call, step: int, dtype: torch.dtype) -> Taps:
    """Runs one denoising step on the CPU and returns its taps by name."""
    taps: Taps = {}
    arguments = {
        name: value.to(dtype) if torch.is_tensor(value) and value.is_floating_point() else value
        for name, value in call.items()
    }
    # A timestep is a count, which bf16 would round.
    arguments["timestep"] = call["timestep"]

    def keep(name: str, value: torch.Tensor) -> None:
        # Only the batch's first sample, cloned so that the rest of its storage is not saved.
        taps[name] = value[:1].detach().clone()

    with ExitStack() as hooks, torch.no_grad(), uncompiled():

        def tap(path: str, name: str) -> None:
            hook = dit.get_submodule(path).register_forward_hook(
                lambda _module, _args, output: keep(f"step{step}_dit_{name}", output)
            )
            hooks.enter_context(hook)

        tap("timestep_encoder", "temb")
        tap("proj_out_2", "out")
        for index, block in dit.get_submodule("transformer_blocks").named_children():
            path, name = f"transformer_blocks.{index}", f"block_{int(index):02}"
            is_cross = getattr(block.get_submodule("attn1"), "is_cross_attention", False)
            tap(f"{path}.norm1", f"{name}_adanorm1_out")
            tap(f"{path}.attn1", f"{name}_{'crossattn' if is_cross else 'selfattn'}_out")
            tap(f"{path}.norm3", f"{name}_norm3_out")
            tap(f"{path}.ff", f"{name}_ff_out")
            tap(path, f"{name}_out")
        if dtype == torch.float32:
            hooks.enter_context(sdpa_kernel(SDPBackend.MATH))
        dit(**arguments)

    keep(f"step{step}_dit_in_sa_embs", arguments["hidden_states"])
    for name in SHARED_ARGUMENTS:
        if arguments.get(name) is not None:
            keep(f"dit_in_{name}", arguments[name])
    return taps


def write_taps(dit: nn.Module, calls: Sequence[Call], out: str | Path) -> None:
    """Replays one inference's calls in fp32 and in bf16, and saves each tap as a `.pt` file."""
    if not calls:
        raise ExportError("the DiT was never called, so there is nothing to capture")
    context = calls[0]["encoder_hidden_states"]
    if not all(torch.equal(call["encoder_hidden_states"], context) for call in calls):
        raise ExportError("the DiT was called with different contexts; run only one inference")
    replica = replicate(dit)
    for folder, dtype in (("fp32_math", torch.float32), ("bf16_sdpa", torch.bfloat16)):
        tensors = Path(out) / folder / "tensors"
        tensors.mkdir(parents=True, exist_ok=True)
        # nn.Module's own `to`, since diffusers' override only adds a warning.
        nn.Module.to(replica, dtype)
        for step, call in enumerate(calls):
            for name, value in replay(replica, call, step, dtype).items():
                torch.save(value, tensors / f"{name}.pt")


def check_unused(out: str | Path) -> None:
    """Refuses to mix new taps with those of another capture."""
    if any(Path(out).glob("*/tensors/*.pt")):
        raise ExportError(f"{out} already holds taps; remove them or choose another folder")


def export_taps(model: nn.Module, infer: Callable[[], object], out: str | Path) -> None:
    """Captures the taps of the one inference that `infer` runs on `model`."""
    check_unused(out)
    dit = find_dit(model)
    calls: list[Call] = []
    with recording(dit, calls):
        infer()
    write_taps(dit, calls, out)


def export_from_script(command: Sequence[str], steps: int, out: str | Path) -> int:
    """Runs a Python script until a DiT in it has been called `steps` times; returns the count."""
    check_unused(out)
    calls: list[Call] = []
    found: list[nn.Module] = []

    # Global hooks are not given keyword arguments before the call, only after it.
    def record(module: nn.Module, args: tuple[Any, ...], kwargs: Call, output: Any) -> Any:
        if is_dit(module):
            found.append(module)
            calls.append(_by_name(module, args, kwargs))
            if len(calls) == steps:
                raise _Captured
        return output

    sys.argv = list(command)
    sys.path.insert(0, str(Path(command[0]).resolve().parent))
    hook = nn.modules.module.register_module_forward_hook(record, with_kwargs=True)
    with hook, uncompiled(), suppress(_Captured, SystemExit):
        runpy.run_path(command[0], run_name="__main__")
    if not found:
        raise ExportError(f"{command[0]} never called a DiT, so there is nothing to capture")
    write_taps(found[0], calls, out)
    return len(calls)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True, help="the folder for the taps")
    parser.add_argument("--steps", type=int, default=4, help="denoising steps to capture (4)")
    parser.add_argument("command", nargs="+", help="your inference script and its arguments")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")
    if not Path(arguments.command[0]).is_file():
        parser.error(f"there is no script {arguments.command[0]}")
    try:
        steps = export_from_script(arguments.command, arguments.steps, arguments.out)
    except ExportError as error:
        parser.exit(2, f"error: {error}\n")
    print(f"wrote the taps of {steps} denoising steps to {arguments.out}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
