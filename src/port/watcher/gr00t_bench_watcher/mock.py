"""Lets the ttnn wheel open a mock p150, with no card, no compiler and no change to the wheel."""

import shlex
import struct
import sys
from pathlib import Path

# The mock runs no kernel, so this answers every build with one empty program.
COMPILER = """#!/bin/sh
case "$*" in *--version*) echo 'riscv-tt-elf-g++ (tenstorrent/sfpi:7.89.0[1050]) 15.1.0'; exit ;; esac
while [ $# -gt 0 ]; do case $1 in -o) out=$2 ;; -MF) dep=$2 ;; esac; shift; done
case $out in *.elf) cp {program} "$out" ;; *) : >"$out"; echo "$out: $0" >"$dep" ;; esac
"""  # noqa: E501


def empty_program() -> bytes:
    """A RISC-V executable that calls a return. ttnn's loader wants the call's relocation too."""
    start, header_size, segment_size, section_size = 0x1000, 52, 32, 40
    text = struct.pack("<2I", 0x004000EF, 0x00008067)
    relocation = struct.pack("<3I", start, 1 << 8 | 17, 0)
    symbols = bytes(16) + struct.pack("<3I2BH", 0, start + 4, 0, 0, 0, 1)
    names = b"\0.text\0.rela.text\0.symtab\0.strtab\0\0\0"
    # Each has a name, contents, a type, flags, an address, two links and the size of an entry.
    sections = [
        (b".text", text, 1, 6, start, 0, 0, 0),
        (b".rela.text", relocation, 4, 0x40, 0, 3, 1, 12),
        (b".symtab", symbols, 2, 0, 0, 4, 2, 16),
        (b".strtab", names, 3, 0, 0, 0, 0, 0),
    ]
    first = header_size + segment_size
    body, table = b"", bytes(section_size)
    for name, contents, kind, flags, address, link, info, entry in sections:
        place = (address, first + len(body), len(contents))
        table += struct.pack("<10I", names.index(name), kind, flags, *place, link, info, 4, entry)
        body += contents
    sizes = (header_size, segment_size, 1, section_size, len(sections) + 1, len(sections))
    header = b"\x7fELF\x01\x01\x01".ljust(16, b"\0")
    header += struct.pack("<2H5I6H", 2, 243, 1, start, header_size, first + len(body), 0, *sizes)
    segment = struct.pack("<8I", 1, first, start, start, len(text), len(text), 5, 4)
    return header + segment + body + table


def prepare(package: Path, folder: Path) -> dict[str, str]:
    """Fills `folder` with links to ttnn's files, and returns the variables that lead there."""
    is_installed = (package / "tt_metal").is_dir()
    source, root = package if is_installed else package.parent.parent, folder / "root"
    compiler = root / "runtime/sfpi/compiler/bin/riscv-tt-elf-g++"
    compiler.parent.mkdir(parents=True)
    (root / "runtime/sfpi/include").mkdir()
    for entry in [*source.iterdir(), *(source / "runtime").iterdir()]:
        link = root / entry.relative_to(source)
        if not link.exists():
            link.symlink_to(entry)
    (folder / "empty.elf").write_bytes(empty_program())
    compiler.write_text(COMPILER.format(program=shlex.quote(str(folder / "empty.elf"))))
    compiler.chmod(0o755)
    return {
        "TT_METAL_MOCK_CLUSTER_DESC_PATH": str(Path(__file__).with_name("p150.yaml")),
        "TT_METAL_RUNTIME_ROOT": str(root),
        # A kernel cache of its own keeps the empty programs away from real runs.
        "TT_METAL_CACHE": str(folder / "kernel-cache"),
    }


if __name__ == "__main__":
    for variable, value in prepare(Path(sys.argv[1]), Path(sys.argv[2])).items():
        print(f"export {variable}={shlex.quote(value)}")
