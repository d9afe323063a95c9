"""Element-wise calls and reductions in the forms that no vector holds: in place, on shards, on rows, and in chains."""
import ttnn
from common import normal, save, token_ids, weight

device = ttnn.open_device(device_id=0)
GRID = ttnn.CoreGrid(y=2, x=2)
BY_ROWS, BY_BLOCKS = (ttnn.create_sharded_memory_config((128, 64), GRID, way) for way in (ttnn.ShardStrategy.HEIGHT, ttnn.ShardStrategy.BLOCK))


def put(values, dtype=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT, memory=None):
    return ttnn.from_torch(values, dtype=dtype, layout=layout, device=device, memory_config=memory)


def rows(*shape):
    return put(normal(*shape), layout=ttnn.ROW_MAJOR_LAYOUT)


def shards(memory):
    return put(normal(1, 1, 128, 64), memory=memory)


in_place, target = put(normal(2, 9, 40)), put(normal(2, 9, 40))
ttnn.multiply_(in_place, put(normal(2, 9, 1)))
ttnn.add_(in_place, 1e-6)
ttnn.subtract(put(normal(2, 9, 40)), in_place, output_tensor=target)
square, w, one_core = put(normal(32, 32)), put(weight(32, 32)), ttnn.CoreGrid(y=1, x=1)

save(
    in_place=in_place,
    target=target,
    # The padding holds 1000 here, and takes the exponent of each row's last block.
    padded=ttnn.typecast(ttnn.rsqrt(ttnn.square(target) + 1e-6), ttnn.bfloat8_b),
    masked=target * float("-inf"),
    sharded_sum=ttnn.add(shards(BY_BLOCKS), shards(BY_BLOCKS), memory_config=BY_BLOCKS, dtype=ttnn.bfloat8_b),
    sharded_mean=ttnn.mean(ttnn.exp(shards(BY_ROWS)), dim=-1, keepdim=True),
    row_major=ttnn.exp(rows(2, 9, 40) + rows(1, 40)),
    row_major_mean=ttnn.mean(rows(2, 50, 200), dim=-1, keepdim=True),
    from_integers=ttnn.typecast(put(token_ids(3000, 32, 32), ttnn.int32), ttnn.bfloat16),
    to_integers=ttnn.typecast(put(normal(32, 32, scale=20)), ttnn.int32),
    bare_gelu=ttnn.add(square, w, activations=[ttnn.UnaryOpType.GELU]),
    reversed=ttnn.rsub(square, 1.3),
    after_matmul=ttnn.linear(square, w, activation="exp"),
    in_matmul=ttnn.linear(square, w, activation="sigmoid", core_grid=one_core),
    total=ttnn.sum(put(normal(2, 3, 64, 96))) * 0.177,
)
ttnn.close_device(device)
