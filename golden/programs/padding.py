"""Ragged tensors whose padding is not zero. It goes through each kind of call, and then shares an exponent with the last values."""
import torch
import ttnn
from common import normal, save

device = ttnn.open_device(device_id=0)
SHAPE = (2, 3, 40, 50)


def put(*shape, padding=None):
    return ttnn.from_torch(normal(*(shape or SHAPE)), dtype=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT, device=device, pad_value=padding)


def padded(*shape):
    return put(*shape, padding=300.0)


def packed(x):
    return ttnn.typecast(x, ttnn.bfloat8_b)


def turned(x):
    return ttnn.transpose(x, -1, -2)


def edge(x):
    return ttnn.to_torch(x)[..., -1]


def edges(x):
    """The last column in bfp8 shows the padding beside it, and the last row that below."""
    return torch.cat([edge(packed(x)).flatten(), edge(packed(turned(x))).flatten()])


summed, keys = padded(), [put(1, 2, 40, 32, padding=value) for value in (None, 0.5, 3.0)]
save(
    matmul=edges(ttnn.matmul(padded(), put(50, 40, padding=7.0))),
    sigmoid=edges(ttnn.linear(put(), put(50, 40), bias=put(1, 40), activation="sigmoid")),
    scores=edge(ttnn.matmul(put(), turned(put() + 20.0), dtype=ttnn.bfloat8_b)),
    transposed=edge(turned(packed(put()) + 20.0)),
    permuted_0213=edges(ttnn.permute(padded(), (0, 2, 1, 3))),
    permuted_0312=edge(packed(ttnn.permute(padded(), (0, 3, 1, 2)))),
    permuted_0321=edges(ttnn.permute(padded(), (0, 3, 2, 1))),
    permuted_1032=edges(ttnn.permute(padded(), (1, 0, 3, 2))),
    sum=edge(packed(ttnn.sum(summed, -1, keepdim=True))),
    input_of_sum=edge(packed(summed)),
    max=edge(packed(ttnn.max(padded(), -2, keepdim=True))),
    min=edge(ttnn.min(padded(), -1, keepdim=True)),
    stacked=edges(ttnn.concat([padded(), put()], 1)),
    below=edges(ttnn.concat([padded(), padded()], -2)),
    repeated=edges(ttnn.repeat(padded(), (1, 2, 1, 1))),
    sliced=edges(padded()[:, 1:2]),
    pad=edges(ttnn.pad(put(), [(0, 0), (0, 0), (0, 3), (0, 20)], 30.0)),
    norm=edges(ttnn.rms_norm(padded(), weight=put(1, 50, padding=3.0))),
    softmax=edges(ttnn.softmax(padded(), -1)),
    attention=edge(ttnn.transformer.scaled_dot_product_attention(*keys, attn_mask=put(1, 1, 40, 40), is_causal=False)),
    keys=edge(ttnn.transformer.split_query_key_value_and_split_heads(packed(put(1, 40, 192, padding=20.0)), num_heads=2)[1]),
)
ttnn.close_device(device)
