"""The connection to gr00t-bench. A message is two sizes, then JSON, then any values."""

import contextlib
import json
import os
import socket
import struct
import threading
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float32]
Json = dict[str, Any]

SETTINGS: Json = json.loads(os.environ["GR00T_BENCH_WATCH"])
SIZES = struct.Struct("<2Q")

# ttnn releases the interpreter during a call, and one thread's call must not split another's.
lock = threading.RLock()
connections: dict[int, socket.socket] = {}


class Stop(SystemExit):
    """Ends the program past its own `except Exception`. gr00t-bench says why."""


def receive(connection: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        count = connection.recv_into(rest)
        if not count:
            raise Stop("gr00t-bench has ended")
        rest = rest[count:]
    return data


@contextlib.contextmanager
def connected() -> Iterator[socket.socket]:
    # A forked process must not share its parent's connection.
    connection = connections.get(os.getpid())
    if connection is None:
        connection = connections[os.getpid()] = socket.socket(socket.AF_UNIX)
        connection.connect(SETTINGS["socket"])
    try:
        yield connection
    except KeyboardInterrupt:
        # Half a message may be under way, so the connection is of no more use.
        connections.pop(os.getpid(), connection).close()
        raise


def tell(request: str, *values: Values, **fields: Any) -> None:
    text = json.dumps({request: fields}).encode()
    with connected() as connection:
        connection.sendall(SIZES.pack(len(text), sum(part.nbytes for part in values)) + text)
        for part in values:
            connection.sendall(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)


def ask(request: str, *values: Values, **fields: Any) -> tuple[Json, Values]:
    with connected() as connection:
        tell(request, *values, **fields)
        text_size, values_size = SIZES.unpack(receive(connection, SIZES.size))
        reply = json.loads(receive(connection, text_size))
        returned = np.frombuffer(receive(connection, values_size), np.float32)
    if reply.get("stop"):
        raise Stop(reply["stop"] if "PYTEST_CURRENT_TEST" in os.environ else 1)
    return reply, returned


def stop(place: Json, name: str, reason: str) -> NoReturn:
    ask("stop", place=place, name=name, reason=reason)
    raise Stop(1)
