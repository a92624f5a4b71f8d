"""The graphs around norms, ROPE and the router of a mixture of experts."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from norms import layer_norm, rms_norm
from reductions import group_norm, rotation
from scipy.special import expit, softmax
from vector import Array, Vector


def norm_graphs() -> Iterator[Vector]:
    ne = [3, 2, 1, 1]
    v = Vector("ADD_RMS_NORM(ne=[2,1,1,1],eps=0.1,broadcast=1)")
    a, b = v.random("f32", [4, 3, 3, 4]), v.random("f32", [2])
    yield v.expect(rms_norm(a + np.tile(b, 2), 0.1))

    v = Vector("NORM_MUL_ADD(ne=[3,2,1,1],eps=0.1,broadcast=1)")
    a = v.random("f32", [3, 4, 2, 2])
    weight, bias = (np.tile(v.random("f32", ne), (2, 1)) for _ in range(2))
    yield v.expect(layer_norm(a + weight + bias, 0.1) * weight + bias)

    for multi_add in [0, 1]:
        v = Vector(f"RMS_NORM_MUL_ADD(ne=[3,2,1,1],eps=0.1,multi_add={multi_add})")
        a, weight, bias = (v.random("f32", ne) for _ in range(3))
        yield v.expect(rms_norm(a + (1 + multi_add) * (weight + bias), 0.1) * weight + bias)

    v = Vector("GROUP_NORM_MUL_ADD(ne=[3,2,4,2],num_groups=2,eps=0.1)")
    a, weight, bias = (v.random("f32", [3, 2, 4, 2]) for _ in range(3))
    yield v.expect(group_norm(a, 2, 0.1) * weight + bias)


def rotate(v: Vector, heads: Array, mode: int) -> Array:
    positions = v.given("i32", [5, 1, 9]).ravel()
    matrices = np.stack([rotation(position, heads.shape[-1], neox=mode == 2) for position in positions])
    return np.asarray(np.einsum("tij,bthj->bthi", matrices, heads))


def store(v: Vector, keys: Array) -> Array:
    """Into an f16 cache of six rows. Computed rows are expected before rounding."""
    cache = v.random("f16", [keys[0, 0].size, 6])
    cache[0, 0, v.indices("i64", [4, 0, 3]).ravel()] = keys.reshape(3, -1)
    return cache


def rope_graphs() -> Iterator[Vector]:
    ne = [6, 2, 3]
    v = Vector("RMS_NORM_MUL_ROPE(ne=[6,2,3,1],eps=0.1,multi_add=1,mode=0)")
    a, weight, b, c = (v.random("f32", ne) for _ in range(4))
    yield v.expect(rotate(v, rms_norm(a + b + c, 0.1) * weight, 0))

    v = Vector("RMS_NORM_MUL_ROPE(ne=[6,2,3,2],eps=0.1,set_rows=1,broadcast=1,mode=2)")
    yield v.expect(store(v, rotate(v, rms_norm(v.random("f32", ne), 0.1) * v.random("f32", [6]), 2)))

    v = Vector("ROPE_SET_ROWS(type=f16,type_idx=i64,ne_a=[6,2,3,2],mode=0)")
    yield v.expect(store(v, rotate(v, v.random("f32", ne), 0)))


def routers() -> Iterator[Vector]:
    experts, tokens, used = 7, 2, 3
    for gate, extras in product(range(4), [0, 1]):
        options = f"with_norm={extras},bias_probs={extras},gating_func={gate},scale_w={2.5 * extras}"
        v = Vector(f"TOPK_MOE(ne=[{experts},{tokens},1,1],n_expert_used={used},{options})")
        logits = v.random("f32", [experts, tokens], -2, 2)[0, 0]
        scores = [softmax(logits, axis=-1), expit(logits), logits, np.sqrt(np.logaddexp(0, logits))][gate]
        bias = v.random("f32", [experts]).ravel() if extras else 0
        chosen = np.argsort(scores + bias)[:, ::-1][:, :used]
        weights = np.take_along_axis(scores, chosen, axis=-1)
        if gate == 2:
            weights = softmax(weights, axis=-1)
        if extras:
            weights = 2.5 * weights / np.maximum(weights.sum(axis=-1, keepdims=True), 2.0**-14)
        outputs = v.random("f32", [1, experts, tokens]).reshape(tokens, experts)
        yield v.expect((weights * np.take_along_axis(outputs, chosen, axis=-1))[..., np.newaxis])


def vectors() -> Iterator[Vector]:
    for family in [norm_graphs, rope_graphs, routers]:
        yield from family()
