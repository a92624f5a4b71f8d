"""Writes the codebooks of the IQ formats, from the tables of the `gguf` package."""

from importlib.metadata import version
from pathlib import Path

import numpy as np
from gguf import quants

BOOKS = {
    "iq1": quants.IQ1_S,
    "iq2_xxs": quants.IQ2_XXS,
    "iq2_xs": quants.IQ2_XS,
    "iq2_s": quants.IQ2_S,
    "iq3_xxs": quants.IQ3_XXS,
    "iq3_s": quants.IQ3_S,
}
ENTRIES_PER_LINE = 8


def main() -> None:
    for name, codec in BOOKS.items():
        codec.init_grid()  # type: ignore[no-untyped-call]
        grid = np.asarray(codec.grid).reshape(codec.grid_shape).astype(int)
        levels = np.unique(grid)
        entries = ["".join(map(str, digits)) for digits in np.searchsorted(levels, grid)]
        lines = [
            f"# From gguf {version('gguf')}. Copyright (c) The ggml authors, MIT licence. See README.md.",
            " ".join(map(str, levels)),
            *(" ".join(entries[at : at + ENTRIES_PER_LINE]) for at in range(0, len(entries), ENTRIES_PER_LINE)),
        ]
        Path(__file__).with_name(f"{name}.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
