"""RELU, SILU and the GELUs (Hendrycks and Gimpel), and the gated linear units made of them (Shazeer)."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import expit, ndtr
from vector import Array, Vector, corner, f32

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "RELU": lambda x: np.where(x > 0, x, 0),
    "SILU": lambda x: x * expit(x),
    "GELU": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "GELU_ERF": lambda x: x * ndtr(x),
    "GELU_QUICK": lambda x: x * expit(1.702 * x),
}

GATE_ACTIVATIONS = {
    "REGLU": "RELU",
    "GEGLU": "GELU",
    "SWIGLU": "SILU",
    "GEGLU_ERF": "GELU_ERF",
    "GEGLU_QUICK": "GELU_QUICK",
}


def glu(op: str, gate: Array, up: Array, alpha: float = 1.702, limit: float = 7.0) -> Array:
    """`alpha` and `limit` belong to SWIGLU_OAI, the clamped unit of gpt-oss."""
    if op != "SWIGLU_OAI":
        return ACTIVATIONS[GATE_ACTIVATIONS[op]](gate) * up
    gate, up = np.clip(gate, None, f32(limit)), np.clip(up, -f32(limit), f32(limit))
    return np.asarray(gate * expit(f32(alpha) * gate) * (up + 1))


def vectors() -> Iterator[Vector]:
    for op, activation in ACTIVATIONS.items():
        v = Vector(f"{op}(type=f32,ne_a=[6,2,1,1])")
        yield v.expect(activation(v.random("f32", [6, 2], -4, 4)))

        v = Vector(f"{op}(type=f32,ne_a=[9,1,1,1])")
        yield v.expect(activation(v.given("f32", [-1e30, -1000, -12, -0.01, 0, 0.01, 12, 1000, 1e30])))

        v = Vector(f"{op}(type=f16,ne_a=[2,2,1,1],v=1)")
        yield v.expect(activation(corner(v.random("f16", [6, 4, 5, 4], -1, 4), [2, 2])))

    for op in GATE_ACTIVATIONS:
        v = Vector(f"{op}(type=f32,ne_a=[6,2,2,1],swapped=0)")
        gate, up = np.split(v.random("f32", [6, 2, 2], -3, 3), 2, axis=-1)
        yield v.expect(glu(op, gate, up))

        v = Vector(f"{op}(type=f16,ne_a=[6,2,1,2],v=1,swapped=1)")
        up, gate = np.split(v.random("f16", [18, 2, 1, 2], -3, 3)[..., :6], 2, axis=-1)
        yield v.expect(glu(op, gate, up))

        v = Vector(f"{op}(type=f32,ne_a=[3,2,2,1],v=1,split)")
        gate, up = (v.random("f32", [9, 2, 2], -3, 3)[..., :3] for _ in range(2))
        yield v.expect(glu(op, gate, up))

    for view, alpha, limit in [(0, 1.702, 7.0), (1, 0.5, 2.1)]:
        v = Vector(f"SWIGLU_OAI(ne_a=[8,2,2,1],v={view},alpha={alpha},limit={limit})")
        gate, up = (v.random("f32", [24 if view else 8, 2, 2], -2 * limit, 2 * limit)[..., :8] for _ in range(2))
        yield v.expect(glu("SWIGLU_OAI", gate, up, alpha, limit))
