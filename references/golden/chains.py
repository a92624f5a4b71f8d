"""Chains of elementwise ops, norms and products that backends fuse."""

from collections.abc import Callable, Iterator

import numpy as np
from gates import glu
from mul_mat import mul_mat, mul_mat_id
from norms import layer_norm, rms_norm
from scipy.special import expit
from vector import Array, Vector, rounded

FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "GELU": lambda x: glu("GEGLU", x, np.ones_like(x)),
    "SIGMOID": expit,
    "SILU": lambda x: x * expit(x),
    "SOFTPLUS": lambda x: np.logaddexp(0, x),
}


def elementwise() -> Iterator[Vector]:
    v = Vector("GELU_MUL(ne=[4,3,1,1],layout=gate)")
    yield v.expect(FUNCTIONS["GELU"](v.random("f32", [1, 3])) * v.random("f32", [4, 3]))
    v = Vector("RELU_MUL(ne=[8,3,1,1],layout=rep_ne0)")
    yield v.expect(v.random("f32", [8, 3]).clip(min=0) * np.tile(v.random("f32", [2, 3]), 4))
    v = Vector("RELU_MUL(ne=[4,3,1,1],layout=view_mid)")
    yield v.expect(v.random("f32", [4, 3]).clip(min=0) * v.random("f32", [8, 3])[..., :4])

    for name, function in FUNCTIONS.items():
        v = Vector(f"ADD_{name}_MUL(ne=[4,3,1,1],tail=reuse)")
        total = v.random("f32", [4, 3], -4, 4) + v.random("f32", [4])
        yield v.expect(function(total) * v.random("f32", [4]) + total)

    v = Vector("ADD_ADD(ne=[3,2,1,1],type_addend=f16,broadcast=1,v=1)")
    yield v.expect(v.random("f32", [9, 4])[..., :2, :3] + v.random("f16", [3, 2]) + v.random("f16", [3]))

    v = Vector("SIGMOID_BACK(ne=[5,2,1,1])")
    yield v.expect(v.random("f32", [5, 2]) / (2 * np.cosh(v.random("f32", [5, 2], -4, 4) / 2)) ** 2)
    v = Vector("SLEEP(ne=[3,2,1,1])")
    yield v.expect(v.random("f32", [3, 2]))


def norms() -> Iterator[Vector]:
    for op, norm in [("NORM_SCALE", layer_norm), ("RMS_NORM_SCALE", rms_norm)]:
        v = Vector(f"{op}(ne=[5,2,1,1],eps=0.1)")
        yield v.expect(1.5 * norm(v.random("f32", [5, 2]), 0.1))

    v = Vector("ADD_RMS_NORM_MUL(ne=[5,2,1,1],eps=0.1)")
    total = v.random("f32", [5, 2]) + v.random("f32", [5, 2])
    yield v.expect(rms_norm(total, 0.1) * v.random("f32", [5]) + total)

    v = Vector("RMS_NORM_MUL_ADD(ne=[5,2,1,1],eps=0.1,post_mul=1,alias_rms_input=1,weight_broadcast=1,type_add=f16)")
    a, weight, bias, factor = (
        v.random("f32", [5, 2]),
        v.random("f32", [5]),
        v.random("f16", [5, 2]),
        v.random("f32", [1]),
    )
    total = a + weight + bias + factor
    yield v.expect((total + rms_norm(total, 0.1) * weight) * factor)

    v = Vector("NORM_MUL_ADD(ne=[5,2,1,1],eps=0.1,affine=1,bias=0)")
    a, weight, bias = v.random("f32", [5, 2]), v.random("f32", [5]), v.random("f32", [5])
    yield v.expect(layer_norm(a + weight + bias, 0.1) * weight)

    v = Vector("L2_NORM_BATCH(ne=[4,2,2,1],n_norms=3)")
    parts = v.random("f32", [4, 6, 2]).reshape(2, 3, 2, 4)
    yield v.expect((parts / np.linalg.norm(parts, axis=-1, keepdims=True)).sum(axis=1))


def products() -> Iterator[Vector]:
    for mode in ["mm+res", "res+mm", "mm+row", "res+=mm", "mm2+mm", "b+=mm"]:
        v = Vector(f"MUL_MAT_ADD(m=3,n=2,k=3,mode={mode})")
        a, b = v.random("f16", [3, 3]), v.random("f32", [3, 2])
        if mode == "mm2+mm":
            other = mul_mat(v.random("f16", [3, 3]), b)
        else:
            other = b if mode == "b+=mm" else v.random("f32", [3, 1 if mode == "mm+row" else 2])
        yield v.expect(mul_mat(a, b) + other)

    v = Vector("MUL_MAT(type_a=f8_e4m3,m=2,n=3,k=4,bs=[2,1],m_v=3,pad=2,offset_a=1)")
    stored = v.random("f8_e4m3", [4, 4, 2]).ravel()
    a = np.stack([stored[start : start + 8].reshape(2, 4) for start in (1, 15)])[np.newaxis]
    yield v.expect(mul_mat(a, v.random("f32", [4, 3, 2])))

    v = Vector("MUL_MAT_GET_ROWS(type=f16,n=6,m=3,r=2)")
    a, column = v.random("f16", [6, 3]), v.random("f32", [6])
    yield v.expect(np.tile(mul_mat(a, column), 2) + a[0, 0, v.indices("i32", [2, 0]).ravel()])

    v = Vector("MUL_MAT_TWO_BATCHES(type=f16,n=2,m=3,k=4)")
    yield v.expect(mul_mat(v.random("f16", [4, 3]), v.random("f32", [4]) + v.random("f32", [4, 2])))

    v = Vector("MUL_MAT_ID_SHARED(type=f16,n=2,m=4,k=5)")
    b, ids = v.random("f32", [5, 2]), v.indices("i32", [[7, 0, 3], [3, 5, 1]])[0, 0]
    gate, up = (mul_mat_id(v.random("f16", [5, 4, 8]), b.reshape(1, 2, 1, 5), ids) for _ in range(2))
    shared_gate, shared_up = (mul_mat(v.random("f16", [5, 4]), b).reshape(2, 1, 4) for _ in range(2))
    yield v.expect(glu("SWIGLU", gate, up) + glu("SWIGLU", shared_gate, shared_up))

    v = Vector("MOE_REDUCE(n_embd=4,n_expert_used=3,n_tokens=2,unaligned_experts=1,with_expert_scale=1)")
    experts = v.random("f32", [25]).ravel()[1:].reshape(2, 3, 4)
    yield v.expect((experts * v.random("f32", [1, 3, 2]) * v.random("f32", [1, 3, 2])).sum(axis=2))

    v = Vector("CONV_1D_DW(ne_input=[7,2,1,1],ne_kernel=[3,1,2,1],stride=2,padding=1)")
    filters, signals = v.random("f32", [3, 1, 2])[0, :, 0], rounded("f16", v.random("f32", [7, 2]))[0, 0]
    yield v.expect([np.correlate(np.pad(x, 1), taps)[::2] for x, taps in zip(signals, filters, strict=True)])


def vectors() -> Iterator[Vector]:
    for family in [elementwise, norms, products]:
        yield from family()
