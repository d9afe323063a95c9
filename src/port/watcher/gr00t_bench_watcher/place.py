"""Where in the user's code a call is made."""

import functools
import itertools
import linecache
import os
import sys
from types import CodeType, FrameType

import ttnn

from .link import SETTINGS, Json

NOT_THE_USERS = tuple(os.path.dirname(file) + os.sep for file in (__file__, ttnn.__file__))
MOST_LINES = 8


@functools.lru_cache(maxsize=1 << 14)
def describe(code: CodeType, line: int, instruction: int) -> Json:
    last = line
    if sys.version_info >= (3, 11):
        last = next(itertools.islice(code.co_positions(), instruction // 2, None))[1] or line
    lines = range(line, min(last + 1, line + MOST_LINES))
    file = code.co_filename
    if os.path.isfile(file):
        file = os.path.abspath(file).removeprefix(os.path.join(SETTINGS["folder"], ""))
    function = getattr(code, "co_qualname", code.co_name).replace(".<locals>", "")
    return {
        "file": os.fsencode(file).decode(errors="replace"),
        "line": line,
        "function": function,
        "source": "".join(linecache.getline(code.co_filename, at) for at in lines).rstrip(),
    }


def here() -> Json:
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(NOT_THE_USERS):
        frame = frame.f_back
    return describe(frame.f_code, frame.f_lineno, frame.f_lasti)
