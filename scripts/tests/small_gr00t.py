"""A small model with GR00T's module names, built from diffusers' own layers.

Run with a folder as its argument, it records the fixture in `golden/dit/tiny`. Run with none, it is
an inference script like a user's.
"""

from __future__ import annotations

import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from diffusers.models.attention import FeedForward
from diffusers.models.attention_processor import Attention
from diffusers.models.embeddings import TimestepEmbedding, Timesteps
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

TIMESTEPS = (0, 250, 500, 750)


@dataclass(frozen=True)
class Sizes:
    blocks: int = 4
    heads: int = 2
    head_dim: int = 16
    context: int = 64
    output: int = 24
    rows: int = 9
    tokens: int = 14
    # None is N1.5, whose cross-attention has no mask.
    text_every: int | None = 2

    @property
    def width(self) -> int:
        return self.heads * self.head_dim


def modulate(x: Tensor, scale: Tensor, shift: Tensor, eps: float) -> Tensor:
    return torch.addcmul(shift[:, None], layer_norm(x, x.shape[-1:], eps=eps), 1 + scale[:, None])


class TimeEncoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.time_proj = Timesteps(256, flip_sin_to_cos=True, downscale_freq_shift=1)
        self.timestep_embedder = TimestepEmbedding(256, width)

    def forward(self, timestep: Tensor) -> Tensor:
        dtype = self.timestep_embedder.linear_1.weight.dtype
        return self.timestep_embedder(self.time_proj(timestep).to(dtype))


class AdaptiveNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, 2 * width)

    def forward(self, x: Tensor, temb: Tensor) -> Tensor:
        scale, shift = self.linear(silu(temb)).chunk(2, dim=1)
        return modulate(x, scale, shift, 1e-5)


class Block(nn.Module):
    def __init__(self, sizes: Sizes, context: int | None) -> None:
        super().__init__()
        self.norm1 = AdaptiveNorm(sizes.width)
        self.attn1 = Attention(
            sizes.width, context, heads=sizes.heads, dim_head=sizes.head_dim, bias=True, dropout=0.2
        )
        self.norm3 = nn.LayerNorm(sizes.width, elementwise_affine=False)
        self.ff = FeedForward(sizes.width, activation_fn="gelu-approximate", dropout=0.2)

    def forward(
        self, x: Tensor, temb: Tensor, context: Tensor | None, mask: Tensor | None
    ) -> Tensor:
        x = x + self.attn1(self.norm1(x, temb), context, mask)
        return x + self.ff(self.norm3(x))


class Dit(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.text_every = sizes.text_every
        self.timestep_encoder = TimeEncoder(sizes.width)
        self.transformer_blocks = nn.ModuleList(
            Block(sizes, None if index % 2 else sizes.context) for index in range(sizes.blocks)
        )
        self.proj_out_1 = nn.Linear(sizes.width, 2 * sizes.width)
        self.proj_out_2 = nn.Linear(sizes.width, sizes.output)

    def forward(
        self,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor,
        timestep: Tensor,
        image_mask: Tensor | None = None,
        backbone_attention_mask: Tensor | None = None,
    ) -> Tensor:
        x, temb = hidden_states, self.timestep_encoder(timestep)
        for index, block in enumerate(self.transformer_blocks):
            mask = None
            if self.text_every and index % 2 == 0:
                wants_images = index % (2 * self.text_every) != 0
                mask = backbone_attention_mask & (image_mask == wants_images)
            x = block(x, temb, None if index % 2 else encoder_hidden_states, mask)
        shift, scale = self.proj_out_1(silu(temb)).chunk(2, dim=1)
        return self.proj_out_2(modulate(x, scale, shift, 1e-6))


class Gr00t(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.sizes = sizes
        self.action_head = nn.ModuleDict({"model": Dit(sizes)})
        # Larger than torch's initial values, so that attention and modulation are far from flat.
        for parameter in self.parameters():
            parameter.data = (2 * parameter.data).bfloat16().float()
        self.eval()

    def get_action(self, batch: int = 1) -> list[Tensor]:
        """Denoises seeded noise, and returns the DiT's output at each step."""
        sizes, random = self.sizes, torch.Generator().manual_seed(1)
        context = torch.randn(batch, sizes.tokens, sizes.context, generator=random)
        token = torch.arange(sizes.tokens).expand(batch, -1)
        masks = {"image_mask": token % 3 == 1, "backbone_attention_mask": token >= 2}
        with torch.inference_mode():
            return [
                self.action_head["model"](
                    hidden_states=torch.randn(batch, sizes.rows, sizes.width, generator=random),
                    encoder_hidden_states=context,
                    timestep=torch.full((batch,), timestep),
                    **(masks if sizes.text_every else {}),
                )
                for timestep in TIMESTEPS
            ]

    def save(self, folder: Path) -> None:
        sizes = self.sizes
        dit = {
            "num_layers": sizes.blocks,
            "num_attention_heads": sizes.heads,
            "attention_head_dim": sizes.head_dim,
            "interleave_self_attention": True,
            "positional_embeddings": None,
        }
        head: dict[str, Any] = {"action_horizon": sizes.rows - 1, "diffusion_model_cfg": dit}
        config = {"model_type": "gr00t_n1_5", "action_head_cfg": head}
        if sizes.text_every:
            schedule = {
                "use_alternate_vl_dit": True,
                "attend_text_every_n_blocks": sizes.text_every,
            }
            config = {"model_type": "Gr00tN1d6", **head, **schedule}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
        weights = {name: value.bfloat16() for name, value in self.state_dict().items()}
        save_file(weights, folder / "model.safetensors")


def record_fixture(folder: Path) -> None:
    """Writes the checkpoint, and the exporter's taps of two steps gathered in one file."""
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from export_taps import export_taps

    model = Gr00t(Sizes())
    model.save(folder / "checkpoint")
    with tempfile.TemporaryDirectory() as scratch:
        export_taps(model, model.get_action, scratch)
        files = Path(scratch, "fp32_math", "tensors").iterdir()
        kept = [file for file in files if file.stem.startswith(("dit_in", "step0", "step1"))]
        save_file({file.stem: torch.load(file) for file in kept}, folder / "taps.safetensors")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        record_fixture(Path(sys.argv[1]))
    else:
        policy = Gr00t(Sizes())
        while True:
            policy.get_action()
