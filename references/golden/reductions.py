"""Sums, sorts, L2_NORM, GROUP_NORM (Wu and He), and ROPE_BACK as the transpose of ROPE's matrix."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import block_diag, expm
from scipy.stats import rankdata
from vector import Array, Vector, corner, f32, permute


def group_norm(x: Array, groups: int, eps: float) -> Array:
    channels, axes = x.shape[1], (1, 2, 3)
    size = -(-channels // groups)
    parts = np.split(x, range(size, channels, size), axis=1)
    scaled = [(p - p.mean(axes, keepdims=True)) / np.sqrt(p.var(axes, keepdims=True) + f32(eps)) for p in parts]
    return np.concatenate(scaled, axis=1)


def rotation(position: float, width: int, *, neox: bool) -> Array:
    """The matrix by which ROPE multiplies a head, as the exponential of its generator."""
    quarter_turn = np.array([[0.0, -1.0], [1.0, 0.0]])
    frequencies = 10000.0 ** -(np.arange(0, width, 2) / width)
    matrix: Array = block_diag(*(expm(position * frequency * quarter_turn) for frequency in frequencies))
    order = np.r_[0:width:2, 1:width:2] if neox else np.arange(width)
    return matrix[np.ix_(order, order)]


def sums() -> Iterator[Vector]:
    ne = [5, 4, 3, 2]
    v = Vector("SUM(type=f16,ne=[5,4,3,2])")
    yield v.expect(v.random("f16", ne).sum())
    v = Vector("SUM(ne=[5,4,3,2],permute=[1,0,3,2],v=1)")
    yield v.expect(corner(v.random("f32", [8, 6, 4, 2]), ne).sum())

    v = Vector("SUM_ROWS(ne=[5,4,3,2])")
    yield v.expect(v.random("f32", ne) @ np.ones((5, 1)))
    v = Vector("SUM_ROWS(ne=[3,2,7,3],permute=1,slice=1)")
    yield v.expect(permute(v.random("f32", [3, 2, 7, 3])[1:, 0:6:2], [0, 2, 3, 1]) @ np.ones((3, 1)))

    v = Vector("MEAN(ne=[5,4,3,2])")
    yield v.expect(v.random("f32", ne).mean(axis=-1, keepdims=True))
    v = Vector("CUMSUM(ne=[5,3,2,2])")
    yield v.expect(v.random("f32", [5, 3, 2, 2]) @ np.triu(np.ones((5, 5))))


def sorts() -> Iterator[Vector]:
    """Ties are left open by the judge. The reference puts the first of equal elements first."""
    for order, sign in enumerate([1, -1]):
        v = Vector(f"ARGSORT(ne=[7,3,2,2],order={order})")
        yield v.expect(np.argsort(sign * v.random("f32", [7, 3, 2, 2])))
        v = Vector(f"ARGSORT(ne=[6,1,1,1],order={order},ties=1)")
        yield v.expect(np.argsort(sign * v.given("f32", [0.0, 2.0, -np.inf, -0.0, 2.0, -1.0]), kind="stable"))

    v = Vector("TOP_K(ne=[7,4,2,1],k=3)")
    ranks = rankdata(-v.random("f32", [7, 4, 2]), axis=-1)
    yield v.expect(np.stack([(ranks == rank).argmax(axis=-1) for rank in (1, 2, 3)], axis=-1))

    v = Vector("ARGMAX(ne=[7,5,1,1])")
    yield v.expect(v.random("f32", [7, 5], -2, -1).argmax(axis=-1))

    v = Vector("COUNT_EQUAL(ne=[3,20,1,1])")
    yield v.expect(np.sum(v.random("f32", [3, 20]).argmax(axis=-1) == v.random("f32", [3, 20]).argmax(axis=-1)))
    v = Vector("COUNT_EQUAL(type=i32,ne=[5,4,3,2])")
    a, b = (v.given("i32", v.rng.integers(3, size=(2, 3, 4, 5))) for _ in range(2))
    yield v.expect(np.sum(a == b))


def norms() -> Iterator[Vector]:
    # The second eps lies among the rows' lengths.
    for eps in [0.0, 1.3]:
        v = Vector(f"L2_NORM(ne=[5,3,2,2],eps={eps})")
        x = v.random("f32", [5, 3, 2, 2])
        yield v.expect(x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), f32(eps)))

    for channels, groups in [(4, 2), (5, 3), (2, 4)]:
        v = Vector(f"GROUP_NORM(ne=[3,2,{channels},2],num_groups={groups},eps=0.01)")
        yield v.expect(group_norm(v.random("f32", [3, 2, channels, 2], -1, 3), groups, 0.01))


def rope_back() -> Iterator[Vector]:
    for mode in [0, 2]:
        v = Vector(f"ROPE_BACK(ne_a=[8,2,3,1],n_dims=8,mode={mode},af=1.5)")
        gradient, positions = v.random("f32", [8, 2, 3]), v.given("i32", [3, 0, 11]).ravel()
        matrices = np.stack([1.5 * rotation(position, 8, neox=mode == 2) for position in positions])
        yield v.expect(np.einsum("tij,bthi->bthj", matrices, gradient))


def vectors() -> Iterator[Vector]:
    for family in [sums, sorts, norms, rope_back]:
        yield from family()
