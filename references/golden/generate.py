"""Writes FAMILY.json for every FAMILY.py in this folder that defines `vectors()`."""

import argparse
import importlib
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent


def families() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.py") if "\ndef vectors(" in path.read_text(encoding="utf-8"))


def render(family: str) -> str:
    entries = [vector.to_json() for vector in importlib.import_module(family).vectors()]
    return "[\n" + ",\n".join(entries) + "\n]\n"


def main() -> int:
    known = families()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file would change")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.families) - set(known)):
        parser.error(f"unknown family {unknown[0]}; choose from {', '.join(known)}")

    stale = False
    for family in arguments.families or known:
        path, content = FOLDER / f"{family}.json", render(family).encode()
        if not arguments.check:
            path.write_bytes(content)
            print(f"{path.name}: {len(content.splitlines()) - 2} vectors, {len(content) / 1000:.0f} kB")
        elif not path.exists() or path.read_bytes() != content:
            print(f"{path.name} is out of date", file=sys.stderr)
            stale = True
    return int(stale)


if __name__ == "__main__":
    sys.exit(main())
