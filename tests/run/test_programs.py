"""Whole programs save the bits that they saved on Tenstorrent's simulator."""

import pytest
import torch
from conftest import ROOT, Folder
from safetensors.torch import load_file

PROGRAMS = ROOT / "golden/programs"
NAMES = sorted(path.stem for path in (PROGRAMS / "expected").iterdir())


@pytest.mark.parametrize("name", NAMES)
def test_a_program_saves_the_simulators_bits(folder: Folder, name: str) -> None:
    _, stderr = folder.run("--exact", str(PROGRAMS / f"{name}.py"), "saved.safetensors")
    saved = load_file(folder.path / "saved.safetensors")
    expected = load_file(PROGRAMS / f"expected/{name}.safetensors")
    assert saved.keys() == expected.keys()
    assert [key for key in expected if not torch.equal(saved[key], expected[key])] == []
    assert all(row["exact"] for row in folder.report()["rows"])
    assert stderr.split()[0] == "Exact:"
    assert len(stderr.splitlines()) <= 30
    assert sorted(path.name for path in folder.path.iterdir()) == ["results", "saved.safetensors"]
