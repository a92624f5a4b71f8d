"""ADD, MUL, ADD_ID and SCALE."""

from collections.abc import Iterator

import numpy as np
from vector import Vector, f32, permute


def vectors() -> Iterator[Vector]:
    for op, combine in [("ADD", np.add), ("MUL", np.multiply)]:
        for type_name in ["f32", "f16", "bf16"]:
            v = Vector(f"{op}(type={type_name},ne=[3,2,1,1])")
            yield v.expect(combine(v.random(type_name, [3, 2]), v.random(type_name, [3, 2])))

        v = Vector(f"{op}(ne=[3,2,2,2],nr=[2,2,2,2])")
        a, b = v.random("f32", [6, 4, 4, 4]), v.random("f32", [3, 2, 2, 2])
        yield v.expect(combine(a, np.tile(b, (2, 2, 2, 2))))

        v = Vector(f"{op}(ne=[1,3,1,2],nr=[4,1,2,1],nf=2)")
        a, b, c = v.random("f32", [4, 3, 2, 2]), v.random("f32", [1, 3, 1, 2]), v.random("f32", [1, 3, 1, 2])
        yield v.expect(combine(combine(a, b), c))

        v = Vector(f"{op}(ne=[4,3,2,2],perm1=1)")
        yield v.expect(combine(v.random("f32", [4, 3, 2, 2]), permute(v.random("f32", [3, 2, 4, 2]), [1, 2, 0, 3])))

        v = Vector(f"{op}(ne=[3,2,1,6],src_overlap=1)")
        a = v.random("f32", [3, 2, 1, 6])
        yield v.expect(combine(a[:4], a[2:]))

        v = Vector(f"{op}(ne=[4,1,1,1])")
        a, b = v.given("f32", [np.inf, np.inf, np.nan, 1]), v.given("f32", [0, -np.inf, 1, -np.inf])
        with np.errstate(invalid="ignore"):
            v.expect(combine(a, b))
        yield v

    v = Vector("ADD_ID(n_embd=3,n_experts=5,n_experts_used=2,n_token=4)")
    a, biases = v.random("f32", [3, 2, 4]), v.random("f32", [3, 5])
    ranking = v.indices("i32", [v.rng.permutation(5) for _ in range(4)])
    yield v.expect(a + biases[0, 0][ranking[0, 0, :, :2]])

    for scale, bias, in_place in [(0.3, 0.0, 0), (-2.7, 0.1, 0), (0.3, -1.1, 1)]:
        v = Vector(f"SCALE(ne=[3,2,2,2],scale={scale},bias={bias},inplace={in_place})")
        yield v.expect(f32(scale) * v.random("f32", [3, 2, 2, 2]) + f32(bias))
