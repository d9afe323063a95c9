"""Writes small GR00T policies to golden/models, each with observations and its own code's actions.

Run it from the repository's root with PYTHONPATH=scripts, once for each code base:

    python tests/make_policies.py n1.6     # Isaac-GR00T at N1.6, with transformers 4.51
    python tests/make_policies.py lerobot  # LeRobot 0.6.1

`--varied FOLDER` writes more cases there instead, and `n1.7` then uses Isaac-GR00T at N1.7.
Each frame is computed alone and without its padding, as on a robot. In a padded batch, N1.7's
self-attention would also read the padding, whose values depend on the attention kernel.
"""

import argparse
import contextlib
import json
import shutil
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers as hf
from make_models import ROOT, sizes
from policy_robots import JOINTS, ROBOTS, dataset_statistics, modality_configs, resting, statistics
from safetensors.torch import save_file
from save_observations import joined

EAGLE = "nvidia/Eagle-Block2A-2B-v2"
Keys = dict[str, Any]


def blocks(layers: int, heads: int, head: int, **rest: Any) -> Keys:
    shape = {"num_layers": layers, "num_attention_heads": heads, "attention_head_dim": head}
    return {**shape, "positional_embeddings": None, **rest}


def head(layers: int, heads: int, width: int, hidden: int, context: int, **rest: Any) -> Keys:
    dit = {"output_dim": hidden, "interleave_self_attention": True, **rest.pop("dit", {})}
    return {
        "diffusion_model_cfg": blocks(layers, heads, width, norm_type="ada_norm", **dit),
        "input_embedding_dim": heads * width,
        "hidden_size": hidden,
        "backbone_embedding_dim": context,
        "select_layer": 3,
        "max_num_embodiments": 11,
        "max_seq_len": 16,
        "max_state_dim": 18,
        "max_action_dim": 20,
        "action_horizon": 10,
        **rest,
    }


@dataclass
class Case:
    policy: Keys
    text: Keys
    vision: Keys
    # Each camera's height and width, in patches.
    cameras: list[tuple[int, int]]
    robot: str = "new_embodiment"
    image_token: int = 90
    dtype: torch.dtype = torch.bfloat16
    processor: Keys = field(default_factory=dict)

    def with_policy(self, policy: Keys, **rest: Any) -> "Case":
        return replace(self, policy=self.policy | policy, **rest)


def qwen3(width: int, heads: int, shared: int, head: int, **rest: Any) -> Keys:
    keys = {"num_key_value_heads": shared, "head_dim": head, "vocab_size": 96, **rest}
    return sizes(width, 80, heads, layers=4, **keys)


def qwen3_vl(width: int, heads: int, shared: int, sections: list[int], **rest: Any) -> Keys:
    rope = {"mrope_interleaved": True, "mrope_section": sections, "rope_type": "default"}
    keys = {"rope_scaling": rope, "rope_theta": 800.0, **rest}
    return qwen3(width, heads, shared, 2 * sum(sections), **keys)


def tower(width: int, heads: int, patch: int, out: int, taps: list[int], side: int = 5) -> Keys:
    shape = {"hidden_size": width, "intermediate_size": 72, "num_heads": heads, "depth": 3}
    feeds = {"out_hidden_size": out, "deepstack_visual_indexes": taps}
    return {**shape, **feeds, "patch_size": patch, "num_position_embeddings": side * side}


