"""Time and peak memory of `gr00t-bench model` on a full-size GR00T with made-up weights.

It writes the checkpoint, of about 6.5 GB, into FOLDER unless one is there. It then runs the
reference and one variant on one camera, with one seed and with two. It needs only Python.
"""

import argparse
import functools
import json
import math
import os
import random
import struct
import subprocess
import sys
import tempfile
import time
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Shapes = Iterator[tuple[str, list[int]]]

# The values repeat with this period. It is prime, so no two rows of a weight are the same.
PERIOD = 1_000_003
LLM, DIT, HIDDEN, EMBODIMENTS = 2048, 1536, 1024, 32
GROUPS = {"left_arm": 7, "right_arm": 7, "left_hand": 6, "right_hand": 6, "waist": 3}
# Each release's horizon, and the width of its state and actions.
ACTIONS = {"n1.6": (50, 128), "n1.7": (40, 132)}


def linear(name: str, inputs: int, outputs: int, bias: bool = True) -> Shapes:
    yield f"{name}.weight", [outputs, inputs]
    if bias:
        yield f"{name}.bias", [outputs]


def norm(name: str, width: int, bias: bool = True) -> Shapes:
    yield from ((f"{name}.{part}", [width]) for part in ["weight", "bias"][: 1 + bias])


def language_model(prefix: str, vocabulary: int) -> Shapes:
    yield f"{prefix}.embed_tokens.weight", [vocabulary, LLM]
    for layer in (f"{prefix}.layers.{index}" for index in range(16)):
        for name, width in [("q", LLM), ("k", 1024), ("v", 1024), ("o", LLM)]:
            yield from linear(f"{layer}.self_attn.{name}_proj", LLM, width, bias=False)
        for name, inputs, outputs in [("gate", LLM, 6144), ("up", LLM, 6144), ("down", 6144, LLM)]:
            yield from linear(f"{layer}.mlp.{name}_proj", inputs, outputs, bias=False)
        for name in ["q", "k"]:
            yield from norm(f"{layer}.self_attn.{name}_norm", 128, bias=False)
        for name in ["input", "post_attention"]:
            yield from norm(f"{layer}.{name}_layernorm", LLM, bias=False)
    yield from norm(f"{prefix}.norm", LLM, bias=False)


def eagle() -> Shapes:
    prefix, width = "backbone.model.vision_model.vision_model", 1152
    yield from linear(f"{prefix}.embeddings.patch_embedding", 3 * 14 * 14, width)
    yield f"{prefix}.embeddings.position_embedding.weight", [256, width]
    for layer in (f"{prefix}.encoder.layers.{index}" for index in range(27)):
        for name in ["q", "k", "v", "out"]:
            yield from linear(f"{layer}.self_attn.{name}_proj", width, width)
        yield from linear(f"{layer}.mlp.fc1", width, 4304)
        yield from linear(f"{layer}.mlp.fc2", 4304, width)
        yield from norm(f"{layer}.layer_norm1", width)
        yield from norm(f"{layer}.layer_norm2", width)
    yield from norm(f"{prefix}.post_layernorm", width)
    yield from norm("backbone.model.mlp1.0", 4 * width)
    yield from linear("backbone.model.mlp1.1", 4 * width, LLM)
    yield from linear("backbone.model.mlp1.3", LLM, LLM)
    yield from language_model("backbone.model.language_model.model", 151680)


def qwen3_vl() -> Shapes:
    prefix, width = "backbone.model.model.visual", 1024
    yield f"{prefix}.patch_embed.proj.weight", [width, 3, 2, 16, 16]
    yield f"{prefix}.patch_embed.proj.bias", [width]
    yield f"{prefix}.pos_embed.weight", [2304, width]
    for block in (f"{prefix}.blocks.{index}" for index in range(24)):
        yield from linear(f"{block}.attn.qkv", width, 3 * width)
        yield from linear(f"{block}.attn.proj", width, width)
        yield from linear(f"{block}.mlp.linear_fc1", width, 4096)
        yield from linear(f"{block}.mlp.linear_fc2", 4096, width)
        yield from norm(f"{block}.norm1", width)
        yield from norm(f"{block}.norm2", width)
    for merger in ["merger", *(f"deepstack_merger_list.{index}" for index in range(3))]:
        yield from norm(f"{prefix}.{merger}.norm", width if merger == "merger" else 4 * width)
        yield from linear(f"{prefix}.{merger}.linear_fc1", 4 * width, 4 * width)
        yield from linear(f"{prefix}.{merger}.linear_fc2", 4 * width, LLM)
    yield from language_model("backbone.model.model.language_model", 151936)


def attention_block(block: str, width: int, context: int) -> Shapes:
    for name, inputs in [("q", width), ("k", context), ("v", context), ("out.0", width)]:
        yield from linear(f"{block}.attn1.to_{name}", inputs, width)
    yield from linear(f"{block}.ff.net.0.proj", width, 4 * width)
    yield from linear(f"{block}.ff.net.2", 4 * width, width)


