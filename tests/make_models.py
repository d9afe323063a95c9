"""Writes tiny random models to golden/models, each with its inputs and transformers' outputs.

Run it from the repository's root, with torch, transformers and Pillow installed.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import save_file
from transformers.image_utils import load_image
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

ROOT = Path("golden/models")
TEXT = "The arm lifts the cup, and the café's 12 plates stay put.\nIt's done.\n"
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
Tensors = dict[str, torch.Tensor]


def sizes(width: int, inner: int, heads: int, layers: int = 2, **rest: Any) -> dict[str, Any]:
    return {
        "hidden_size": width,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_hidden_layers": layers,
        **rest,
    }


def randomised(model: Any) -> Any:
    """Gives every tensor values that matter and that bf16 holds, which halves the files."""
    for name, tensor in model.named_parameters():
        noise = torch.randn_like(tensor)
        if "norm" in name and name.endswith("weight"):
            values = 1 + 0.3 * noise
        elif tensor.ndim == 1 or "position" in name or "cls" in name:
            values = 0.3 * noise
        else:
            values = noise / tensor[0].numel() ** 0.5
        tensor.data = values.bfloat16().float()
    return model.eval()


def saved(name: str, model: Any) -> Path:
    folder = ROOT / name
    shutil.rmtree(folder, ignore_errors=True)
    randomised(model).bfloat16().save_pretrained(folder)
    (folder / "generation_config.json").unlink(missing_ok=True)
    return folder


def record(folder: Path, inputs: Tensors, result: Any, stem: str = "") -> None:
    output = result.logits if "logits" in result else result.last_hidden_state
    expected = {"embeddings": result.hidden_states[0], "output": output}
    for kind, tensors in [("inputs", inputs), ("expected", expected)]:
        packed = {name: tensor.contiguous() for name, tensor in tensors.items()}
        save_file(packed, folder / f"{stem}{kind}.safetensors")


def run_saved(folder: Path, model_class: Any, inputs: Tensors) -> None:
    model = model_class.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    tower = model.vision_model if model_class is hf.SiglipModel else model
    record(folder, inputs, tower(**inputs, output_hidden_states=True))


def write_tokenizer(folder: Path) -> None:
    """The file asks for truncation, which a plain call of transformers' tokenizer turns off."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=275,
        special_tokens=["<s>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([TEXT], trainer)
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 0)]
    )
    tokenizer.enable_truncation(8)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)


def decoders() -> None:
    keys = sizes(64, 80, 4, num_key_value_heads=2, head_dim=24, vocab_size=275, rms_norm_eps=1e-5)
    config = hf.LlamaConfig(**keys, attention_bias=True, mlp_bias=True)
    folder = saved("llama", hf.LlamaForCausalLM(config))
    # This one is stored as transformers 4 would store it.
    stated = json.loads((folder / "config.json").read_text())
    del stated["rope_parameters"]
    stated |= {"rope_theta": 5000.0, "rope_scaling": LLAMA3}
    (folder / "config.json").write_text(json.dumps(stated, indent=2) + "\n")
    write_tokenizer(folder)
    (ROOT / "text.txt").write_text(TEXT, encoding="utf-8")
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    run_saved(folder, hf.LlamaForCausalLM, dict(tokenizer(TEXT, return_tensors="pt")))

    keys = sizes(48, 72, 3, num_key_value_heads=1, vocab_size=101, tie_word_embeddings=True)
    folder = saved("qwen2", hf.Qwen2ForCausalLM(hf.Qwen2Config(**keys)))
    run_saved(folder, hf.Qwen2ForCausalLM, {"input_ids": torch.randint(101, (2, 19))})

    keys = sizes(32, 96, 4, num_key_value_heads=2, head_dim=32, vocab_size=96, rope_theta=1e6)
    folder = saved("qwen3", hf.Qwen3ForCausalLM(hf.Qwen3Config(**keys)))
    run_saved(folder, hf.Qwen3ForCausalLM, {"input_ids": torch.randint(96, (1, 45))})


def pictures() -> list[Image.Image]:
    y, x = np.mgrid[:37, :70]
    smooth = np.stack([3 * x, 6 * y, 128 + 100 * np.sin(x / 9 + y / 7)], axis=-1)
    noisy = np.random.default_rng(0).integers(256, size=(37, 70, 4))
    Image.fromarray(noisy.astype(np.uint8)).save(ROOT / "image.png")
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(smooth.astype(np.uint8)).save(ROOT / "image.jpg", exif=turned)
    return [load_image(str(ROOT / name)) for name in ["image.png", "image.jpg"]]