N16 = Case(
    head(4, 2, 24, 32, 48),
    qwen3(48, 4, 2, 32, rope_theta=900.0),
    sizes(48, 72, 2, patch_size=4, num_patches=25),
    cameras=[(4, 6), (8, 2)],
    processor={"use_relative_action": True},
)
N17 = Case(
    head(4, 2, 24, 40, 48, vl_self_attention_cfg=blocks(1, 3, 16), num_inference_timesteps=3),
    qwen3_vl(48, 4, 2, [6, 5, 5]),
    tower(48, 2, 2, 48, [0, 2]),
    cameras=[(4, 6), (6, 2), (2, 8)],
    processor={"use_relative_actions": True, "relative_exclude_joints": ["gripper"]},
)
PLAIN = {"use_vlln": False, "add_pos_embed": False, "use_alternate_vl_dit": False}
ODD = head(7, 3, 20, 50, 72, attend_text_every_n_blocks=3, num_inference_timesteps=7)
NO_ADAPTER = {"vl_self_attention_cfg": None, "num_timestep_buckets": 100}
ODD_N17 = Case(
    ODD | {"vl_self_attention_cfg": blocks(2, 2, 36), "select_layer": 2},
    qwen3_vl(72, 3, 1, [8, 6, 6], attention_bias=True),
    tower(60, 3, 3, 72, [0, 1, 2], side=7),
    cameras=[(10, 14)],
)
VARIED = {
    "n1.6": {
        "n16_odd": Case(
            ODD,
            qwen3(72, 3, 1, 40, rope_theta=1e4),
            sizes(60, 50, 3, patch_size=3, num_patches=49),
            cameras=[(16, 18)],
            robot="oxe_widowx",
            processor={"use_percentiles": True},
        ),
        "n16_plain_f32": N16.with_policy(PLAIN, cameras=[(4, 4)] * 3, dtype=torch.float32),
        "n16_released_backbone": Case(
            head(4, 2, 32, 32, 32),
            qwen3(32, 2, 1, 32, vocab_size=151680),
            sizes(64, 72, 16),
            cameras=[(4, 6), (4, 6)],
            image_token=151669,
        ),
    },
    "n1.7": {
        "n17_history": N17.with_policy(
            {"state_history_length": 3}, processor={"use_relative_action": True}
        ),
        "n17_odd": replace(ODD_N17, robot="libero_sim", processor={"use_percentiles": True}),
        "n17_plain": N17.with_policy(PLAIN | NO_ADAPTER, processor={}),
        "n17_cross_only": N17.with_policy(
            head(3, 2, 32, 32, 48, dit={"interleave_self_attention": False}) | PLAIN, processor={}
        ),
    },
    "lerobot": {
        "lerobot_odd_f32": replace(ODD_N17, dtype=torch.float32, processor={"n_action_steps": 6}),
        "lerobot_no_adapter": N17.with_policy(
            NO_ADAPTER, processor={"num_inference_timesteps": 2}, cameras=[(6, 6)] * 2
        ),
    },
}


def randomise(model: Any, dtype: torch.dtype) -> None:
    """Gives every tensor values that matter to the actions."""
    for name, tensor in model.named_parameters():
        noise = torch.randn_like(tensor, dtype=torch.float32)
        if tensor.ndim == 1 and name.endswith("weight"):
            values = 1 + 0.3 * noise
        elif tensor.ndim == 1 or name.endswith(".b") or "pos" in name:
            values = 0.3 * noise
        elif "embed_tokens" in name:
            values = noise
        else:
            inputs = tensor.shape[1] if name.endswith(".W") else tensor[0].numel()
            values = noise / inputs**0.5
        tensor.data = values.to(dtype)


def as_loaded(model: Any) -> Any:
    """The weights in bf16, as the policies load them, with fp32 arithmetic."""
    for tensor in model.parameters():
        tensor.data = tensor.data.bfloat16().float()
    return model.eval()


