"""A golden vector: a case id, the bytes of its inputs, and the result expected in float64.

Shapes named `ne` are in ggml's order, row length first. Arrays have four axes in NumPy's order, so an
array for `ne = [5, 4, 3]` has the shape (1, 3, 4, 5), and a row runs along axis -1.
"""

import base64
import hashlib
import json
from collections.abc import Sequence
from typing import Self

import gguf
import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]

SCALAR_TYPES = {"f32": "<f4", "f16": "<f2", "i32": "<i4", "i64": "<i8"}

# E4M3 of the OCP specification, by code. The last code of each sign is NaN.
_E4M3_SIZES = np.array([np.ldexp(bool(e) + m / 8, max(e, 1) - 7) for e in range(16) for m in range(8)][:-1])
E4M3 = np.concatenate([_E4M3_SIZES, [np.nan], -_E4M3_SIZES, [np.nan]])

# Fewer than a float64 has, so that the last bits of another machine's libm seldom change a file.
SIGNIFICANT_DIGITS = 14


def f32(value: float) -> float:
    """A real parameter as the op receives it."""
    return float(np.float32(value))


def numpy_shape(ne: Sequence[int]) -> tuple[int, ...]:
    return (1,) * (4 - len(ne)) + tuple(reversed(ne))


def corner(array: Array, ne: Sequence[int]) -> Array:
    """The view of shape `ne` that starts at the first element."""
    return array[tuple(slice(size) for size in numpy_shape(ne))]


def permute(array: Array, axes: Sequence[int]) -> Array:
    """As `ggml_permute`: ggml's axis `i` moves to position `axes[i]`."""
    return np.moveaxis(array, [3, 2, 1, 0], [3 - axis for axis in axes])


def rounded(type_name: str, values: ArrayLike) -> Array:
    """`values` after a round trip through a tensor type."""
    return _decode(type_name, _encode(type_name, values))


def _gguf_type(type_name: str) -> gguf.GGMLQuantizationType:
    return gguf.GGMLQuantizationType[type_name.upper()]


def _encode(type_name: str, values: ArrayLike) -> NDArray[np.uint8]:
    if type_name in SCALAR_TYPES:
        return np.ascontiguousarray(values, SCALAR_TYPES[type_name]).view(np.uint8)
    if type_name == "f8_e4m3":
        # The nearest code. Even ones come first, so that they win ties.
        codes = np.r_[0:127:2, 1:127:2]
        nearest = codes[np.abs(np.abs(values)[..., np.newaxis] - E4M3[codes]).argmin(axis=-1)]
        return np.asarray(nearest + 128 * np.signbit(values), np.uint8)
    return np.asarray(gguf.quantize(np.ascontiguousarray(values, np.float32), _gguf_type(type_name)), np.uint8)


def _decode(type_name: str, stored: NDArray[np.uint8]) -> Array:
    if type_name in SCALAR_TYPES:
        return stored.view(SCALAR_TYPES[type_name]).astype(np.float64)
    if type_name == "f8_e4m3":
        return np.asarray(E4M3[stored])
    return np.asarray(gguf.dequantize(stored, _gguf_type(type_name)), np.float64)


def _json_number(value: float) -> float | int | str:
    if not np.isfinite(value):
        return str(value)
    short = float(f"{value:.{SIGNIFICANT_DIGITS}g}")
    return int(short) if short.is_integer() and abs(short) < 2**53 else short


class Vector:
    """Collects one entry. Inputs are added in the order of the graph's, in their stored shape and type."""

    def __init__(self, case_id: str) -> None:
        self.case_id = case_id
        # Seeded by the id, so that adding an entry changes no other.
        self.rng = np.random.default_rng(list(hashlib.sha256(case_id.encode()).digest()))
        self._inputs: list[dict[str, object]] = []
        self._result: dict[str, object] = {}

    def random(self, type_name: str, ne: Sequence[int], low: float = -1.0, high: float = 1.0) -> Array:
        """Adds an input of uniform values. A quantised one has random payload bits, and ignores the limits."""
        shape = numpy_shape(ne)
        block_length = 1 if type_name == "f8_e4m3" else gguf.GGML_QUANT_SIZES[_gguf_type(type_name)][0]
        if block_length == 1:
            return self.given(type_name, self.rng.uniform(low, high, shape))
        blocks = self._random_blocks(type_name, int(np.prod(shape)) // block_length)
        return self._add(type_name, blocks.reshape(*shape[:-1], -1))

    def given(self, type_name: str, values: ArrayLike) -> Array:
        """Adds an input of chosen values, and returns them as they are stored."""
        return self._add(type_name, _encode(type_name, np.array(values, np.float64, ndmin=4)))

    def indices(self, type_name: str, values: ArrayLike) -> NDArray[np.int64]:
        """As `given`, for an input that indexes another."""
        return self.given(type_name, values).astype(np.int64)

    def expect(self, result: ArrayLike) -> Self:
        """Sets the result, before it is rounded to its tensor's type."""
        values = np.array(result, np.float64, ndmin=4)
        self._result = {"ne": values.shape[::-1], "expected": [_json_number(value) for value in values.flat]}
        return self

    def to_json(self) -> str:
        if not self._result:
            raise ValueError(f"{self.case_id} has no expected result")
        return json.dumps({"id": self.case_id, "inputs": self._inputs, **self._result}, separators=(",", ":"))

    def _add(self, type_name: str, stored: NDArray[np.uint8]) -> Array:
        values = _decode(type_name, stored)
        text = base64.b64encode(stored.tobytes()).decode()
        self._inputs.append({"type": type_name, "ne": values.shape[::-1], "base64": text})
        return values

    def _random_blocks(self, type_name: str, count: int) -> NDArray[np.uint8]:
        """Blocks of moderate values on a grid so coarse that `gguf`, which decodes in float32, rounds nothing."""
        _, block_bytes = gguf.GGML_QUANT_SIZES[_gguf_type(type_name)]
        blocks = np.empty((0, block_bytes), np.uint8)
        while len(blocks) < count:
            candidates = self.rng.integers(256, size=(1024, block_bytes), dtype=np.uint8)
            with np.errstate(all="ignore"):
                values = _decode(type_name, candidates)
                moderate = (np.abs(values).max(axis=1) <= 4) & (np.ptp(values, axis=1) >= 0.5)
                coarse = (values * 2**20 % 1 == 0).all(axis=1)
            blocks = np.concatenate([blocks, candidates[moderate & coarse]])
        return blocks[:count]
