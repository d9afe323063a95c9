"""The exporter on a small model, and gr00t-bench's reference held to that model's outputs.

GR00T_BENCH names the binary; `.ci/torch` sets it.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
import torch
from export_taps import ExportError, export_from_script, export_taps
from safetensors.torch import load_file
from small_gr00t import TIMESTEPS, Gr00t, Sizes, record_fixture

ROOT = Path(__file__).parents[2]
BINARY = os.environ.get("GR00T_BENCH", str(ROOT / "target/debug/gr00t-bench"))
N1_5 = Sizes(blocks=3, heads=4, head_dim=24, context=40, rows=49, tokens=70, text_every=None)
N1_6 = Sizes(blocks=8, heads=2, head_dim=48, context=96, output=64, rows=51, tokens=116)
N1_7 = Sizes(blocks=7, rows=41, text_every=3)


def export(sizes: Sizes, folder: Path, batch: int = 1) -> Gr00t:
    model = Gr00t(sizes)
    model.save(folder / "checkpoint")
    export_taps(model, lambda: model.get_action(batch), folder)
    return model


def load_taps(folder: Path, run: str = "fp32_math") -> dict[str, torch.Tensor]:
    return {file.stem: torch.load(file) for file in (folder / run / "tensors").iterdir()}


def run_whole_dit(folder: Path) -> dict[str, Any]:
    command = [BINARY, "dit-block", "--backend", "emulator", "--out", "report.json"]
    command += ["--checkpoint", "checkpoint", "--golden", "fp32_math", "--golden-bf16", "bf16_sdpa"]
    command += ["--timesteps", ",".join(map(str, TIMESTEPS)), "--variants", "bf16_HiFi4_fp32acc"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return json.loads((folder / "report.json").read_text())


@pytest.mark.parametrize("sizes", [N1_5, N1_6, N1_7])
def test_the_rust_reference_matches_every_tap_of_the_whole_dit(
    sizes: Sizes, tmp_path: Path
) -> None:
    export(sizes, tmp_path)
    report = run_whole_dit(tmp_path)
    checks = report["results"]["cpu_reference_vs_golden"]
    errors = {key: check["max_abs"] for key, check in checks.items() if key.endswith("_vs_golden")}
    assert len(errors) == len(TIMESTEPS) * (5 * sizes.blocks + 2)
    # torch's fp32 sines of angles up to 750 are good to 3e-5, and later values inherit that.
    assert max(errors.values()) < 5e-4
    assert errors["head_out_vs_golden"] < 1e-4
    assert report["made_up"] == []
    assert report["results"]["variant_bf16_HiFi4_fp32acc"]["pcc"] > 0.999


def test_the_taps_are_those_of_the_tap_map_and_of_the_model_as_it_ran(tmp_path: Path) -> None:
    model = export(Sizes(), tmp_path, batch=2)
    templates = json.loads((ROOT / "golden/tap-map.json").read_text())["taps"].values()
    expected = {
        tap["name"].format(step=step, block=f"{block:02}", attention=attention)
        for tap in templates
        for step in range(len(TIMESTEPS))
        for block, attention in enumerate(["crossattn", "selfattn"] * 2)
    }
    fp32, bf16 = load_taps(tmp_path), load_taps(tmp_path, "bf16_sdpa")
    assert set(fp32) == set(bf16) == expected
    for step, output in enumerate(model.get_action(batch=2)):
        torch.testing.assert_close(fp32[f"step{step}_dit_out"], output[:1], atol=1e-4, rtol=0)
    assert bf16["step3_dit_out"].dtype == torch.bfloat16
    assert fp32["dit_in_image_mask"].dtype == torch.bool


def test_dropout_is_off_in_the_taps_and_the_model_is_left_as_it_was(tmp_path: Path) -> None:
    export(Sizes(), tmp_path / "eval")
    model = Gr00t(Sizes()).train()
    export_taps(model, model.get_action, tmp_path / "train")
    torch.testing.assert_close(load_taps(tmp_path / "train"), load_taps(tmp_path / "eval"))
    assert all(module.training and not module._forward_pre_hooks for module in model.modules())
    assert {parameter.dtype for parameter in model.parameters()} == {torch.float32}


def test_an_unchanged_script_is_stopped_after_its_first_inference(tmp_path: Path) -> None:
    export(Sizes(), tmp_path / "library")
    command = [sys.executable, ROOT / "scripts/export_taps.py", "--out", tmp_path / "script"]
    subprocess.run([*command, "--", ROOT / "scripts/tests/small_gr00t.py"], check=True, timeout=600)
    torch.testing.assert_close(load_taps(tmp_path / "script"), load_taps(tmp_path / "library"))


@pytest.mark.parametrize(
    "compile_it",
    [
        "dit.forward = torch.compile(dit.forward)",
        "policy.action_head['model'] = torch.compile(dit)",
        "dit.transformer_blocks[1] = torch.compile(dit.transformer_blocks[1])",
        "policy.get_action = torch.compile(policy.get_action)",
    ],
)
def test_a_compiled_policy_gives_the_same_taps(compile_it: str, tmp_path: Path) -> None:
    export(Sizes(), tmp_path / "eager")
    script = tmp_path / "inference.py"
    script.write_text(
        "import torch\nfrom small_gr00t import Gr00t, Sizes\n"
        f"policy = Gr00t(Sizes())\ndit = policy.action_head['model']\n{compile_it}\n"
        "policy.get_action()\n"
    )
    with mock.patch.object(sys, "argv"), mock.patch.object(sys, "path", [*sys.path]):
        export_from_script([str(script)], len(TIMESTEPS), tmp_path / "script")
    names: dict[str, Any] = {}
    exec(script.read_text().removesuffix("policy.get_action()\n"), names)
    export_taps(names["policy"], names["policy"].get_action, tmp_path / "library")
    for way in ("script", "library"):
        torch.testing.assert_close(load_taps(tmp_path / way), load_taps(tmp_path / "eager"))


def test_a_capture_that_would_mislead_is_refused(tmp_path: Path) -> None:
    model = export(Sizes(), tmp_path / "used")
    with pytest.raises(ExportError, match="already holds taps"):
        export_taps(model, model.get_action, tmp_path / "used")
    with pytest.raises(ExportError, match="never called"):
        export_taps(model, lambda: None, tmp_path)
    with pytest.raises(ExportError, match="only one inference"):
        export_taps(model, lambda: (model.get_action(1), model.get_action(2)), tmp_path)
    with pytest.raises(ExportError, match="Linear holds no DiT"):
        export_taps(torch.nn.Linear(1, 1), lambda: None, tmp_path)


def test_the_committed_fixture_is_what_the_model_gives(tmp_path: Path) -> None:
    record_fixture(tmp_path)
    for name in ("taps.safetensors", "checkpoint/model.safetensors"):
        committed = load_file(ROOT / "golden/dit/tiny" / name)
        torch.testing.assert_close(load_file(tmp_path / name), committed, atol=2e-4, rtol=0)
