"""Writes vectors.toml: what independent decoders make of random bytes, for every block type.

The payload of a type is SHA-256(name + counter) for counter = 0, 1, .., as four little-endian bytes.
Its first block is kept as numbers, to show what is wrong. All blocks go into a digest: there are enough
of them to reach every entry of every codebook and every exponent of every scale.
"""

import hashlib
import textwrap
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants
from numpy.typing import NDArray

BLOCKS = 4096
Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]

FROM_GGUF = [
    *("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_K", "q3_K", "q4_K", "q5_K", "q6_K", "tq1_0", "tq2_0"),
    *("mxfp4", "nvfp4", "iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s", "iq4_nl", "iq4_xs"),
]


def scale(blocks: Bytes, dtype: str) -> Floats:
    return blocks[:, : np.dtype(dtype).itemsize].copy().view(dtype).astype(np.float32)


def q1_0(blocks: Bytes) -> Floats:
    """An f16 scale, then a bit for each element, lowest first: set for plus, clear for minus."""
    bits = np.unpackbits(blocks[:, 2:], axis=1, bitorder="little")
    return scale(blocks, "<f2") * np.where(bits, 1, -1).astype(np.float32)


def q2_0(blocks: Bytes) -> Floats:
    """An f16 scale, then two bits for each element, lowest first, which count from -1."""
    bits = np.unpackbits(blocks[:, 2:], axis=1, bitorder="little").astype(np.float32)
    return (scale(blocks, "<f2") * (bits[:, 0::2] + 2 * bits[:, 1::2] - 1)).astype(np.float32)


def q8_1(blocks: Bytes) -> Floats:
    """An f16 scale, the block's f16 sum, then signed bytes."""
    return scale(blocks, "<f2") * blocks[:, 4:].view(np.int8).astype(np.float32)


def q8_k(blocks: Bytes) -> Floats:
    """An f32 scale, signed bytes, then sixteen 16-bit sums."""
    return scale(blocks, "<f4") * blocks[:, 4:260].view(np.int8).astype(np.float32)


# The types that `gguf` cannot decode: ggml's id, bytes in a block, and the decoder.
FROM_DESCRIPTION: dict[str, tuple[int, int, Callable[[Bytes], Floats]]] = {
    "q1_0": (41, 18, q1_0),
    "q2_0": (42, 18, q2_0),
    "q8_1": (9, 36, q8_1),
    "q8_K": (15, 292, q8_k),
}


def payload(name: str, block_bytes: int) -> Bytes:
    counters = range(BLOCKS * block_bytes // 32)
    data = b"".join(hashlib.sha256(name.encode() + counter.to_bytes(4, "little")).digest() for counter in counters)
    return np.frombuffer(data, np.uint8).reshape(BLOCKS, block_bytes)


def entry(name: str, ggml_id: int, source: str, values: Floats) -> str:
    # Decoders may differ in the sign of a zero, and between NaN and Inf under an infinite scale.
    canonical = np.where(np.isfinite(values), values + np.float32(0), np.inf).astype("<f4")
    first = textwrap.fill(", ".join(map(str, canonical[0])), 120, break_on_hyphens=False)
    return (
        f'[{name}]\nid = {ggml_id}\nsource = "{source}"\nblocks = {BLOCKS}\n'
        f'sha256 = "{hashlib.sha256(canonical.tobytes()).hexdigest()}"\nfirst = [\n{first}\n]\n'
    )


def main() -> None:
    entries = ["# Written by generate.py.\n"]
    with np.errstate(all="ignore"):
        for name in FROM_GGUF:
            kind = GGMLQuantizationType[name.upper()]
            values = quants.dequantize(payload(name, GGML_QUANT_SIZES[kind][1]), kind)
            entries.append(entry(name, kind.value, f"gguf {version('gguf')}", values))
        for name, (ggml_id, block_bytes, decode) in FROM_DESCRIPTION.items():
            entries.append(entry(name, ggml_id, "NumPy", decode(payload(name, block_bytes))))
    Path(__file__).with_name("vectors.toml").write_text("\n".join(entries))


if __name__ == "__main__":
    main()
