"""Writes the tiny files in fixtures/ with real torch and safetensors. Run by hand to renew them."""

import argparse
import collections
import zipfile
from pathlib import Path

import safetensors.torch
import torch

FOLDER = Path(__file__).parent / "fixtures"
FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = ["uint8", "int8", "int16", "int32", "int64", "uint16", "uint32", "uint64"]


def main() -> None:
    base = torch.arange(24, dtype=torch.float32).reshape(2, 3, 4)
    signed = torch.tensor([-3, 0, 1, 100])
    dtypes = {
        name: (signed.abs() if name.startswith("u") else signed).to(getattr(torch, name))
        for name in FLOATS + INTEGERS
    }
    dtypes["bool"] = signed > 0
    dtypes["float8"] = signed.to(torch.float8_e4m3fn)
    torch.save(dtypes, FOLDER / "dtypes.pt")
    safetensors.torch.save_file(dtypes, FOLDER / "dtypes.safetensors", {"origin": "torch"})

    views = {
        "transposed": base[0].T,
        "permuted": base.permute(2, 0, 1)[1:3],
        "offset": base[1, 1:],
        "stepped": base[:, ::2, 1::2],
        "expanded": base[0, 1, :2].expand(3, 2),
        "scalar": base[1, 2, 3],
        "empty": base[:, :0],
    }
    torch.save(views, FOLDER / "views.pt")
    torch.save(views, FOLDER / "views_protocol4.pt", pickle_protocol=4)
    torch.save(views, FOLDER / "views_legacy.pt", _use_new_zipfile_serialization=False)
    with (
        zipfile.ZipFile(FOLDER / "views.pt") as plain,
        zipfile.ZipFile(FOLDER / "views_deflated.pt", "w", zipfile.ZIP_DEFLATED) as deflated,
    ):
        for name in plain.namelist():
            deflated.writestr(name, plain.read(name))

    tagged = base.clone()
    tagged.note = "an attribute"
    torch.save(base, FOLDER / "bare.pt")
    torch.save(tagged, FOLDER / "with_attribute.pt")
    torch.save(torch.nn.Parameter(base), FOLDER / "parameter.pt")
    torch.save((base,), FOLDER / "tuple.pt")

    layer = torch.nn.Linear(2, 1)
    layer.load_state_dict({"weight": torch.tensor([[1.5, -2.0]]), "bias": torch.tensor([0.25])})
    nested = {
        "step": 2**40,
        "loss": 0.5,
        "size": base.shape,
        "dtype": torch.bfloat16,
        "model": layer.state_dict(),
        "höhe": [None, collections.OrderedDict({7: torch.tensor([7.0])})],
    }
    torch.save(nested, FOLDER / "nested.pt")
    torch.save(layer, FOLDER / "whole_module.pt")
    torch.save({"x": base, "args": argparse.Namespace()}, FOLDER / "with_object.pt")

    # Tags every storage as torch does on a GPU.
    torch.serialization.register_package(0, lambda _: "cuda:0", lambda *_: None)
    torch.save(base, FOLDER / "from_gpu.pt")


if __name__ == "__main__":
    main()
