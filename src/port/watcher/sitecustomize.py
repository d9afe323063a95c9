"""Python runs this at start-up, so the program is launched exactly as it would be without us."""

import contextlib
import importlib
import os
import sys

import gr00t_bench_watcher

gr00t_bench_watcher.wait_for_ttnn()
sys.path.remove(os.path.dirname(__file__))

# This file hides the environment's own, which must still run.
ours = sys.modules.pop(__name__)
with contextlib.suppress(ModuleNotFoundError):
    importlib.import_module(__name__)
sys.modules.setdefault(__name__, ours)