def encoders() -> None:
    vit = hf.ViTConfig(**sizes(64, 80, 4), image_size=48, patch_size=8, num_labels=10)
    tower = sizes(48, 72, 2, image_size=30, patch_size=7)
    text = sizes(8, 8, 1, layers=1, vocab_size=8, bos_token_id=1, eos_token_id=2)
    both = hf.SiglipConfig(
        text_config=text, vision_config=sizes(32, 40, 1, layers=1, image_size=16, patch_size=4)
    )
    statistics = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    cases: list[tuple[str, Any, Any]] = [
        ("vit", hf.ViTForImageClassification(vit), hf.ViTImageProcessorPil(size=48, **statistics)),
        (
            "siglip_vision",
            hf.SiglipVisionModel(hf.SiglipVisionConfig(**tower)),
            hf.SiglipImageProcessorPil(size={"height": 30, "width": 30}),
        ),
        (
            "siglip",
            hf.SiglipModel(both),
            hf.SiglipImageProcessorPil(size={"height": 16, "width": 16}, resample=1),
        ),
    ]
    for name, model, processor in cases:
        folder = saved(name, model)
        processor.save_pretrained(folder)
        run_saved(folder, type(model), dict(processor(pictures(), return_tensors="pt")))


def gr00t() -> None:
    """N1.6's backbone is a SigLIP 2 tower and the first layers of a Qwen3, under these prefixes."""
    folder = ROOT / "gr00t"
    folder.mkdir(exist_ok=True)
    keys = sizes(32, 48, 2, num_key_value_heads=1, head_dim=16, vocab_size=50, rope_theta=1e6)
    llm = randomised(hf.Qwen3Model(hf.Qwen3Config(**keys)))
    keys = sizes(32, 40, 16, layers=1, patch_size=14, num_patches=16, vision_use_head=False)
    tower = randomised(hf.Siglip2VisionModel(hf.Siglip2VisionConfig(**keys)))
    parts = {"language_model.model": llm, "vision_model.vision_model": tower}
    tensors = {
        f"backbone.model.{prefix}.{name.removeprefix('vision_model.')}": tensor.bfloat16()
        for prefix, part in parts.items()
        for name, tensor in part.state_dict().items()
    }
    save_file(tensors, folder / "model.safetensors")
    config = {"model_type": "Gr00tN1d6", "select_layer": 2, "shortest_image_edge": 84}
    (folder / "config.json").write_text(json.dumps(config) + "\n")

    ids = torch.randint(50, (1, 21))
    record(folder, {"input_ids": ids}, llm(ids, output_hidden_states=True), "llm.")
    pixels = torch.randn(1, 3, 28, 84).bfloat16()
    patches = pixels.float().reshape(1, 3, 2, 14, 6, 14).permute(0, 2, 4, 3, 5, 1)
    mask, grid = torch.ones(1, 12, dtype=torch.int32), torch.tensor([[2, 6]])
    result = tower(patches.reshape(1, 12, -1), mask, grid, output_hidden_states=True)
    record(folder, {"pixel_values": pixels}, result, "vision.")


def rotary_tables() -> None:
    stretched = {"factor": 4.0, "original_max_position_embeddings": 32}
    factors = {"short_factor": [1 + i / 8 for i in range(8)], "long_factor": [*range(1, 9)]}
    scalings: list[dict[str, Any]] = [
        {"rope_type": "default"},
        {"type": "linear", "factor": 2.5},
        {"rope_type": "dynamic", "factor": 2.0},
        LLAMA3,
        {"rope_type": "yarn", **stretched},
        {"rope_type": "yarn", **stretched, "beta_fast": 4, "truncate": False},
        {"rope_type": "yarn", **stretched, "mscale": 1.0, "mscale_all_dim": 0.5},
        {"rope_type": "longrope", **stretched, **factors},
    ]
    lines = []
    for scaling in scalings:
        version_4 = {"rope_theta": 500.0, "rope_scaling": scaling}
        version_5 = {"rope_parameters": {"rope_theta": 500.0, **scaling}}
        for tokens, rope in [(20, version_4), (150, version_5)]:
            stated = {"model_type": "llama", "head_dim": 16, "max_position_embeddings": 128, **rope}
            config = hf.AutoConfig.for_model(**json.loads(json.dumps(stated)))
            tables = LlamaRotaryEmbedding(config)(torch.zeros(1), torch.arange(tokens)[None])
            cos, sin = ([round(value, 6) for value in table[0, -1].tolist()] for table in tables)
            lines.append(json.dumps({"config": stated, "tokens": tokens, "cos": cos, "sin": sin}))
    (ROOT / "rotary.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        decoders()
        encoders()
        gr00t()
        rotary_tables()
