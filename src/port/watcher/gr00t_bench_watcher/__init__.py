"""Watches a program's ttnn calls for `gr00t-bench run`, which computes their values."""

import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType

HERE = os.path.dirname(__file__)


class WatchedLoader(SourceFileLoader):
    """Sets the mock up before ttnn is imported, and the hooks after."""

    def exec_module(self, module: ModuleType) -> None:
        from loguru import logger

        from . import link, mock

        if not link.SETTINGS["on_device"]:
            folder = Path(HERE).parent / f"mock-{os.getpid()}"
            os.environ.update(mock.prepare(Path(self.path).parent, folder))
        logger.disable("ttnn")
        super().exec_module(module)
        logger.enable("ttnn")
        importlib.import_module(".hooks", __name__).install()


class Finder:
    """The program imports ttnn when it likes, perhaps after it has set ttnn's variables."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "ttnn":
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if spec and spec.origin:
            spec.loader = WatchedLoader(name, spec.origin)
        return spec


def without_our_frames(trace: TracebackType | None) -> TracebackType | None:
    if trace is None:
        return None
    trace.tb_next = without_our_frames(trace.tb_next)
    return trace.tb_next if trace.tb_frame.f_code.co_filename.startswith(HERE) else trace


def wait_for_ttnn() -> None:
    show = sys.excepthook

    def show_without_our_frames(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        trace = without_our_frames(trace)
        show(kind, error.with_traceback(trace), trace)

    sys.excepthook = show_without_our_frames
    sys.meta_path.insert(0, Finder())
