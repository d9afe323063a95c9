"""Tokens a second and peak memory of `gr00t-bench run` on SmolLM2: run_speed.py BINARY [FEW MANY]

The interpreter needs ttnn, torch and transformers. The rate comes from the difference between a
short run and a long one, so it leaves out loading. Memory is that of both processes together.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROGRAM = Path(__file__).parents[1] / "golden/programs/smollm.py"


def resident_mb(pid: int) -> float:
    """The command and its Python. A compiler that ttnn has just forked would count Python twice."""
    with contextlib.suppress(OSError):
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        statms = [Path(f"/proc/{each}/statm").read_text() for each in [pid, *children[:1]]]
        return sum(int(statm.split()[1]) for statm in statms) * 4096 / 1e6
    return 0


def measure(binary: Path, flags: list[str], tokens: int) -> tuple[float, float]:
    command = [str(binary), "run", "--backend", "emulator", "--python", sys.executable, *flags]
    command += [str(PROGRAM), "logits.safetensors", str(tokens)]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        started, peak = time.monotonic(), 0.0
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        while process.poll() is None:
            peak = max(peak, resident_mb(process.pid))
            time.sleep(0.05)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read())
        return time.monotonic() - started, peak


def main() -> None:
    binary = Path(sys.argv[1]).resolve()
    few, many = map(int, sys.argv[2:] or (20, 200))
    for flags in ["--no-check"], []:
        (short_s, short_mb), (long_s, long_mb) = (measure(binary, flags, n) for n in (few, many))
        rate = (many - few) / (long_s - short_s)
        print(
            f"{' '.join(flags) or 'with checks'}: {rate:.2f} tokens a second; "
            f"{few} tokens in {short_s:.0f} s and {short_mb:.0f} MB, "
            f"{many} in {long_s:.0f} s and {long_mb:.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    main()
