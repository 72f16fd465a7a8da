#!/usr/bin/env python3
"""Checks that no module of hazcat-core imports from a row above its own in docs/design.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCE = ROOT / "crates/hazcat-core/src"


def rows() -> dict[str, int]:
    """The number of each module's row."""
    section = (ROOT / "docs/design.md").read_text().split("## Where things are")[1]
    cells = re.findall(r"(?m)^\| (`.*?) \|", section.split("\n## ")[0])
    return {
        module: row
        for row, cell in enumerate(cells)
        for module in re.findall(r"`(\w+)", cell)
    }


def paths(code: str, start: str) -> Iterator[list[str]]:
    """The names in each path that follows `start`, with a group taken as one path for each item."""
    for found in re.finditer(start, code):
        depth, names = 0, list[str]()
        for token in re.finditer(r"\w+|::|\S", code[found.end() :]):
            text = token[0]
            depth += (text == "{") - (text == "}")
            if text.isidentifier():
                names.append(text)
            elif (depth == 1 and text == ",") or (depth == 0 and text != "::"):
                yield names
                names = []
                if depth == 0:
                    break


def main() -> None:
    row = rows()
    exports = paths((SOURCE / "lib.rs").read_text(), "pub use ")
    home = {name: path[0] for path in exports for name in path}
    folders = {path.name for path in SOURCE.iterdir() if path.is_dir()}
    if unlisted := folders - {*row, "tests"}:
        sys.exit(f"Give these a row in docs/design.md: {', '.join(sorted(unlisted))}")
    faults = []
    for file in sorted(SOURCE.rglob("*.rs")):
        module = Path(file.relative_to(SOURCE).parts[0]).stem
        if module not in row or file.stem == "tests":
            continue
        code = re.sub(r"//.*", "", file.read_text().split("\nmod tests {")[0])
        for name, *_ in filter(None, paths(code, r"(?<!\$)\bcrate::")):
            if row.get(home.get(name, name), len(row)) < row[module]:
                faults.append(f"{file.relative_to(ROOT)} imports {name} from above")
    if faults:
        sys.exit("\n".join([*faults, "Move it down, or change the table's order."]))


if __name__ == "__main__":
    main()
