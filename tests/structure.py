"""Checks that no two Rust files import each other, and no two of a crate's types share a name."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
USE = re.compile(r"\buse\s+([\w\s:,{}*]+);")
VISIBILITY = r"(?:pub(?:\([a-z]+\))? )?"
# An indented `type` is a trait's, and names nothing new.
TYPE = re.compile(rf"^(?:\s*{VISIBILITY}(?:struct|enum|trait)|{VISIBILITY}type) ([A-Z]\w*)", re.M)

Module = tuple[str, ...]


def modules() -> Iterator[tuple[Module, Path]]:
    # The command line names the core's rooms as its own.
    for crate, folder in [("own", "src"), ("own", "core/src"), ("sys", "tt-metal-sys/src")]:
        for file in sorted((ROOT / folder).rglob("*.rs")):
            parts = file.relative_to(ROOT / folder).with_suffix("").parts
            if parts[-1] not in ("bindings", "main", "tests"):
                yield (crate, *(part for part in parts if part not in ("mod", "lib"))), file


def code(file: Path) -> str:
    return re.sub(r"//.*", "", file.read_text()).split("#[cfg(test)]\nmod tests {")[0]


def leaves(tree: str) -> Iterator[str]:
    """Turns `a::{b, c::d}` into `a::b` and `a::c::d`."""
    prefix, brace, rest = tree.strip().partition("{")
    if not brace:
        yield from filter(None, [prefix])
        return
    depth, start = 0, 0
    for place, character in enumerate(rest):
        if character in ",}" and depth == 0:
            yield from (prefix + leaf for leaf in leaves(rest[start:place]))
            start = place + 1
        depth += (character == "{") - (character == "}")


def imports(source: str) -> Iterator[tuple[str, list[str]]]:
    for leaf in (leaf for tree in USE.findall(source) for leaf in leaves(tree)):
        written, _, alias = leaf.partition(" as ")
        path = written.removesuffix("::self").split("::")
        yield alias or path[-1], path


FILES = dict(modules())
CODE = {module: code(file) for module, file in FILES.items()}
IMPORTS = {module: dict(imports(source)) for module, source in CODE.items()}


def home(module: Module, path: list[str]) -> Module | None:
    """The module that defines what `path` names in `module`, past any re-exports."""
    for place, name in enumerate(path):
        imported = IMPORTS.get(module, {}).get(name)
        if name in ("crate", "super", "self"):
            module = {"crate": module[:1], "super": module[:-1], "self": module}[name]
        elif (*module, name) in FILES:
            module = (*module, name)
        elif imported and imported[0] != name:
            return home(module, imported + path[place + 1 :])
        else:
            return module if place else None
    return None


def faults() -> Iterator[str]:
    used, definers = {}, defaultdict(list)
    for module, source in CODE.items():
        paths = set(re.findall(r"\b\w+(?:::\w+)*", USE.sub("", source)))
        used[module] = {home(module, path.split("::")) for path in paths}
        for name in set(TYPE.findall(source)):
            definers[module[0], name].append(str(FILES[module].relative_to(ROOT)))
    for module, others in used.items():
        for other in others:
            if other and module < other and module in used.get(other, ()):
                yield f"{FILES[module]} and {FILES[other]} import each other"
    for (_, name), files in definers.items():
        if len(files) > 1:
            yield f"{name} is defined in {' and '.join(files)}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
