"""Made-up robots for make_policies.py: their action groups and statistics, in the real formats."""

import zlib
from typing import Any, NamedTuple

import numpy as np
import torch

STEPS = 8
# The joints of an SO-101 arm, as a LeRobot dataset names them.
ARM_JOINTS = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll"]
JOINTS = [f"{joint}.pos" for joint in [*ARM_JOINTS, "gripper"]]


class Group(NamedTuple):
    width: int
    size: float
    rep: str = "ABSOLUTE"
    type: str = "NON_EEF"
    format: str = "DEFAULT"


ARM = {"x": Group(1, 0.02), "yaw": Group(1, 0.1), "gripper": Group(1, 1.0)}
ROBOTS = {
    "new_embodiment": {
        "left_arm": Group(4, 1.5, "RELATIVE"),
        "wrist_pose": Group(9, 0.6, "RELATIVE", "EEF", "XYZ_ROT6D"),
        "waist": Group(2, 0.01),
        "gripper": Group(1, 50.0),
    },
    "oxe_widowx": ARM,
    "libero_sim": ARM,
}


def modality_configs(robot: str, cameras: int) -> dict[str, Any]:
    groups = ROBOTS[robot]
    kinds = [{"rep": g.rep, "type": g.type, "format": g.format} for g in groups.values()]
    return {
        "video": {"delta_indices": [0], "modality_keys": [f"camera{i}" for i in range(cameras)]},
        "state": {"delta_indices": [0], "modality_keys": [*groups]},
        "action": {
            "delta_indices": [*range(STEPS)],
            "modality_keys": [*groups],
            "mean_std_embedding_keys": ["waist", "yaw"],
            "action_configs": kinds,
        },
        "language": {"delta_indices": [0], "modality_keys": ["annotation.human.task_description"]},
    }


def summary(name: str, size: float, width: int, steps: int | None = None) -> dict[str, Any]:
    """Statistics of random values. With `steps` there is a row for each, and they spread out."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    values = size * (random.normal(size=(200, width)) / 3 + random.uniform(-1, 1, width))
    if steps:
        values = values[:, None] * np.linspace(0.05, 0.4, steps)[:, None]
    found = {"min": values.min(0), "max": values.max(0), "mean": values.mean(0)}
    found |= {"std": values.std(0), "q01": np.quantile(values, 0.01, axis=0)}
    found |= {"q99": np.quantile(values, 0.99, axis=0)}
    return {key: value.round(5).tolist() for key, value in found.items()}


def statistics(robot: str) -> dict[str, Any]:
    groups = ROBOTS[robot].items()
    absolute = {
        kind: {name: summary(kind + name, group.size, group.width) for name, group in groups}
        for kind in ("state", "action")
    }
    relative = {n: summary(n, g.size, g.width, STEPS) for n, g in groups if g.rep == "RELATIVE"}
    return absolute | {"relative_action": relative}


def resting(robot: str) -> dict[str, Any]:
    """The state at which a relative action equals the absolute one."""
    unturned = np.array([[[0.0, 0, 0, 1, 0, 0, 0, 1, 0]]])
    return {
        name: unturned if group.type == "EEF" else np.zeros((1, 1, group.width))
        for name, group in ROBOTS[robot].items()
    }


def dataset_statistics(steps: int | None) -> dict[str, Any]:
    found = {
        "observation.state": summary("state", 90, len(JOINTS)),
        "action": summary("action", 90, len(JOINTS), steps),
    }
    return {name: {k: torch.tensor(v) for k, v in stats.items()} for name, stats in found.items()}
