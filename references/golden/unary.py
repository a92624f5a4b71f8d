"""Functions of one variable, SUB, DIV, ADD1, SWIGLU_CLAMP and the elementwise fusions."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import special
from vector import Array, Vector, corner, f32, permute

Function = Callable[[Array], Array]

# The points where a function jumps or bends, their neighbourhoods, and both tails.
POINTS = [-60, -3.25, -3, -2.5, -1.5, -0.5, -0.3, -1e-3, 0, 1e-3, 0.49999997, 0.5, 1, 2.5, 3, 4.7, 25]


def softplus(x: Array | float) -> Array:
    return np.asarray(np.logaddexp(0, x))


def silu(x: Array) -> Array:
    return np.asarray(x * special.expit(x))


FUNCTIONS: dict[str, Function] = {
    "ABS": np.abs,
    "SGN": np.sign,
    "NEG": np.negative,
    "STEP": lambda x: np.heaviside(x, 0),
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "ROUND": lambda x: np.sign(x) * np.floor(np.abs(x) + 0.5),
    "TRUNC": np.trunc,
    "TANH": np.tanh,
    "ELU": lambda x: np.where(x > 0, x, special.expm1(x)),
    "SIGMOID": special.expit,
    "HARDSIGMOID": lambda x: np.interp(x, [-3, 3], [0, 1]),
    "HARDSWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "EXP": np.exp,
    "EXPM1": special.expm1,
    "SOFTPLUS": softplus,
}
PLAIN_FUNCTIONS: dict[str, Function] = {"SQR": np.square, "SIN": np.sin, "COS": np.cos}
GATES: dict[str, Function] = {"SIGMOID_MUL": special.expit, "SILU_MUL": silu, "SOFTPLUS_MUL": softplus}


def functions() -> Iterator[Vector]:
    shape = f"[{len(POINTS)},1,1,1]"
    for name, table in [("ne_a", FUNCTIONS), ("ne", PLAIN_FUNCTIONS)]:
        for op, function in table.items():
            v = Vector(f"{op}({name}={shape})")
            yield v.expect(function(v.given("f32", POINTS)))

    v = Vector("TANH(type=f16,ne_a=[2,1,2,1],v=1)")
    yield v.expect(np.tanh(corner(v.random("f16", [6, 2, 10, 4]), [2, 1, 2, 1])))
    v = Vector("SQRT(ne=[4,1,1,1])")
    yield v.expect(v.given("f32", [0, 1e-20, 2, 150]) ** 0.5)
    v = Vector("LOG(ne=[5,1,1,1])")
    yield v.expect(special.xlogy(1, v.given("f32", [1e-20, 0.3, 1, 1.001, 150])))

    v = Vector(f"CLAMP(ne={shape},min=-0.4,max=2.7)")
    x = v.given("f32", POINTS)
    yield v.expect(np.median([np.full_like(x, f32(-0.4)), x, np.full_like(x, f32(2.7))], axis=0))
    v = Vector(f"LEAKY_RELU(ne_a={shape},negative_slope=0.2)")
    x = v.given("f32", POINTS)
    yield v.expect(np.maximum(x, f32(0.2) * x))

    # Huang and Schlag, Deriving Activation Functions Using Integration.
    for alpha_n, alpha_p, beta, eps in [(4.0, 20.0, 0.5, 1e-7), (-1.05, 0.2, 0.3, -0.4)]:
        v = Vector(f"XIELU(ne={shape},alpha_n={alpha_n},alpha_p={alpha_p},beta={beta},eps={eps})")
        x = v.given("f32", POINTS)
        # The node holds both gains, which its constructor works out in f32.
        p, n = (f32(np.log(f32(1 + f32(np.exp(f32(alpha)))))) for alpha in (alpha_p, alpha_n))
        n = f32(f32(beta) + n)
        negative = n * special.expm1(np.minimum(x, f32(eps))) + (f32(beta) - n) * x
        yield v.expect(np.where(x > 0, x * (p * x + f32(beta)), negative))


def two_operands() -> Iterator[Vector]:
    for op, combine in [("SUB", np.subtract), ("DIV", np.divide)]:
        v = Vector(f"{op}(ne=[3,1,2,1],nr=[2,2,1,2],nf=2)")
        result = v.random("f32", [6, 2, 2, 2])
        for _ in range(2):
            result = combine(result, np.tile(v.random("f32", [3, 1, 2], 0.5, 2), (2, 1, 2, 2)))
        yield v.expect(result)

        v = Vector(f"{op}(type=f16,ne=[4,3,2,1],perm1=1)")
        a, b = v.random("f16", [4, 3, 2]), v.random("f16", [3, 2, 4], 0.5, 2)
        yield v.expect(combine(a, permute(b, [1, 2, 0, 3])))

    v = Vector("ADD1(ne=[3,2,2,1])")
    yield v.expect(v.random("f32", [3, 2, 2]) + v.random("f32", [1]))

    v = Vector("SWIGLU_CLAMP(ne_a=[9,2,1,1],limit=1.5)")
    gate, up = v.random("f32", [9, 2], -4, 4), v.random("f32", [9, 2], -4, 4)
    yield v.expect(silu(np.clip(gate, None, 1.5)) * np.clip(up, -1.5, 1.5))


def fusions() -> Iterator[Vector]:
    v = Vector("RELU_SQR(ne=[5,2,1,1])")
    x = v.random("f32", [5, 2])
    yield v.expect(x * (x + np.abs(x)) / 2)

    # The first SCALE gets the reciprocal of the cap in f32.
    v = Vector("SOFTCAP(ne=[5,2,1,1],softcap=30)")
    yield v.expect(30 * np.tanh(v.random("f32", [5, 2], -100, 100) * f32(1 / 30)))

    # Ziyin et al., Neural Networks Fail to Learn Periodic Functions and How to Fix It.
    v = Vector("SNAKE_FUSE(ne=[4,3,2,1])")
    x, frequency, gain = v.random("f32", [4, 3, 2], -4, 4), v.random("f32", [1, 3]), v.random("f32", [1, 3])
    yield v.expect(x + gain * (1 - np.cos(2 * frequency * x)) / 2)

    ne = [3, 2, 2]
    for op, function in GATES.items():
        v = Vector(f"{op}(ne=[3,2,2,1],swap=1,layout=pad_unary,tail=consumer)")
        gate, other = corner(v.random("f32", [9, 2, 2], -5, 5), ne), v.random("f32", ne)
        yield v.expect((function(gate) + 1) * other)

        v = Vector(f"{op}(ne=[3,2,2,1],layout=halves,tail=reuse)")
        other, gate = np.split(v.random("f32", [6, 2, 2], -5, 5), 2, axis=-1)
        yield v.expect(function(gate) * (other + 1))

    for layout, gate_ne, other_ne in [
        ("pad_other", ne, [9, 2, 2]),
        ("strided_dim1", [3, 6, 2], ne),
        ("bcast", ne, [3]),
    ]:
        v = Vector(f"SILU_MUL(ne=[3,2,2,1],layout={layout})")
        yield v.expect(silu(corner(v.random("f32", gate_ne), ne)) * corner(v.random("f32", other_ne), ne))


def vectors() -> Iterator[Vector]:
    yield from functions()
    yield from two_operands()
    yield from fusions()
