"""A decoder's calls that only move values, held against torch."""

from conftest import Folder

PROGRAM = """
experimental, transformer = ttnn.experimental, ttnn.transformer
def same(ours, theirs):
    assert torch.equal(ttnn.to_torch(ours), theirs)
def ints(values, dtype=ttnn.int32):
    return put(torch.tensor(values).int(), dtype, ttnn.ROW_MAJOR_LAYOUT)
def normal(*shape):
    return torch.randn(shape).bfloat16()

table = normal(50, 72)
same(ttnn.embedding(ints([[7, 49, 0]], ttnn.uint32), put(table)), table[None, [7, 49, 0]])

# A prompt's heads, from one tensor and from two.
x = normal(2, 45, 8 * 32)
q, k, v = x.view(2, 45, 8, 32).transpose(1, 2).split([4, 2, 2], 1)
heads = {"num_heads": 4, "num_kv_heads": 2}
for inputs in [[put(x)], [put(x[..., :128]), put(x[..., 128:])]]:
    parts = transformer.split_query_key_value_and_split_heads(*inputs, **heads)
    for ours, theirs in zip(parts, [q, k.mT, v]):
        same(ours, theirs)
same(transformer.concatenate_heads(parts[0]), x[..., :128])

# Two users in a paged cache. One gets a prompt, and then the other gets a token.
blocks, pages = normal(4, 2, 32, 32), ints([[2, 0], [3, 1]])
cache, prompt = put(blocks), normal(1, 2, 64, 32)
experimental.paged_fill_cache(cache, put(prompt), pages, batch_idx=1)
blocks[3], blocks[1] = prompt[0].split(32, 1)
step = normal(1, 1, 2, 8 * 32)
q, k, v = experimental.nlp_create_qkv_heads_decode(put(step), **heads)
experimental.paged_update_cache(cache, k, update_idxs_tensor=ints([37, -1]), page_table=pages)
blocks[0, :, 5] = step[0, 0, 0, 128:192].view(2, 32)
same(cache, blocks)
joined = experimental.nlp_concat_heads_decode(q, num_heads=4)
same(ttnn.to_memory_config(joined, ttnn.DRAM_MEMORY_CONFIG)[:, :, :2], step[..., :128])

# At position 0 there is one key, so each head returns that key's value.
context = transformer.paged_scaled_dot_product_attention_decode(
    q, cache, cache, pages, cur_pos_tensor=ints([0, 0])
)
first = blocks[None, [2, 3], :, 0].repeat_interleave(2, 2)
assert torch.allclose(ttnn.to_torch(context), first, rtol=0.03)
"""


def test_heads_and_a_paged_cache_hold_what_torch_says(folder: Folder) -> None:
    folder.write("port.py", PROGRAM)
    folder.run("--exact", "port.py")
    assert max(row["rel_l2"] or 0 for row in folder.report()["rows"]) < 0.03


def test_a_split_into_queries_alone_is_exact(folder: Folder) -> None:
    source = """
        x = torch.randn(1, 1, 32, 64).bfloat16()
        split = ttnn.experimental.nlp_create_qkv_heads
        q, _, _ = split(put(x), num_heads=2, num_kv_heads=0, transpose_k_heads=False)
        assert torch.equal(ttnn.to_torch(q), x.reshape(1, 32, 2, 32).transpose(1, 2))
    """
    folder.write("port.py", source)
    folder.run("--exact", "port.py")
