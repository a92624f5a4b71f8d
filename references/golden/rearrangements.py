"""Ops that rearrange, join, pad, mask or make tensors. Small whole numbers keep their vectors short."""

from collections.abc import Iterator, Sequence

import numpy as np
from vector import Array, Vector, corner, f32, numpy_shape, permute


def numbered(v: Vector, ne: Sequence[int], first: int = 1, type_name: str = "f32") -> Array:
    """Adds an input whose elements count up from `first`."""
    return v.given(type_name, first + np.arange(np.prod(ne)).reshape(numpy_shape(ne)))


def copies() -> Iterator[Vector]:
    ne = [4, 3, 2, 2]
    v = Vector("CONT(ne=[4,3,2,2])")
    yield v.expect(numbered(v, ne).swapaxes(-1, -2))
    v = Vector("CONT(ne=[4,3,2,2],use_view_slice=1)")
    yield v.expect(numbered(v, ne).reshape(2, 2, 1, 12)[..., 2:6])
    for op in ["CONT", "DUP"]:
        v = Vector(f"{op}(type=i32,ne=[4,3,2,2],permute=[1,2,0,3])")
        yield v.expect(permute(numbered(v, ne, type_name="i32"), [1, 2, 0, 3]))

    for dim in range(4):
        v = Vector(f"CONCAT(ne_a=[4,3,2,2],ne_b_d=1,dim={dim})")
        a, b = numbered(v, ne), numbered(v, [1 if axis == dim else size for axis, size in enumerate(ne)], -99)
        yield v.expect(np.concatenate([a, b], axis=3 - dim))
    for bits, a_ne, b_ne in [(3, [4, 8, 6, 1], [3, 4, 8, 1]), (12, [2, 2, 4, 4], [1, 2, 6, 2])]:
        v = Vector(f"CONCAT(type=f16,ne_a=[2,2,2,1],ne_b_d=1,dim=0,v={bits})")
        a, b = numbered(v, a_ne, 1, "f16"), numbered(v, b_ne, -99, "f16")
        yield v.expect(np.concatenate([corner(a, [2, 2, 2]), corner(b, [1, 2, 2])], axis=-1))

    v = Vector("ROLL(ne=[4,3,2,3],shift0=3,shift1=-1,shift3=1,shift4=-1,permute=1)")
    yield v.expect(np.roll(permute(numbered(v, [4, 3, 2, 3]), [0, 2, 1, 3]), (-1, 1, -1, 3), axis=(0, 1, 2, 3)))


def patches() -> Iterator[Vector]:
    v = Vector("SET(ne=[3,2,2,1],dim=2)")
    a, b = numbered(v, [6, 4, 2]), numbered(v, [3, 2, 2], -99)
    a.flat[7 : 7 + b.size] = b.flat
    yield v.expect(a)
    v = Vector("SET(ne=[3,2,2,1],dim=3,inplace=1,strided=1)")
    a, b = numbered(v, [6, 4, 4]), numbered(v, [3, 2, 2], -99)
    a[:, 1:3, 1:3, 1:4] = b
    yield v.expect(a)

    v = Vector("ACC(ne_a=[4,3,3,2],ne_b=[2,2,2,1],stride_dim=1,corner=[2,0,1,1])")
    a, b = numbered(v, [4, 3, 3, 2]), numbered(v, [2, 3, 2], 1000)
    yield v.expect(a + np.pad(b[:, :, 1:], [(1, 0), (1, 0), (0, 1), (2, 0)]))


def borders() -> Iterator[Vector]:
    def pad(x: Array, widths: list[tuple[int, int]], circular: int) -> Array:
        return np.pad(x, widths, mode="wrap" if circular else "constant")

    for circular in [0, 1]:
        v = Vector(f"PAD(ne_a=[3,2,2,1],pad_0=4,pad_1=1,circular={circular})")
        yield v.expect(pad(numbered(v, [3, 2, 2]), [(0, 0), (0, 0), (0, 1), (0, 4)], circular))
        for transform in [1, 2]:
            sides = "lp0=2,rp0=1,lp1=0,rp1=1,lp2=1,rp2=0,lp3=1,rp3=0"
            v = Vector(f"PAD(ne_a=[4,3,3,2],{sides},tfrm={transform},circular={circular})")
            x = numbered(v, [4, 3, 3, 2])
            x = corner(x, [2, 2, 2, 1]) if transform == 1 else permute(x, [2, 1, 0, 3])
            yield v.expect(pad(x, [(1, 0), (1, 0), (0, 1), (2, 1)], circular))

    v = Vector("PAD_REFLECT_1D(ne_a=[4,3,2,1],pad_0=3,pad_1=2)")
    yield v.expect(np.pad(numbered(v, [4, 3, 2]), [(0, 0), (0, 0), (0, 0), (3, 2)], mode="reflect"))


def diagonals() -> Iterator[Vector]:
    v = Vector("DIAG(ne=[3,1,2,2])")
    yield v.expect(numbered(v, [3, 1, 2, 2]) * np.eye(3))
    for kind in range(4):
        v = Vector(f"TRI(ne=[3,3,2,1],tri_type={kind})")
        x = numbered(v, [3, 3, 2])
        yield v.expect([np.triu(x), np.triu(x, 1), np.tril(x), np.tril(x, -1)][kind])
    for op, filler in [("DIAG_MASK_INF", -np.inf), ("DIAG_MASK_ZERO", 0)]:
        v = Vector(f"{op}(ne=[5,3,2,1],n_past=1)")
        yield v.expect(np.where(np.tri(3, 5, 1), numbered(v, [5, 3, 2]), filler))


def makers() -> Iterator[Vector]:
    v = Vector("FILL(ne=[3,2,1,1],c=-0.1)")
    yield v.expect(np.full_like(numbered(v, [3, 2]), f32(-0.1)))

    v = Vector("ARANGE(start=-1.3,stop=2,step=0.4)")
    yield v.expect(np.arange(f32(-1.3), 2, f32(0.4)))

    # Ho et al., Denoising Diffusion Probabilistic Models, with the cosines first as in Stable Diffusion.
    for dim in [8, 7]:
        v = Vector(f"TIMESTEP_EMBEDDING(ne_a=[3,1,1,1],dim={dim},max_period=500)")
        times = v.random("f32", [3], 0, 30)
        waves = np.exp(1j * np.outer(times, np.geomspace(1, 1 / 500, dim // 2, endpoint=False)))
        yield v.expect(np.hstack([waves.real, waves.imag, np.zeros((3, dim % 2))]))


def vectors() -> Iterator[Vector]:
    for group in [copies, patches, borders, diagonals, makers]:
        yield from group()
