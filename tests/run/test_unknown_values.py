"""What a card leaves to chance marks a line, but only if the program's results depend on it."""

from conftest import Folder

PROGRAM = """
experimental = ttnn.experimental
def normal(*shape):
    return put(torch.randn(shape))
def at(*positions):
    return put(torch.tensor(positions).int(), ttnn.int32, ttnn.ROW_MAJOR_LAYOUT)

reshaped = ttnn.reshape(normal(40, 50), (50, 40))
ttnn.to_torch(reshaped + 1.0)
ttnn.typecast(reshaped, ttnn.bfloat8_b)  # marked
ttnn.matmul(normal(32, 50), reshaped, dtype=ttnn.bfloat8_b)  # marked

table = normal(1, 1, 32, 64)
ttnn.to_torch(experimental.rotary_embedding(normal(1, 2, 20, 64), table, table))
keys = experimental.rotary_embedding(normal(1, 2, 20, 64) + 1.0, table, table)
ttnn.to_torch(keys)  # marked
ttnn.to_torch(keys[:, :, :20])

cache = normal(2, 2, 64, 64)
ttnn.fill_cache(cache, normal(1, 2, 20, 64) + 1.0, 0)
ttnn.to_torch(cache)  # marked
q, _, _ = experimental.nlp_create_qkv_heads_decode(normal(1, 1, 2, 384), num_heads=2)
def attend(*positions):
    decode = ttnn.transformer.scaled_dot_product_attention_decode
    return decode(q, cache, cache, cur_pos_tensor=at(*positions))
ttnn.to_torch(attend(19, 40))
ttnn.to_torch(attend(20, 40))  # marked
ttnn.to_torch(attend(19, -1))  # marked
ttnn.to_torch(attend(19, -1)[:, :1])

joined = experimental.nlp_concat_heads_decode(q, num_heads=2)
projected = ttnn.to_memory_config(joined, ttnn.DRAM_MEMORY_CONFIG) @ normal(128, 32)
ttnn.to_torch(projected)  # marked
ttnn.to_torch(projected[:, :, :2])

zeros = put(torch.zeros(20, 40))
assert torch.equal((zeros + 1.0).to_torch_with_padded_shape().float(), torch.ones(32, 64))
zeros.cpu().to_torch_with_padded_shape()
(zeros + 1.0).cpu().to_torch_with_padded_shape()  # marked
reshaped.to_torch_with_padded_shape()  # marked

copy = ttnn.unsqueeze((normal(20, 40) + 100.0).cpu(), 0)
again = ttnn.to_device(copy, device)
ttnn.to_torch(again + 1.0)
ttnn.typecast(again, ttnn.bfloat8_b)  # marked
ttnn.reshape(copy, copy.padded_shape, copy.padded_shape)  # marked
ttnn.typecast(ttnn.to_device(zeros.cpu(), device), ttnn.bfloat8_b)
"""


def test_only_the_lines_that_depend_on_them_are_marked(folder: Folder) -> None:
    folder.write("port.py", PROGRAM)
    folder.run("port.py")
    rows = [row for row in folder.report()["rows"] if not row["exact"]]
    lines = enumerate((folder.path / "port.py").read_text().splitlines(), 1)
    assert [row["line"] for row in rows] == [at for at, line in lines if line.endswith("marked")]
