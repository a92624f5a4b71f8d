"""Skipped experts, routers with groups, and attention to few keys."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from mul_mat import mul_mat_id
from scipy.special import expit, softmax
from vector import Vector


def skipped_experts() -> Iterator[Vector]:
    ranking = [[9, -1, 2, 0], [9, 1, 1, 2], [9, -1, -1, 1]]
    v = Vector("MUL_MAT_ID(n_mats=3,n_used=2,m=2,n=3,k=3,m_v=4,ids_offset=1,skip=1,dup=1)")
    ids = v.indices("i32", ranking)[0, 0, :, 1:3]
    b, experts = v.random("f32", [3, 2, 3]), v.random("f32", [3, 4, 3])[..., :2, :]
    yield v.expect(mul_mat_id(experts, b, ids) * (ids >= 0)[..., np.newaxis])

    v = Vector("ADD_ID(n_embd=4,n_experts=3,n_experts_used=2,n_token=3,skip=1)")
    a, biases = v.random("f32", [4, 2, 3]), v.random("f32", [4, 3])[0, 0]
    ids = v.indices("i32", np.array(ranking)[:, 1:])[0, 0, :, :2]
    yield v.expect(a + np.vstack([biases, np.zeros(4)])[ids])


def grouped_router() -> Vector:
    v = Vector("TOPK_MOE(ne=[12,5,1,1],n_expert_used=3,gating_func=1,with_norm=1,norm_bias=1,n_expert_groups=4)")
    scores = expit(v.random("f32", [12, 5], -2, 2)[0, 0])
    of_groups = np.sort(scores.reshape(5, 4, 3))[..., 1:].sum(axis=-1)
    allowed = (of_groups > np.median(of_groups, axis=-1, keepdims=True)).repeat(3, axis=-1)
    chosen = np.argsort(-scores * allowed)[:, :3]
    weights = np.take_along_axis(scores, chosen, axis=-1)
    outputs = np.take_along_axis(v.random("f32", [1, 12, 5]).reshape(5, 12), chosen, axis=-1)
    return v.expect((weights / weights.sum(axis=-1, keepdims=True) * outputs)[..., np.newaxis])


def listed_keys() -> Vector:
    v = Vector("FLASH_ATTN_EXT(hsk=4,hsv=3,nh=2,nr23=[2,2],kv=4,nb=3,kv_view=0,n_cells=7,n_kv_max=4)")
    rows = np.array([[5, 0, 3, -1], [6, 2, 5, 1]])
    queries = v.random("f32", [4, 3, 4, 2], -2, 2)
    keys, values = (v.random("f16", [size, 2, 7], -2, 2)[0][rows].repeat(2, axis=2) for size in (4, 3))
    mask = v.given("f16", np.where(rows[:, None, None] < 0, -np.inf, v.rng.uniform(-2, 2, (2, 1, 3, 4))))
    v.given("i32", rows)
    weights = softmax(np.einsum("shqc,skhc->shqk", queries, keys) / 2 + mask, axis=-1)
    return v.expect(np.einsum("shqk,skhc->sqhc", weights, values))


def top_k_mask(score: int, block: int, extra: int) -> Vector:
    v = Vector(f"TOP_K_MASK(n_kv=9,n_blk={block},n_pick=5,n_top=3,n_extra={extra},score={score},nb=2,nh=3,ns=2)")
    rows, cells = (2, 3, 2), np.arange(9)
    mask = v.random("f16", [9, 2, 1, 2])
    picks = v.indices("i32", v.rng.integers(-1, 7, (*rows, 3)))
    candidates = np.arange(5 if score or block else 9)
    live = (picks[..., np.newaxis] == candidates).any(axis=-2)
    if score:
        live &= v.given("f32", v.rng.choice([-np.inf, -1, 0, 1], (*rows, 5))) > -np.inf
    members = v.indices("i32", v.rng.integers(-1, 10, (5, block)))[0, 0] if block else candidates[:, np.newaxis]
    kept = live @ (members[..., np.newaxis] == cells).any(axis=-2)
    if extra:
        kept |= (v.indices("i32", v.rng.integers(-1, 10, (*rows, extra)))[..., np.newaxis] == cells).any(axis=-2)
    return v.expect(np.where(kept, mask, -np.inf))


def cell_ranking() -> Vector:
    v = Vector("TOPK_QSA(n_blocks=4,n_kv=7,n_tps=3,n_stream=2,width=5)")
    scores, owners = v.random("f32", [4, 3, 2]), v.indices("i32", v.rng.integers(4, size=(2, 7)))[0, 0]
    keys = np.take_along_axis(scores[0], owners[:, np.newaxis], axis=-1) + v.random("f16", [7, 3, 2])
    return v.expect(np.argsort(-keys)[..., :5])


def vectors() -> Iterator[Vector]:
    yield from skipped_experts()
    yield from (grouped_router(), listed_keys(), cell_ranking())
    yield from (top_k_mask(*options) for options in product([0, 1], [0, 2], [0, 2]))
