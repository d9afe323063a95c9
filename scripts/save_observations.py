#!/usr/bin/env python3
"""Save observations from a running GR00T policy, for `gr00t-bench model --inputs`.

Run your inference script or policy server unchanged through this one:

    python save_observations.py --frames 8 --out observations.safetensors -- my_robot.py ARGS...

Or call it in that script, before the first inference:

    from save_observations import save_observations

    save_observations("observations.safetensors", frames=8)

It works with NVIDIA's N1.6 and N1.7 and with LeRobot's N1.7, in the process that holds the model.
The file is complete after every frame, and your script goes on after the last, since it may be
moving a robot. The file holds your cameras' images.
"""

from __future__ import annotations

import argparse
import os
import runpy
import sys
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import nn

# A batch of one. N1.6's `pixel_values` is a list of images, and everything else is a tensor.
Frame = dict[str, Any]

PROMPT = ("input_ids", "attention_mask")
BY_FRAME = (*PROMPT, "state", "embodiment_id")


def frames_of(batch: Mapping[str, Any]) -> list[Frame]:
    """Splits what the backbone is given. Every frame of a batch has the same number of images."""

    def kept(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().to("cpu", copy=True)

    count = len(batch["input_ids"])
    frames: list[Frame] = [
        {name: kept(batch[name][index : index + 1]) for name in BY_FRAME} for index in range(count)
    ]
    if "image_grid_thw" in batch:
        grids = kept(batch["image_grid_thw"]).chunk(count)
        lengths = [int(grid.prod(1).sum()) for grid in grids]
        patches = torch.split(kept(batch["pixel_values"]), lengths)
        for frame, grid, own in zip(frames, grids, patches, strict=True):
            frame |= {"pixel_values": own, "image_grid_thw": grid}
    else:
        images = [kept(image[None]) for stack in batch["pixel_values"] for image in stack]
        each = len(images) // count
        for index, frame in enumerate(frames):
            frame["pixel_values"] = images[index * each : (index + 1) * each]
    return frames


def joined(frames: Sequence[Frame], padded: Sequence[str] = PROMPT) -> dict[str, torch.Tensor]:
    """Makes one batch, in which the shorter prompts are padded on the left."""
    tensors = {}
    for name in frames[0]:
        parts = [frame[name] for frame in frames]
        if name in padded:
            rows = [part[0] for part in parts]
            tensors[name] = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side="left")
        elif not isinstance(parts[0], list):
            tensors[name] = torch.cat(parts)
        else:
            images = [image for part in parts for image in part]
            if len({image.shape for image in images}) == 1:
                tensors[name] = torch.cat(images)
            else:
                tensors |= {f"{name}.{index}": image for index, image in enumerate(images)}
    return {name: tensor.contiguous() for name, tensor in tensors.items()}


def calling_policys_tag() -> dict[str, str]:
    """Several of NVIDIA's tags share an embodiment id, and the model is told only the id."""
    for call, _ in traceback.walk_stack(None):
        tag = getattr(call.f_locals.get("self"), "embodiment_tag", None)
        if tag is not None:
            return {"embodiment_tag": str(getattr(tag, "value", tag))}
    return {}


def is_observation(value: object) -> bool:
    return isinstance(value, Mapping) and all(name in value for name in (*BY_FRAME, "pixel_values"))


class Recorder:
    """Waits for a module to be called with an observation, and then watches that module alone."""

    def __init__(self, out: Path, wanted: int, every: int) -> None:
        self.out, self.wanted, self.every = out, wanted, every
        self.frames: list[Frame] = []
        self.inferences = 0
        self.failed = False
        self.hook = nn.modules.module.register_module_forward_pre_hook(self._find_backbone)

    def stop(self) -> None:
        self.hook.remove()

    def _find_backbone(self, module: nn.Module, args: tuple[Any, ...]) -> None:
        if args and is_observation(args[0]):
            self.stop()
            self.hook = module.register_forward_pre_hook(self._see)
            self._see(module, args)

    def _see(self, _: nn.Module, args: tuple[Any, ...]) -> None:
        self.inferences += 1
        if (self.inferences - 1) % self.every:
            return
        try:
            self._save([*self.frames, *frames_of(args[0])][: self.wanted])
        except Exception as error:
            # A full disk must not end the loop that controls a robot.
            self.failed = True
            print(f"error: cannot save an observation: {error}", file=sys.stderr)
        if self.failed or len(self.frames) == self.wanted:
            self.stop()
            print(self.tally(), file=sys.stderr)

    def _save(self, frames: list[Frame]) -> None:
        if len({int(frame["embodiment_id"]) for frame in frames}) > 1:
            raise ValueError("the embodiment changed, and one file holds only one")
        partial = self.out.with_name(f".{self.out.name}.{os.getpid()}")
        try:
            partial.write_bytes(save(joined(frames), calling_policys_tag() or None))
            partial.replace(self.out)
        finally:
            partial.unlink(missing_ok=True)
        self.frames = frames

    def tally(self) -> str:
        return f"saved {len(self.frames)} of {self.wanted} observations to {self.out}"


def save_observations(out: str | Path, frames: int = 8, every: int = 1) -> Recorder:
    """Saves the next `frames` observations, from one inference in `every`."""
    # The script may change its folder.
    path = Path(out).resolve()
    if min(frames, every) < 1:
        raise ValueError("frames and every must be at least 1")
    if path.exists():
        raise FileExistsError(f"{out} exists; remove it or choose another name")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise PermissionError(f"{path.parent} is not a folder that you can write to")
    return Recorder(path, frames, every)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True, help="the safetensors file to write")
    parser.add_argument("--frames", type=int, default=8, help="observations to save (8)")
    parser.add_argument("--every", type=int, default=1, help="take one inference in this many (1)")
    parser.add_argument("-m", action="store_true", help="the command is a module, as for python -m")
    parser.add_argument("command", nargs="+", help="your script and its arguments")
    arguments = parser.parse_args()
    script = arguments.command[0]
    if not arguments.m and not Path(script).is_file():
        parser.error(f"there is no script {script}")
    try:
        recorder = save_observations(arguments.out, arguments.frames, arguments.every)
    except (ValueError, OSError) as error:
        parser.error(str(error))

    sys.argv = arguments.command
    sys.path[0] = os.getcwd() if arguments.m else str(Path(script).resolve().parent)
    try:
        if arguments.m:
            runpy.run_module(script, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(script, run_name="__main__")
    except SystemExit as ending:
        if ending.code:
            raise
    finally:
        if not recorder.failed and 0 < len(recorder.frames) < recorder.wanted:
            print(recorder.tally(), file=sys.stderr)
    if not recorder.inferences:
        parser.exit(2, f"error: {script} ran no GR00T N1.6 or N1.7 in its own process\n")
    sys.exit(recorder.failed)


if __name__ == "__main__":
    main()
