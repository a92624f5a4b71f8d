"""SOFT_MAX and FLASH_ATTN_EXT (Vaswani et al.), with ALiBi (Press et al.), Gemma 2's soft cap and gpt-oss's sinks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax
from vector import Array, Vector, corner, f32, numpy_shape, permute


def alibi_slopes(heads: int, max_bias: float) -> Array:
    """A geometric series for a power of two. Further heads take every other slope of the next power's series."""
    if heads.bit_count() == 1:
        return np.logspace(-f32(max_bias) / heads, -f32(max_bias), heads, base=2)
    fewer = 1 << (heads.bit_length() - 1)
    return np.concatenate([alibi_slopes(fewer, max_bias), alibi_slopes(2 * fewer, max_bias)[::2]])[:heads]


def random_mask(v: Vector, type_name: str, ne: list[int]) -> Array:
    """Biases, with one key of each row hidden."""
    mask = v.rng.uniform(-2, 2, numpy_shape(ne))
    np.put_along_axis(mask, v.rng.integers(ne[0], size=(*mask.shape[:-1], 1)), -np.inf, axis=-1)
    return v.given(type_name, mask)


def probabilities(logits: Array, mask: Array | None, max_bias: float, sinks: Array | None) -> Array:
    """`logits` is [sequence, head, query, key]. A sink is one more key, which has no value."""
    if mask is not None:
        logits = logits + alibi_slopes(logits.shape[1], max_bias).reshape(-1, 1, 1) * mask
    if sinks is None:
        return np.asarray(softmax(logits, axis=-1))
    sink_column = np.broadcast_to(sinks.reshape(-1, 1, 1), (*logits.shape[:-1], 1))
    return np.asarray(softmax(np.concatenate([logits, sink_column], axis=-1), axis=-1))[..., :-1]


def soft_maxes() -> Iterator[Vector]:
    for scale, size, in_place in [(1.0, 1, 0), (0.1, 30, 1), (1.0, 1000, 0)]:
        v = Vector(f"SOFT_MAX(ne=[5,3,1,1],scale={scale},inplace={in_place})")
        yield v.expect(probabilities(f32(scale) * v.random("f32", [5, 3], size - 4, size + 4), None, 0, None))

    for mask_type, ne, (nr2, nr3), max_bias, has_sinks in [
        ("f32", [3, 2, 2, 2], (2, 2), 0.0, 0),
        ("f16", [3, 2, 4, 1], (1, 1), 8.0, 0),
        ("f16", [3, 2, 1, 1], (7, 2), 5.5, 1),
    ]:
        options = f"m_prec={mask_type},nr23=[{nr2},{nr3}],max_bias={max_bias},sinks={has_sinks}"
        v = Vector(f"SOFT_MAX(ne={ne},mask=1,scale=0.7,{options})")
        a = v.random("f32", [ne[0], ne[1], ne[2] * nr2, ne[3] * nr3], -3, 3)
        mask = np.tile(random_mask(v, mask_type, ne), (nr3, nr2, 1, 1))
        sinks = v.random("f32", [ne[2] * nr2], -3, 3) if has_sinks else None
        yield v.expect(probabilities(f32(0.7) * a, mask, max_bias, sinks))

    v = Vector("SOFT_MAX(ne=[3,2,3,1],sinks=1)")
    a = v.random("f32", [3, 2, 3])
    yield v.expect(probabilities(a, None, 0, v.given("f32", [-10, 0.5, 10])))


