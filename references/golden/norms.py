"""NORM (Ba et al., Layer Normalization) and RMS_NORM (Zhang and Sennrich)."""

from collections.abc import Iterator

import numpy as np
from vector import Array, Vector, corner, f32, permute


def layer_norm(x: Array, eps: float) -> Array:
    return np.asarray((x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + f32(eps)))


def rms_norm(x: Array, eps: float) -> Array:
    return np.asarray(x / np.sqrt(np.mean(x**2, axis=-1, keepdims=True) + f32(eps)))


def vectors() -> Iterator[Vector]:
    for op, normalise in [("NORM", layer_norm), ("RMS_NORM", rms_norm)]:
        for type_name, eps in [("f32", 0.0), ("f16", 1e-6), ("bf16", 0.1)]:
            v = Vector(f"{op}(type={type_name},ne=[5,2,2,2],eps={eps})")
            yield v.expect(normalise(v.random(type_name, [5, 2, 2, 2], -1, 3), eps))

        v = Vector(f"{op}(ne=[7,4,2,2],v=1,eps=0.001)")
        yield v.expect(normalise(corner(v.random("f32", [7, 4, 2, 2]), [3, 2, 1, 1]), 0.001))

    v = Vector("NORM(ne=[5,3,2,1],eps=0.001,noncontig_rows=1)")
    yield v.expect(layer_norm(permute(v.random("f32", [3, 5, 2]), [1, 0, 2, 3]), 0.001))

    v = Vector("RMS_NORM(ne=[5,3,1,1],eps=0.001,inplace=1)")
    yield v.expect(rms_norm(v.random("f32", [5, 3]), 0.001))
