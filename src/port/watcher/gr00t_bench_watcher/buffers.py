"""Which of the device's buffers are alive. gr00t-bench keeps the values of those alone."""

from typing import Any

import ttnn

# The allocator's list is read again after this many new buffers, or this many new values.
MOST_BUFFERS, MOST_VALUES = 64, 1 << 24

Address = tuple[Any, int]
owners: dict[Address, int] = {}
unswept = [0, 0]


def address(tensor: Any) -> Address:
    return tensor.memory_config().buffer_type, tensor.buffer_address()


def note(tensors: list[Any]) -> list[int]:
    """Takes note of a call's results, and returns buffers that have been freed."""
    freed = []
    for tensor in tensors:
        new = tensor.buffer_unique_id()
        old = owners.get(address(tensor))
        if old != new:
            owners[address(tensor)] = new
            freed += [] if old is None else [old]
            unswept[0] += 1
            unswept[1] += tensor.volume()
    if tensors and (unswept[0] > MOST_BUFFERS or unswept[1] > MOST_VALUES):
        freed += sweep(tensors[0].device())
    return freed


def sweep(device: Any) -> list[int]:
    alive = {(each.buffer_type, each.address) for each in ttnn._ttnn.reports.get_buffers(device)}
    unswept[:] = 0, 0
    return [owners.pop(each) for each in owners.keys() - alive]


def l1_use(device: Any) -> tuple[int, int]:
    """How far down from the top of each core's L1 its tensors reach, and how far they may."""
    view = ttnn.get_memory_view(device, ttnn.BufferType.L1)
    size = view.total_bytes_per_bank
    blocks = view.block_table if view.total_bytes_allocated_per_bank else []
    starts = (int(block["address"]) for block in blocks if block["allocated"] == "yes")
    return size - min(starts, default=size), size