def action_head(actions: int, adapter_blocks: int) -> Shapes:
    yield from norm("vlln", LLM)
    for block in (f"vl_self_attention.transformer_blocks.{i}" for i in range(adapter_blocks)):
        yield from norm(f"{block}.norm1", LLM)
        yield from norm(f"{block}.norm3", LLM)
        yield from attention_block(block, LLM, LLM)
    yield from linear("model.timestep_encoder.timestep_embedder.linear_1", 256, DIT)
    yield from linear("model.timestep_encoder.timestep_embedder.linear_2", DIT, DIT)
    for index in range(32):
        block = f"model.transformer_blocks.{index}"
        yield from linear(f"{block}.norm1.linear", DIT, 2 * DIT)
        yield from attention_block(block, DIT, DIT if index % 2 else LLM)
    yield from linear("model.proj_out_1", DIT, 2 * DIT)
    yield from linear("model.proj_out_2", DIT, HIDDEN)
    yield "position_embedding.weight", [1024, DIT]
    for name, inputs, outputs in [
        ("state_encoder.layer1", actions, HIDDEN),
        ("state_encoder.layer2", HIDDEN, DIT),
        ("action_encoder.W1", actions, DIT),
        ("action_encoder.W2", 2 * DIT, DIT),
        ("action_encoder.W3", DIT, DIT),
        ("action_decoder.layer1", HIDDEN, HIDDEN),
        ("action_decoder.layer2", HIDDEN, actions),
    ]:
        yield f"{name}.W", [EMBODIMENTS, inputs, outputs]
        yield f"{name}.b", [EMBODIMENTS, outputs]


def mean_and_deviation(name: str, shape: list[int]) -> tuple[float, float]:
    """A projection about keeps its input's size. Powers of two keep the kinds of value few."""
    if name.endswith((".bias", ".b")) or "pos_embed" in name or "position_embedding" in name:
        return 0, 1 / 16
    if len(shape) == 1:
        return 1, 1 / 16
    if "embed_tokens" in name:
        return 0, 1
    inputs = shape[1] if name.endswith(".W") else math.prod(shape[1:])
    return 0, 2 ** -math.ceil(math.log2(inputs) / 2)


@functools.cache
def bf16_values(mean: float, deviation: float) -> memoryview:
    """Two periods, so that one can be cut from any start."""
    floats = array("f", (random.gauss(mean, deviation) for _ in range(PERIOD)))
    return memoryview(2 * array("H", floats.tobytes())[1::2])


def write_weights(path: Path, shapes: dict[str, list[int]]) -> None:
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for name, shape in shapes.items():
            values, first = bf16_values(*mean_and_deviation(name, shape)), random.randrange(PERIOD)
            for left in range(math.prod(shape), 0, -PERIOD):
                file.write(values[first : first + min(left, PERIOD)])


def settings(release: str) -> dict[str, Any]:
    """The checkpoint's JSON files, by name."""
    horizon, actions = ACTIONS[release]
    blocks = {"num_attention_heads": 32, "positional_embeddings": None}
    dit = {"num_layers": 32, "attention_head_dim": 48, "output_dim": HIDDEN}
    config = {
        "model_type": f"Gr00tN1d{release[-1]}",
        "action_horizon": horizon,
        "max_action_dim": actions,
        "max_state_dim": actions,
        "select_layer": 16,
        "diffusion_model_cfg": {**blocks, **dit, "interleave_self_attention": True},
    }
    if release == "n1.7":
        config["vl_self_attention_cfg"] = {**blocks, "num_layers": 4, "attention_head_dim": 64}
    ranges = {name: {"min": [-1.5] * width, "max": [1.5] * width} for name, width in GROUPS.items()}
    modalities = {"action": {"delta_indices": [*range(16)], "modality_keys": [*GROUPS]}}
    return {
        "statistics.json": {"new_embodiment": {"action": ranges}},
        "processor_config.json": {
            "processor_kwargs": {"modality_configs": {"new_embodiment": modalities}}
        },
        # It comes last, since it marks the checkpoint as complete.
        "config.json": config,
    }


def write_checkpoint(folder: Path, release: str) -> None:
    if folder.exists() and any(folder.iterdir()):
        sys.exit(f"{folder} holds files but no complete checkpoint; empty it or choose another")
    folder.mkdir(parents=True, exist_ok=True)
    random.seed(0)
    backbone, adapter_blocks = (qwen3_vl(), 4) if release == "n1.7" else (eagle(), 0)
    head = action_head(ACTIONS[release][1], adapter_blocks)
    shapes = dict(backbone) | {f"action_head.{name}": shape for name, shape in head}
    write_weights(folder / "model.safetensors", shapes)
    for name, value in settings(release).items():
        (folder / name).write_text(json.dumps(value, indent=2) + "\n")


def measure(command: list[str]) -> tuple[float, float]:
    """Returns the seconds and the peak resident GB."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        started = time.monotonic()
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        log.seek(0)
        # An inaccurate variant exits with 1, and has done all the work.
        if status and "inaccurate" not in (said := log.read()):
            sys.exit(said)
        return time.monotonic() - started, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--binary", type=Path, help="gr00t-bench; without it, nothing is run")
    parser.add_argument("--release", choices=ACTIONS, default="n1.7", help="what to write")
    parser.add_argument("--variant", default="bfp8_HiFi2_fp32acc")
    arguments = parser.parse_args()
    if not (arguments.folder / "config.json").exists():
        write_checkpoint(arguments.folder, arguments.release)
    if arguments.binary:
        command = [str(arguments.binary.resolve()), "model", str(arguments.folder.resolve())]
        command += ["--backend", "emulator", "--cameras", "1", "--variants", arguments.variant]
        one_s, one_gb = measure([*command, "--seeds", "1"])
        print(f"the reference and one variant: {one_s:.0f} s and {one_gb:.2f} GB", flush=True)
        two_s, two_gb = measure([*command, "--seeds", "2"])
        print(f"a further seed: {two_s - one_s:.0f} s more, and {two_gb:.2f} GB")


if __name__ == "__main__":
    main()
