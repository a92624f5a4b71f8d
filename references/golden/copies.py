"""REPEAT, GET_ROWS, SET_ROWS, CPY and TO_FLOAT.

A scalar destination holds rounded values, and a quantised one the source's.
"""

from collections.abc import Iterator

import numpy as np
from vector import Vector, numpy_shape, permute, rounded


def repeats() -> Iterator[Vector]:
    for type_name, ne, nr in [("f32", [3, 2, 2, 1], [2, 1, 2, 3]), ("i32", [2, 3, 1, 2], [1, 2, 3, 2])]:
        v = Vector(f"REPEAT(type={type_name},ne={ne},nr={nr})")
        yield v.expect(np.tile(v.random(type_name, ne, -100, 100), nr[::-1]))


def gathers() -> Iterator[Vector]:
    for type_name, view in [("f32", 0), ("f16", 1), ("bf16", 0), ("i32", 1)]:
        v = Vector(f"GET_ROWS(type={type_name},n=2,m=5,r=4,be1=3,be2=2,v={view})")
        table = v.random(type_name, [2, 5, 3, 2], -100, 100)
        rows = v.indices("i32", v.rng.integers(5, size=(2, 3, 4)))[0, ..., : 2 if view else 4]
        yield v.expect(np.take_along_axis(table, rows[..., np.newaxis], axis=2))

    v = Vector("GET_ROWS(type=q5_1,n=32,m=3,r=2)")
    table = v.random("q5_1", [32, 3])
    yield v.expect(table[0, 0][v.indices("i32", [2, 0]).ravel()])


def scatters() -> Iterator[Vector]:
    for source_type, table_type, index_type, view in [
        ("f32", "f32", "i64", 0),
        ("f32", "f16", "i32", 1),
        ("f16", "bf16", "i64", 0),
    ]:
        types = f"type_src={source_type},type_dst={table_type},type_idx={index_type}"
        v = Vector(f"SET_ROWS({types},ne=[2,5,2,2],nr23=[2,2],r=4,v={view})")
        table, source = v.random(table_type, [2, 5, 4, 4]), v.random(source_type, [2, 4, 4, 4])
        rows = v.indices(index_type, [[v.rng.permutation(5)[:4] for _ in range(2)] for _ in range(2)])
        taken = 2 if view else 4
        targets = np.tile(rows[0, ..., :taken], (2, 2, 1))[..., np.newaxis]
        np.put_along_axis(table, targets, rounded(table_type, source[:, :, :taken]), axis=2)
        yield v.expect(table)

    v = Vector("SET_ROWS(type_dst=q4_0,ne=[32,3,1,1],r=2)")
    table, source = v.random("q4_0", [32, 3]), v.random("f32", [32, 2])
    table[0, 0, v.indices("i64", [2, 0]).ravel()] = source[0, 0]
    yield v.expect(table)


def conversions() -> Iterator[Vector]:
    # Ties to even in both directions, subnormals, and the edge of overflow.
    f16_edges = [1 + 2**-11, 1 + 3 * 2**-11, 2**-25, 3 * 2**-25, 1e-6, 65519.0, 65520.0]
    bf16_edges = [1 + 2**-8, 1 + 3 * 2**-8, 3.39e38, -3.4e38]
    edges = [*f16_edges, *bf16_edges, 0.1, -np.inf, np.nan]
    for type_name in ["f16", "bf16"]:
        v = Vector(f"CPY(type_src=f32,type_dst={type_name},ne_src=[{len(edges)},1,1,1])")
        source = v.given("f32", edges)
        v.random(type_name, [len(edges)])
        with np.errstate(over="ignore"):
            v.expect(rounded(type_name, source))
        yield v

    for source_type, target_type, size in [
        ("f16", "bf16", 1),
        ("bf16", "f16", 1),
        ("i32", "f32", 2e9),
        ("f32", "i32", 5),
    ]:
        v = Vector(f"CPY(type_src={source_type},type_dst={target_type},ne_src=[8,1,1,1])")
        source = v.random(source_type, [8], -size, size)
        v.random(target_type, [8])
        yield v.expect(rounded(target_type, source))

    for source_type, target_type in [("q4_1", "f32"), ("f32", "q8_0"), ("q5_0", "q5_0")]:
        v = Vector(f"CPY(type_src={source_type},type_dst={target_type},ne_src=[32,1,1,1])")
        source = v.random(source_type, [32])
        v.random(target_type, [32])
        yield v.expect(source)

    for type_name, width in [("bf16", 3), ("q4_0", 32)]:
        v = Vector(f"TO_FLOAT(type={type_name},ne=[{width},2,1,1])")
        yield v.expect(v.random(type_name, [width, 2]))


def rearrangements() -> Iterator[Vector]:
    v = Vector("CPY(ne_src=[4,3,2,2],permute_src=[1,2,0,3])")
    source = permute(v.random("f32", [4, 3, 2, 2]), [1, 2, 0, 3])
    v.random("f32", [2, 4, 3, 2])
    yield v.expect(source)

    v = Vector("CPY(ne_src=[4,3,2,1],_src_transpose=1)")
    source = v.random("f32", [4, 3, 2]).swapaxes(-1, -2)
    v.random("f32", [3, 4, 2])
    yield v.expect(source)

    v = Vector("CPY(ne_src=[4,3,2,1],permute_src=[0,2,1,3],permute_dst=[1,0,2,3])")
    source = permute(v.random("f32", [4, 3, 2]), [0, 2, 1, 3])
    destination = permute(v.random("f32", [4, 2, 3]), [1, 0, 2, 3])
    yield v.expect(source.reshape(destination.shape))

    v = Vector("CPY(ne_src=[4,3,2,1],ne_dst=[2,6,1,2],dst_alloc=[3,7,1,2])")
    source = v.random("f32", [4, 3, 2])
    v.random("f32", [3, 7, 1, 2])
    yield v.expect(source.reshape(numpy_shape([2, 6, 1, 2])))


def vectors() -> Iterator[Vector]:
    for family in [repeats, gathers, scatters, conversions, rearrangements]:
        yield from family()
