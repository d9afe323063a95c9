"""The recorder on a stand-in policy, which is given the observations of the recorded models."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from save_observations import save_observations

ROOT = Path(__file__).parents[2]


class Policy:
    """Calls its backbone as the real policies do, with everything in one mapping."""

    embodiment_tag = "new_embodiment"

    def __init__(self) -> None:
        self.backbone = torch.nn.Identity()

    def get_action(self, batch: dict[str, Any]) -> None:
        self.backbone(batch)


def recorded(model: str) -> dict[str, torch.Tensor]:
    tensors = load_file(ROOT / "golden/models" / model / "inputs.safetensors")
    del tensors["noise"]
    return tensors


def n16_frame(index: int) -> dict[str, Any]:
    """One frame without its padding, as a robot gives it."""
    batch = recorded("gr00t_n16")
    real = batch["attention_mask"][index] == 1
    frame: dict[str, Any] = {name: batch[name][index, None] for name in ("state", "embodiment_id")}
    frame |= {name: batch[name][index, real][None] for name in ("input_ids", "attention_mask")}
    return frame | {"pixel_values": [batch[f"pixel_values.{2 * index + view}"] for view in (0, 1)]}


def test_frames_of_different_lengths_and_camera_sizes_become_one_batch(tmp_path: Path) -> None:
    policy, out = Policy(), tmp_path / "out.safetensors"
    save_observations(out, frames=2, every=2)
    for index in (0, 0, 1, 0, 0):
        policy.get_action(n16_frame(index))
    torch.testing.assert_close(load_file(out), recorded("gr00t_n16"), rtol=0, atol=0)
    assert safe_open(out, "pt").metadata() == {"embodiment_tag": "new_embodiment"}
    assert not policy.backbone._forward_pre_hooks
    with pytest.raises(FileExistsError):
        save_observations(out)


def test_a_batch_is_cut_at_the_frames_asked_for(tmp_path: Path) -> None:
    policy, batch = Policy(), recorded("gr00t_n17_lerobot")
    save_observations(tmp_path / "out.safetensors", frames=3)
    policy.get_action(batch)
    policy.get_action(batch)
    expected = {name: torch.cat([both, both[: len(both) // 2]]) for name, both in batch.items()}
    torch.testing.assert_close(load_file(tmp_path / "out.safetensors"), expected, rtol=0, atol=0)


def test_a_failure_keeps_the_frames_and_leaves_the_policy_running(
    tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    policy = Policy()
    save_observations(tmp_path / "out.safetensors", frames=5)
    policy.get_action(n16_frame(0))
    policy.get_action(n16_frame(1) | {"embodiment_id": torch.tensor([1])})
    assert "the embodiment changed" in capsys.readouterr().err
    assert [len(load_file(file)["state"]) for file in tmp_path.iterdir()] == [1]


def test_a_script_that_is_killed_loses_no_frame(tmp_path: Path) -> None:
    script, out = tmp_path / "robot.py", tmp_path / "out.safetensors"
    script.write_text(
        f"import os, sys\nsys.path.append({str(Path(__file__).parent)!r})\n"
        "from test_save_observations import Policy, n16_frame\npolicy = Policy()\n"
        "for index in sys.argv[1:]:\n    policy.get_action(n16_frame(int(index)))\n"
        "os._exit(9)\n"
    )
    command = [sys.executable, ROOT / "scripts/save_observations.py", "--out", out]
    environment = {"PYTHONPATH": str(ROOT / "scripts"), "PYTHONDONTWRITEBYTECODE": "1"}
    assert subprocess.run([*command, "--", script, "0", "1"], env=environment).returncode == 9
    torch.testing.assert_close(load_file(out), recorded("gr00t_n16"), rtol=0, atol=0)
