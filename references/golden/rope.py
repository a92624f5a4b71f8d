"""ROPE as a product of complex numbers (Su et al.), with YaRN (Peng et al.) and the modes of Qwen2-VL and Qwen3-VL."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from vector import Array, Vector, corner, f32

NORMAL, NEOX, MULTI, VISION, INTERLEAVED = 0, 2, 8, 24, 40
HEADS, TOKENS = 2, 3


@dataclass(frozen=True)
class Rope:
    """The fields are the parameters of the case id."""

    mode: int
    n_dims: int = 12
    n_offs: int = 0
    fs: float = 1.0
    ef: float = 0.0
    af: float = 1.0
    ff: int = 0
    freq_base: float = 10000.0
    n_ctx_orig: int = 0
    beta_fast: float = 1.0
    beta_slow: float = 1.0
    section: int = 0
    sections: tuple[int, int, int, int] = (0, 0, 0, 0)

    def truncates(self) -> bool:
        return True

    def frequencies(self) -> Array:
        """Of each pair, before any scaling. In vision mode each coordinate is a rotary embedding of its own."""
        copies = 2 if self.mode == VISION else 1
        dims = self.n_dims // copies
        return np.tile(f32(self.freq_base) ** -(np.arange(0, dims, 2) / dims), copies)

    def coordinates(self) -> list[int]:
        """Which of a token's positions each pair takes. By default M-RoPE has three sections of `n_dims / 3` pairs."""
        pairs = self.n_dims // 2
        if any(self.sections):
            period = np.repeat(np.arange(4), self.sections)
            if self.mode == INTERLEAVED:
                period[:] = 3
                for coordinate in range(3):
                    period[coordinate : 3 * self.sections[coordinate] : 3] = coordinate
            return [int(coordinate) for coordinate in np.resize(period, pairs)]
        if self.mode == MULTI:
            return [coordinate for coordinate in range(3) for _ in range(self.section or self.n_dims // 3)][:pairs]
        if self.mode == VISION:
            return [0] * (pairs // 2) + [1] * (pairs // 2)
        return ([0, 1, 2] * pairs)[:pairs] if self.mode == INTERLEAVED else [0] * pairs

    def extrapolated_share(self) -> Array:
        """YaRN's ramp, between the pairs whose wavelengths fit `beta_fast` and `beta_slow` times in the context."""
        dims = self.n_dims // 2 if self.mode == VISION else self.n_dims
        wavelengths = self.n_ctx_orig / np.array([f32(self.beta_fast), f32(self.beta_slow)])
        with np.errstate(divide="ignore"):
            fast, slow = dims / 2 * np.log(wavelengths / (2 * np.pi)) / np.log(f32(self.freq_base))
        low = max(np.floor(fast) if self.truncates() else fast, 0)
        high = max(min(np.ceil(slow) if self.truncates() else slow, dims - 1), low + 0.001)
        return np.asarray(f32(self.ef) * np.interp(np.arange(self.n_dims // 2), [low, high], [1, 0]))

    def apply(self, v: Vector, heads: Array) -> Vector:
        streams = 1 if self.mode in (NORMAL, NEOX) else 4
        positions = v.given("i32", v.rng.integers(512, size=streams * TOKENS)).reshape(streams, TOKENS)
        trained = self.frequencies() / (v.random("f32", [self.n_dims // 2], 0.5, 2).ravel() if self.ff else 1)
        share, stretch = self.extrapolated_share(), 1 / f32(self.fs)
        angles = positions[self.coordinates()].T * (share * trained + (1 - share) * trained / stretch)
        gain = f32(self.af) * (0.1 * np.log(stretch) + 1 if self.ef else 1)

        result = heads.copy()
        part = result[..., self.n_offs : self.n_offs + self.n_dims]
        real, imaginary = (part[..., 0::2], part[..., 1::2]) if self.mode == NORMAL else np.split(part, 2, axis=-1)
        turned = (real + 1j * imaginary) * gain * np.exp(1j * angles)[:, np.newaxis]
        real[...], imaginary[...] = turned.real, turned.imag
        return v.expect(result)

    def case(self, others: str) -> Vector:
        fields = vars(self) | {"sections": str(list(self.sections)).replace(" ", "")}
        return Vector(f"ROPE({others}," + ",".join(f"{name}={value}" for name, value in fields.items()) + ")")

    def on_heads(self, width: int) -> Vector:
        v = self.case(f"ne_a=[{width},{HEADS},{TOKENS},1]")
        return self.apply(v, v.random("f32", [width, HEADS, TOKENS]))


class FractionalRope(Rope):
    def truncates(self) -> bool:
        return False

    def case(self, others: str) -> Vector:
        return super().case(f"{others},truncate=0")


def vectors() -> Iterator[Vector]:
    for mode in [NORMAL, NEOX, MULTI, VISION, INTERLEAVED]:
        yield Rope(mode).on_heads(12)
        yarn = Rope(mode, fs=0.3, ef=0.75, af=1.4, ff=1, freq_base=500.0, n_ctx_orig=1024, beta_fast=32.0)
        yield yarn.on_heads(12)
        if mode != VISION:
            yield replace(yarn, n_dims=10, n_offs=2, ef=1.0).on_heads(14)

    yield FractionalRope(NEOX, fs=0.3, ef=1.0, freq_base=500.0, n_ctx_orig=1024, beta_fast=32.0).on_heads(12)
    yield Rope(MULTI, section=2).on_heads(12)
    for mode in [MULTI, INTERLEAVED]:
        yield Rope(mode, n_dims=24, sections=(1, 4, 3, 2)).on_heads(24)
    yield Rope(NEOX, n_dims=6, fs=0.25, af=0.7).on_heads(8)
    # Without a trained context, the ramp shrinks to a step after the first pair.
    yield Rope(NORMAL, n_dims=6, fs=1.4245, ef=0.7465, af=1.4245).on_heads(6)

    rope = Rope(NEOX, n_dims=4)
    v = rope.case(f"type=f16,ne_a=[4,1,{TOKENS},2],v=1")
    yield rope.apply(v, corner(v.random("f16", [8, 4, 3 * TOKENS, 2]), [4, 1, TOKENS, 2]))

    v = rope.case(f"ne_a=[4,{HEADS},{TOKENS},2],v=2,inplace=1")
    yield rope.apply(v, v.random("f32", [8, HEADS, TOKENS, 2])[..., 4:])
