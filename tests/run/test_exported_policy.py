"""The exported module of a whole policy, run as a user's program, gives the scored bits."""

import pytest
import torch
from conftest import ROOT, Folder
from safetensors.torch import load_file

PROGRAM = """
import glob, configs
from safetensors.torch import load_file, save_file

files = glob.glob(sys.argv[1] + "/model*.safetensors")
checkpoint = {name: tensor for file in files for name, tensor in load_file(file).items()}
saved = load_file("outputs/reference.safetensors")

def host(stage, name, step):
    keys = [f"{stage}.{name}.{step}", f"{stage.split('.')[0]}.{name}", name]
    return next(saved[f"host.{key}"] for key in keys if f"host.{key}" in saved)

[actions] = configs.Network(checkpoint, device)(saved["host.patches"], host)
save_file({"output": ttnn.to_torch(actions)[0, 0].float()}, "actions.safetensors")
"""


@pytest.mark.parametrize("tuning", [[], ["--tuned"]])
def test_the_exported_network_gives_the_scored_actions(folder: Folder, tuning: list[str]) -> None:
    policy, variant = ROOT / "golden/models/gr00t_n16", "bfp8_HiFi2_fp32acc"
    checkpoint, inputs = str(policy / "checkpoint"), str(policy / "inputs.safetensors")
    flags = ["--variants", variant, *tuning, "--seeds", "1", "--save-outputs", "outputs"]
    folder.call("model", checkpoint, "--inputs", inputs, *flags, "--backend", "emulator")
    module, _ = folder.call("export", "results/model.json", "--format", "ttnn")
    folder.write("configs.py", module, prelude="")
    folder.write("infer.py", PROGRAM)
    folder.run("--exact", "--no-check", "infer.py", checkpoint)
    scored = load_file(folder.path / f"outputs/{variant}.safetensors")["output"]
    assert torch.equal(load_file(folder.path / "actions.safetensors")["output"], scored.float())
