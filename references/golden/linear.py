"""OUT_PROD, SOLVE_TRI and MUL_MAT_HADAMARD."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import hadamard
from vector import Vector, corner


def vectors() -> Iterator[Vector]:
    v = Vector("OUT_PROD(m=4,n=3,k=5,bs=[2,2],nr=[2,1])")
    a, b = v.random("f32", [4, 5, 2, 2]), v.random("f32", [3, 5, 4, 2])
    yield v.expect(np.einsum("...ki,...kj->...ji", a.repeat(2, axis=1), b))

    v = Vector("OUT_PROD(type_a=f16,m=4,n=3,k=2,bs=[1,2],nr=[1,2],trans_b=1,v=1)")
    a, b = corner(v.random("f16", [8, 4, 2, 2]), [4, 2, 1, 2]), corner(v.random("f32", [4, 6, 2, 4]), [2, 3, 1, 4])
    yield v.expect(b @ a.repeat(2, axis=0))

    v = Vector("OUT_PROD(type_a=q8_0,m=32,n=2,k=3)")
    a, b = v.random("q8_0", [32, 3]), v.random("f32", [2, 3])
    yield v.expect(b.swapaxes(-1, -2) @ a)

    v = Vector("SOLVE_TRI(ne_lhs=[5,5,2,2],ne_rhs=[3,5,2,2])")
    a = v.given("f32", np.tril(v.rng.uniform(-1, 1, (2, 2, 5, 5))) + 2 * np.eye(5))
    yield v.expect(np.linalg.solve(a, v.random("f32", [3, 5, 2, 2])))

    v = Vector("MUL_MAT_HADAMARD(m=16,n=3,k=16,nr=[2,1])")
    a = v.given("f32", hadamard(16) / 4)
    yield v.expect(v.random("f32", [16, 3, 2]) @ a)