@dataclass(frozen=True)
class Attention:
    """The fields are the parameters of the case id."""

    hsk: int = 4
    hsv: int = 3
    nh: int = 2
    nr23: tuple[int, int] = (1, 1)
    kv: int = 5
    nb: int = 2
    mask: int = 1
    sinks: int = 0
    max_bias: float = 0.0
    logit_softcap: float = 0.0
    type_K: str = "f16"
    type_V: str = "f16"
    permute: tuple[int, int, int, int] = (0, 1, 2, 3)
    kv_view: int = 0
    v_is_view_of_k: int = 0

    def operand(self, v: Vector, type_name: str, ne: list[int], in_cache: int) -> Array:
        stored = [ne[axis] for axis in self.permute]
        cache = v.random(type_name, [stored[0], stored[1] * (2 if in_cache else 1), *stored[2:]], -2, 2)
        return permute(corner(cache, stored), self.permute)

    def vector(self) -> Vector:
        spelled = {name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()}
        v = Vector("FLASH_ATTN_EXT(" + ",".join(f"{name}={value}" for name, value in spelled.items()) + ")")
        group, sequences = self.nr23
        queries = self.operand(v, "f32", [self.hsk, self.nb, self.nh * group, sequences], 0)
        keys = self.operand(v, self.type_K, [self.hsk, self.kv, self.nh, sequences], self.kv_view)
        if self.v_is_view_of_k:
            values = keys[..., : self.hsv]
        else:
            values = self.operand(v, self.type_V, [self.hsv, self.kv, self.nh, sequences], self.kv_view)
        mask = random_mask(v, "f16", [self.kv, self.nb, 1, sequences]) if self.mask else None
        sinks = v.random("f32", [self.nh * group], -3, 3) if self.sinks else None

        scale = float(1 / np.sqrt(np.float32(self.hsk)))
        logits = scale * np.einsum("shqc,shkc->shqk", queries, keys.repeat(group, axis=1))
        if cap := f32(self.logit_softcap):
            logits = cap * np.tanh(logits / cap)
        weights = probabilities(logits, mask, self.max_bias, sinks)
        return v.expect(np.einsum("shqk,shkc->sqhc", weights, values.repeat(group, axis=1)))


def mask_forms() -> Iterator[Vector]:
    """A mask for every other head, with spare rows, shared by the sequences, and hiding whole rows and columns."""
    v = Vector(
        "FLASH_ATTN_EXT(hsk=4,hsv=3,nh=2,nr23=[2,2],kv=7,nb=3,kv_view=0,"
        "blind=1,stale=1,mask_heads=2,mask_pad=1,bcast=[0,0,0,1],operand=mask)"
    )
    queries = v.random("f32", [4, 3, 4, 2], -2, 2)
    keys, values = (v.random("f16", [size, 7, 2, 2], -2, 2).repeat(2, axis=1) for size in (4, 3))
    biases = v.rng.uniform(-2, 2, numpy_shape([7, 4, 2, 1]))
    biases[..., 5] = biases[..., ::3, :] = -np.inf
    mask = np.tile(v.given("f16", biases), (2, 2, 1, 1))[..., :3, :]
    weights = np.zeros(mask.shape)
    weights[..., 1:, :] = softmax((np.einsum("shqc,shkc->shqk", queries, keys) / 2 + mask)[..., 1:, :], axis=-1)
    yield v.expect(np.einsum("shqk,shkc->sqhc", weights, values))

    v = Vector("SOFT_MAX(ne=[3,2,2,1],mask=1,sinks=1,blind=1,mask_pad=2)")
    logits = v.random("f32", [3, 2, 2])
    biases = v.rng.uniform(-2, 2, numpy_shape([3, 4, 2, 1]))
    biases[..., ::3, :] = -np.inf
    mask = v.given("f32", biases)[..., :2, :]
    yield v.expect(probabilities(logits, mask, 0, v.random("f32", [2], -3, 3)))


def vectors() -> Iterator[Vector]:
    yield from soft_maxes()
    for attention in [
        Attention(mask=0, type_K="f32", type_V="f32"),
        Attention(hsk=5, type_K="bf16", type_V="bf16", kv_view=1),
        Attention(mask=0, sinks=1),
        Attention(logit_softcap=1.3),
        Attention(nh=4, max_bias=8.0),
        Attention(nr23=(3, 2), sinks=1, max_bias=5.5, logit_softcap=2.0),
        Attention(nr23=(2, 2), nb=3, permute=(0, 2, 1, 3), kv_view=1),
        Attention(hsk=6, hsv=4, nr23=(2, 1), kv_view=1, v_is_view_of_k=1),
        # More queries than the reference answers at once.
        Attention(hsk=2, hsv=1, nh=1, nr23=(2, 1), kv=3, nb=19, max_bias=2.0),
        Attention(hsk=32, hsv=32, nh=1, kv=3, type_K="q8_0", type_V="q4_0"),
        Attention(hsk=64, hsv=32, nh=1, nr23=(2, 1), nb=1, kv=3, type_K="q4_1", type_V="q5_1", kv_view=1),
    ]:
        yield attention.vector()
    yield from mask_forms()