def observation(case: Case, words: int, embodiment: int, qwen: bool) -> Keys:
    """One frame, as `get_action` takes it. A token on each side marks every image."""
    image, patch = case.image_token, case.vision.get("patch_size", 14)
    ids = torch.randint(1, 80, (3,)).tolist()
    for rows, columns in case.cameras:
        ids += [image + 1, *[image] * (rows * columns // 4), image + 2]
    ids += torch.randint(1, 80, (words,)).tolist()
    policy = case.policy
    state = torch.rand(1, policy.get("state_history_length", 1), policy["max_state_dim"])
    frame = {
        "input_ids": torch.tensor([ids]),
        "attention_mask": torch.ones(1, len(ids), dtype=torch.long),
        "state": 2 * state - 1,
        "embodiment_id": torch.tensor([embodiment]),
        "noise": torch.randn(1, policy["action_horizon"], policy["max_action_dim"]),
    }
    if not qwen:
        images = [torch.randn(1, 3, h * patch, w * patch) for h, w in case.cameras]
        return frame | {"pixel_values": images}
    patches = torch.randn(sum(h * w for h, w in case.cameras), 6 * patch * patch)
    grids = torch.tensor([[1, h, w] for h, w in case.cameras])
    return frame | {"pixel_values": patches, "image_grid_thw": grids}


def record(folder: Path, case: Case, model: Any, embodiment: int) -> None:
    qwen = "depth" in case.vision
    frames = [observation(case, words, embodiment, qwen) for words in (9, 5)]
    results = []
    for frame in frames:
        features = as_loaded(model).backbone(hf.BatchFeature(frame))["backbone_features"]
        with mock.patch("torch.randn", return_value=frame["noise"].clone()):
            actions = model.get_action(dict(frame))["action_pred"]
        results.append({"backbone_features": features, "output": actions})
    save_file(joined(frames), folder / "inputs.safetensors")
    save_file(joined(results, ["backbone_features"]), folder / "expected.safetensors")


def write_json(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=2) + "\n")


def raw_actions(case: Case) -> torch.Tensor:
    """What the model might give. Some values are past the limits of ±1, to show the clipping."""
    return 0.7 * torch.randn(1, case.policy["action_horizon"], case.policy["max_action_dim"])


def save_nvidia(folder: Path, case: Case, model: Any, processor_class: Any) -> None:
    from gr00t.data.embodiment_tags import EmbodimentTag

    randomise(model, case.dtype)
    model.save_pretrained(folder / "checkpoint", max_shard_size="600KB")
    robots = ["libero_sim" if "depth" in case.vision else "oxe_widowx", "new_embodiment"]
    processor = processor_class(
        {robot: modality_configs(robot, len(case.cameras)) for robot in robots},
        {robot: statistics(robot) for robot in robots},
        max_state_dim=case.policy["max_state_dim"],
        max_action_dim=case.policy["max_action_dim"],
        max_action_horizon=case.policy["action_horizon"],
        model_name=model.config.model_name,
        shortest_image_edge=56,
        use_albumentations=True,
        **case.processor,
    )
    processor.save_pretrained(folder / "checkpoint")
    record(folder, case, model, processor.embodiment_id_mapping[case.robot])
    raw = raw_actions(case)

    def decoded(robot: str) -> torch.Tensor:
        groups = processor.decode_action(raw.numpy(), EmbodimentTag(robot), resting(robot))
        actions = np.concatenate([groups[name] for name in ROBOTS[robot]], axis=-1)
        return torch.from_numpy(actions).float().contiguous()

    units = {"raw": raw} | {robot: decoded(robot) for robot in robots}
    processor.state_action_processor.use_percentiles = True
    processor.set_statistics({})
    save_file(units | {"percentiles": decoded("new_embodiment")}, folder / "units.safetensors")


def attend_within_images(*arguments: Any, scaling: float, **rest: Any) -> tuple[Any, None]:
    """Stands in for flash attention's packed kernel, which needs a GPU."""
    parts = [tensor.split(rest["seq_len_list"], dim=2) for tensor in arguments[1:4]]
    attend = torch.nn.functional.scaled_dot_product_attention
    outputs = [attend(*image, scale=scaling) for image in zip(*parts, strict=True)]
    return torch.cat(outputs, dim=2).transpose(1, 2), None


def eagle_on_cpu(config: Any) -> Any:
    """Builds the backbone, which insists on flash attention, and then swaps that kernel."""
    eagle = hf.dynamic_module_utils.get_class_from_dynamic_module(
        config.auto_map["AutoModel"], config.name_or_path
    )
    config.text_config._attn_implementation = "flash_attention_2"
    with mock.patch.object(hf.PreTrainedModel, "_check_and_enable_flash_attn_2"):
        model = eagle(config)
    model.language_model.tie_weights()
    model.language_model.config._attn_implementation = "eager"
    model.vision_model.config._attn_implementation = "flash_attention_2"
    siglip = sys.modules[type(model.vision_model).__module__]
    vars(siglip)["flash_attention_forward_for_packing"] = attend_within_images
    return model


def small_eagle(case: Case) -> Any:
    """NVIDIA's code has no setting for the backbone's sizes, so they are changed as it builds."""

    def build(config: Any, **_: Any) -> Any:
        config.text_config.update(case.text)
        config.vision_config.update(case.vision)
        config.image_token_index = case.image_token
        return eagle_on_cpu(config)

    return mock.patch.object(hf.AutoModel, "from_config", build)


def nvidia_n16(folder: Path, case: Case) -> None:
    from gr00t.model.gr00t_n1d6.gr00t_n1d6 import Gr00tN1d6, Gr00tN1d6Config
    from gr00t.model.gr00t_n1d6.processing_gr00t_n1d6 import Gr00tN1d6Processor

    with small_eagle(case), hf.modeling_utils.no_init_weights():
        model = Gr00tN1d6(Gr00tN1d6Config(**case.policy))
    save_nvidia(folder, case, model, Gr00tN1d6Processor)
    if "patch_size" in case.vision:
        stated = {
            "model_type": "eagle_3_vl",
            "image_token_index": case.image_token,
            "text_config": {"model_type": "qwen3", **case.text},
            "vision_config": {"model_type": "siglip2_vision_model", **case.vision},
        }
        write_json(folder / "checkpoint" / EAGLE / "config.json", stated)


def qwen_config(case: Case) -> Any:
    marks = ("image", "vision_start", "vision_end", "video")
    tokens = {f"{mark}_token_id": case.image_token + index for index, mark in enumerate(marks)}
    parts = json.loads(json.dumps({"text_config": case.text, "vision_config": case.vision}))
    return hf.Qwen3VLConfig(**parts, **tokens, tie_word_embeddings=True)


def nvidia_n17(folder: Path, case: Case) -> None:
    from gr00t.model.gr00t_n1d7 import processing_gr00t_n1d7 as processing
    from gr00t.model.gr00t_n1d7.gr00t_n1d7 import Gr00tN1d7, Gr00tN1d7Config

    name, qwen = "nvidia/Cosmos-Reason2-small", hf.Qwen3VLForConditionalGeneration
    with (
        mock.patch.object(qwen, "from_pretrained", return_value=qwen(qwen_config(case))),
        mock.patch.object(processing, "build_processor"),
    ):
        model = Gr00tN1d7(Gr00tN1d7Config(**case.policy, model_name=name))
        save_nvidia(folder, case, model, processing.Gr00tN1d7Processor)
    qwen_config(case).save_pretrained(folder / "checkpoint" / name)


def lerobot_processors(folder: Path, case: Case) -> Any:
    """Saves the processors as training does, with what they make of some actions."""
    from lerobot.configs import FeatureType, PolicyFeature
    from lerobot.policies.groot.configuration_groot import GrootConfig
    from lerobot.policies.groot.processor_groot import make_groot_pre_post_processors

    patch, horizon = case.vision["patch_size"], case.policy["action_horizon"]
    features = {
        f"observation.images.camera{index}": PolicyFeature(
            FeatureType.VISUAL, (3, rows * patch, columns * patch)
        )
        for index, (rows, columns) in enumerate(case.cameras)
    }
    features["observation.state"] = PolicyFeature(FeatureType.STATE, (len(JOINTS),))
    config = GrootConfig(
        input_features=features,
        output_features={"action": PolicyFeature(FeatureType.ACTION, (len(JOINTS),))},
        device="cpu",
        base_model_path="./base",
        max_state_dim=case.policy["max_state_dim"],
        max_action_dim=case.policy["max_action_dim"],
        chunk_size=horizon,
        **{"n_action_steps": 8, **case.processor},
    )
    meta = SimpleNamespace(features={"action": {"names": JOINTS}}, stats=dataset_statistics(None))
    stats = dataset_statistics(horizon if config.use_relative_actions else None)
    before, after = make_groot_pre_post_processors(config, stats, meta)
    for saved in (config, before, after):
        saved.save_pretrained(folder / "checkpoint")
    before.steps[2]({"observation": {"observation.state": torch.zeros(1, len(JOINTS))}})
    raw = raw_actions(case)
    actions = after(raw[:, : config.n_action_steps, : len(JOINTS)])
    save_file({"raw": raw, case.robot: actions.contiguous()}, folder / "units.safetensors")
    return config


def lerobot(folder: Path, case: Case) -> None:
    from lerobot.policies.groot.groot_n1_7 import GR00TN17, GR00TN17Config
    from lerobot.policies.groot.modeling_groot import GrootPolicy

    config = lerobot_processors(folder, case)
    base = GR00TN17Config(**case.policy, model_name="backbone", architectures=["Gr00tN1d7"])
    base.to_json_file(made(folder / "checkpoint/base") / "config.json", use_diff=False)
    qwen_config(case).save_pretrained(folder / "checkpoint/base/backbone")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        qwen_config(case).save_pretrained("backbone")
        GR00TN17(base, load_backbone_weights=False).save_pretrained("base")
        policy = GrootPolicy(config)
    randomise(policy, case.dtype)
    policy.save_pretrained(folder / "checkpoint")
    record(folder, case, policy._groot_model, 10)


def made(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def main() -> None:
    writers = {"n1.6": nvidia_n16, "n1.7": nvidia_n17, "lerobot": lerobot}
    golden = {"n1.6": {"gr00t_n16": N16}, "n1.7": {}, "lerobot": {"gr00t_n17_lerobot": N17}}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("code", choices=writers)
    parser.add_argument("--varied", type=Path)
    arguments = parser.parse_args()
    for name, case in (VARIED if arguments.varied else golden)[arguments.code].items():
        torch.manual_seed(0)
        writers[arguments.code](made((arguments.varied or ROOT) / name), case)
    if arguments.code == "lerobot" and not arguments.varied:
        lerobot_processors(made(ROOT / "lerobot_absolute"), replace(N17, processor={}))


if __name__ == "__main__":
    with torch.no_grad():
        main()
