"""Writes golden/models/shapes.json: the tensors that transformers builds from a bare config.

Run it from the repository's root, with torch and transformers installed.
"""

import json
from pathlib import Path
from typing import Any

import torch
import transformers

DECODERS = (
    "llama mistral mixtral phi3 gemma gemma2 gemma3_text qwen2 qwen2_moe qwen3 qwen3_moe gpt2"
)
ENCODERS = "bert vit siglip_vision_model"
ONE = {"num_hidden_layers": 1}
TOWERS = {"text_config": ONE, "vision_config": ONE}
QWEN_TOWERS = {"text_config": ONE, "vision_config": {"depth": 1}}
CASES: list[tuple[str, dict[str, Any]]] = [
    *[("AutoModelForCausalLM", {"model_type": name, **ONE}) for name in DECODERS.split()],
    *[("AutoModel", {"model_type": name, **ONE}) for name in ENCODERS.split()],
    *[("AutoModel", {"model_type": name, **TOWERS}) for name in ["siglip", "clip"]],
    ("AutoModelForImageTextToText", {"model_type": "gemma3", **TOWERS}),
    *[
        ("AutoModelForImageTextToText", {"model_type": name, **QWEN_TOWERS})
        for name in ["qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_5"]
    ],
    ("AutoModelForCausalLM", {"model_type": "qwen3_5_text", "num_hidden_layers": 4}),
    ("AutoModelForCausalLM", {"model_type": "gpt_oss", **ONE}),
    ("AutoModelForCausalLM", {"model_type": "deepseek_v3", "num_hidden_layers": 4}),
    ("AutoModelForCausalLM", {"model_type": "deepseek_v3", "q_lora_rank": None, **ONE}),
    ("AutoModelForCausalLM", {"model_type": "llama", "attention_bias": True, **ONE}),
    (
        "AutoModelForCausalLM",
        {"model_type": "qwen3_moe", "num_hidden_layers": 3, "mlp_only_layers": [1]},
    ),
]


def describe(auto_class: str, stated: dict[str, Any]) -> str:
    config = transformers.AutoConfig.for_model(**json.loads(json.dumps(stated)))
    with torch.device("meta"):
        model = getattr(transformers, auto_class).from_config(config)
    # A tied weight is listed once, as in a checkpoint.
    tensors = {name: list(t.shape) for name, t in model.named_parameters() if "norm" not in name}
    return json.dumps({"config": stated, "tensors": tensors}, separators=(",", ":"))


if __name__ == "__main__":
    lines = ",\n".join(describe(*case) for case in CASES)
    Path("golden/models/shapes.json").write_text(f"[\n{lines}\n]\n")
