"""MUL_MAT, MUL_MAT_ID, and the graphs around them that backends fuse."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from gates import glu
from numpy.typing import NDArray
from vector import Array, Vector, permute

# In the order of ggml_glu_op.
GLU_OPS = ["REGLU", "GEGLU", "SWIGLU", "SWIGLU_OAI", "GEGLU_ERF", "GEGLU_QUICK"]


def mul_mat(a: Array, b: Array) -> Array:
    shared = a.repeat(b.shape[0] // a.shape[0], axis=0).repeat(b.shape[1] // a.shape[1], axis=1)
    return b @ shared.swapaxes(-1, -2)


def mul_mat_id(experts: Array, b: Array, ids: NDArray[np.int64]) -> Array:
    """`ids` is [token, slot]. A `b` of one slot broadcasts."""
    return np.asarray((experts[0][ids] * b[0][:, :, np.newaxis]).sum(axis=-1))


def top_experts(v: Vector, experts: int, used: int, tokens: int) -> NDArray[np.int64]:
    return v.indices("i32", [v.rng.permutation(experts) for _ in range(tokens)])[0, 0, :, :used]


def plain_products() -> Iterator[Vector]:
    for type_a, type_b in [("f32", "f32"), ("f16", "f32"), ("f16", "f16"), ("bf16", "f32")]:
        v = Vector(f"MUL_MAT(type_a={type_a},type_b={type_b},m=3,n=2,k=5)")
        yield v.expect(mul_mat(v.random(type_a, [5, 3]), v.random(type_b, [5, 2])))

    for k, types in [(64, ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0"]), (256, ["q2_K", "q3_K", "q4_K", "q5_K", "q6_K"])]:
        for type_a in types:
            v = Vector(f"MUL_MAT(type_a={type_a},type_b=f16,m=2,n=1,k={k})")
            yield v.expect(mul_mat(v.random(type_a, [k, 2]), v.random("f16", [k, 1])))

    # More rows than the reference multiplies at once.
    v = Vector("MUL_MAT(type_a=f16,m=98,n=17,k=1)")
    yield v.expect(mul_mat(v.given("f16", np.arange(98).reshape(98, 1)), v.given("f32", np.arange(17).reshape(17, 1))))

    v = Vector("MUL_MAT(m=2,n=1,k=3,bs=[3,2],nr=[2,3])")
    yield v.expect(mul_mat(v.random("f32", [3, 2, 3, 2]), v.random("f32", [3, 1, 6, 6])))

    for axes in [[0, 2, 1, 3], [0, 1, 3, 2], [0, 2, 3, 1]]:
        v = Vector(f"MUL_MAT(m=4,n=1,k=5,bs=[3,2],per={axes})")
        a, b = (permute(v.random("f32", [ne[axis] for axis in axes]), axes) for ne in ([5, 4, 3, 2], [5, 1, 3, 2]))
        yield v.expect(mul_mat(a, b))

    v = Vector("MUL_MAT(m=3,n=2,k=4,bs=[2,1],k_v=7,o=3)")
    yield v.expect(3 * mul_mat(v.random("f32", [7, 3, 2])[..., :4], v.random("f32", [7, 2, 2])[..., :4]))

    v = Vector("MUL_MAT(m=3,n=2,k=4,bs=[2,1],src_overlap=1)")
    both = v.random("f32", [8, 3, 2])
    yield v.expect(mul_mat(both[..., :4], both[..., :2, 4:]))


def expert_products() -> Iterator[Vector]:
    for type_a, k, shared in [("f32", 3, 0), ("f16", 3, 1), ("q4_0", 32, 1)]:
        v = Vector(f"MUL_MAT_ID(type_a={type_a},n_mats=5,n_used=3,b={shared},m=2,n=4,k={k})")
        ids, b = top_experts(v, 5, 3, 4), v.random("f32", [k, 1 if shared else 3, 4])
        yield v.expect(mul_mat_id(v.random(type_a, [k, 2, 5]), b, ids))

    v = Vector("MUL_MAT_ID(n_mats=3,n_used=2,m=2,n=3,k=3,bad_ids=1)")
    ids = v.indices("i32", [[-2, 2, 0], [1, 0, 2], [2, 3, 1]])[0, 0, :, :2]
    b, experts = v.random("f32", [3, 2, 3]), v.random("f32", [3, 2, 3])
    yield v.expect(np.where((ids == ids % 3)[..., np.newaxis], mul_mat_id(experts, b, ids % 3), np.nan))

    for count, weighted in [(2, 0), (3, 1)]:
        v = Vector(f"MUL_MAT_ID_FUSION(n_mats=4,n_used=2,m=2,n=3,k=3,o={count},mul={weighted})")
        ids, b = top_experts(v, 4, 2, 3), v.random("f32", [3, 2, 3])
        total = np.sum([mul_mat_id(v.random("f32", [3, 2, 4]), b, ids) for _ in range(count)], axis=0)
        yield v.expect(total * v.random("f32", [1, 2, 3]) if weighted else total)


def dense_layer(glu_op: int, bias: int, gate: int, scale: int) -> Vector:
    options = f"glu_op={glu_op},with_bias={bias},with_gate={gate},with_lane_scale={scale}"
    v = Vector(f"MUL_MAT_VEC_FUSION({options},m=2,n=3,k=2,batch_dims=[2,1])")
    x = v.random("f32", [2, 2, 2], -3, 3)

    def lane() -> Array:
        projected = mul_mat(v.random("f32", [2, 3, 2]), x) * (v.random("f32", [1]) if scale else 1)
        return projected + (v.random("f32", [3, 1, 2]) if bias else 0)

    up = lane()
    return v.expect((glu(GLU_OPS[glu_op], lane(), up) if gate else up) + v.random("f32", [3, 1, 2]))


def expert_layer(shared: int, bias: int, gate: int, scale: int) -> Vector:
    options = f"b={shared},with_bias={bias},with_gate={gate},with_lane_scale={scale}"
    v = Vector(f"MUL_MAT_VEC_FUSION({options},use_id=1,m=3,n=2,k=3,n_mats=4,n_used=2)")
    ids, x = top_experts(v, 4, 2, 3), v.random("f32", [3, 1 if shared else 2, 3], -3, 3)

    def lane() -> Array:
        projected = mul_mat_id(v.random("f32", [3, 2, 4]), x, ids)
        if scale:
            projected *= v.random("f32", [4]).reshape(4, 1)[ids]
        return projected + (v.random("f32", [2, 4])[0, 0][ids] if bias else 0)

    up = lane()
    return v.expect((glu("SWIGLU", lane(), up) if gate else up) * v.random("f32", [1, 2, 3]))


def vectors() -> Iterator[Vector]:
    yield from plain_products()
    yield from expert_products()
    for glu_op in range(len(GLU_OPS)):
        yield dense_layer(glu_op, bias=glu_op % 2, gate=1, scale=glu_op // 3)
    yield dense_layer(2, bias=1, gate=0, scale=1)
    for shared, extras in product([0, 1], repeat=2):
        yield expert_layer(shared, bias=extras, gate=1, scale=extras)
    yield expert_layer(0, bias=1, gate=0, scale=0)
