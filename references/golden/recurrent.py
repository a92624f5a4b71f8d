"""Recurrent and model-specific ops. The recurrences are unrolled into sums over earlier tokens."""

from collections.abc import Iterator

import numpy as np
from scipy import signal, special
from vector import Array, Vector, corner, f32, permute


def unroll(initial: Array, transitions: Array, additions: Array) -> Array:
    """The states of `S ← S M + U` from before the first token to after the last, as `S₀ ΠM + Σ U ΠM`.

    The operands have the axes sequence, token, head, and then those of a matrix; `initial` has no tokens.
    """
    starts = np.concatenate([initial[:, None], additions], axis=1)
    states = np.zeros_like(starts)
    for first in range(starts.shape[1]):
        product = np.eye(starts.shape[-1])
        for last in range(first, starts.shape[1]):
            if last > first:
                product = product @ transitions[:, last - 1]
            states[:, last] += starts[:, first] @ product
    return states


def diagonal(values: Array) -> Array:
    return values[..., None] * np.eye(values.shape[-1])


def outer(left: Array, right: Array) -> Array:
    return left[..., :, None] * right[..., None, :]


def apply(matrices: Array, vectors: Array) -> Array:
    return (matrices @ vectors[..., None])[..., 0]


def packed(outputs: Array, states: Array, slots: int = 1) -> Array:
    """The outputs, then the states after the last tokens, the latest first."""
    snapshots = states[:, :0:-1][:, :slots].swapaxes(0, 1)
    return np.concatenate([outputs.ravel(), snapshots.ravel()])


def linear_attention(op: str) -> Vector:
    size, heads, tokens, sequences = 4, 2, 5, 3
    v = Vector(f"{op}(head_count={heads},head_size={size},n_seq_tokens={tokens},n_seqs={sequences})")

    def per_token() -> Array:
        return v.random("f32", [size, heads, tokens * sequences]).reshape(sequences, tokens, heads, size)

    r, w, key, value = (per_token() for _ in range(4))
    initial = v.random("f32", [size * size * heads, sequences]).reshape(sequences, heads, size, size)
    if op == "RWKV_WKV7":
        a, b = per_token(), per_token()
        states = unroll(initial, diagonal(w) + outer(a, b), outer(value, key))
        return v.expect(packed(apply(states[:, 1:], r), states).reshape(-1, size * heads))

    # These two store a row for each key dimension.
    states = unroll(initial.swapaxes(-1, -2), diagonal(w), outer(value, key))
    if op == "RWKV_WKV6":
        bonus = v.random("f32", [size, heads])
        outputs = apply(states[:, :-1], r) + (r * bonus * key).sum(-1, keepdims=True) * value
    else:
        outputs = apply(states[:, 1:], r) / np.sqrt(size)
    return v.expect(packed(outputs, states.swapaxes(-1, -2)).reshape(-1, size * heads))


def cached(v: Vector, states: Array, slots: int, margin: int) -> Vector:
    """The last states, newest first, as they are copied to a cache."""
    snapshots = states[:, : -slots - 1 : -1].swapaxes(0, 1).reshape(slots, len(states), -1)
    v.random("f32", [snapshots.shape[-1], (len(states) + 2 * margin) * slots])
    return v.expect(snapshots)


def delta_net(tokens: int, repeat: int, permuted: int, kda: int, slots: int, to_cache: bool = False) -> Vector:
    size, key_heads, sequences = 3, 2, 2
    heads = key_heads * repeat
    sizes = f"head_count={key_heads},head_size={size},n_seq_tokens={tokens},n_seqs={sequences}"
    v = Vector(
        f"GATED_DELTA_NET_CACHE_FUSION({sizes},K={slots})"
        if to_cache
        else f"GATED_DELTA_NET({sizes},v_repeat={repeat},permuted={permuted},kda={kda},K={slots})"
    )

    def per_head(count: int) -> Array:
        if permuted:
            return permute(v.random("f32", [size, tokens, count, sequences]), [0, 2, 1, 3])
        return v.random("f32", [size, count, tokens, sequences])

    query, key = (np.tile(per_head(key_heads), (1, 1, repeat, 1)) for _ in range(2))
    value = per_head(heads)
    gate = v.random("f32", [size if kda else 1, heads, tokens, sequences], -1, 0)
    beta = v.random("f32", [1, heads, tokens, sequences], 0, 1)
    initial = v.random("f32", [size, size, heads, sequences])
    transitions = diagonal(np.exp(gate) * np.ones(size)) @ (np.eye(size) - outer(beta * key, key))
    states = unroll(initial, transitions, outer(beta * value, key))
    if to_cache:
        return cached(v, states, slots, 0)
    return v.expect(packed(apply(states[:, 1:], query) / np.sqrt(size), states, slots).reshape(-1, size * heads))


def scan(op: str, channels: int, slots: int, overlap: bool = False) -> Vector:
    depth, heads, groups, tokens, sequences = 3, 4, 2, 3, 2
    v = Vector(
        f"{op}(d_state={depth},head_dim={channels},n_head={heads},n_group={groups},n_seq_tokens={tokens},"
        f"n_seqs={sequences},K={slots},spare_states=1{',xbc_overlap=1' if overlap else ''})"
    )
    stored = v.random("f32", [depth, channels, heads, sequences + 1])
    if overlap:
        whole = v.random("f32", [channels * heads + 2 * depth * groups, tokens, sequences])
        parts = np.split(whole, [channels * heads, -depth * groups], axis=-1)
        x, b, c = (
            part.reshape(sequences, tokens, n, -1) for part, n in zip(parts, [heads, groups, groups], strict=True)
        )
    else:
        x = v.random("f32", [channels, heads, tokens, sequences])
        b, c = (v.random("f32", [depth, groups, tokens, sequences]) for _ in range(2))
    dt = v.rng.uniform(-4, 3, (sequences, tokens, heads))
    dt[0, 1, 2] = 25
    delta = np.logaddexp(0, v.given("f32", dt))[0, ..., None]
    rates = v.random("f32", [depth if channels == 1 else 1, heads], -1, 0)
    ids = v.indices("i32", [2, 0]).ravel()
    b, c = (np.repeat(values, heads // groups, axis=2) for values in (b, c))
    states = unroll(stored[ids], diagonal(np.exp(delta * rates) * np.ones(depth)), outer(delta * x, b))
    if op == "SSM_SCAN_CACHE_FUSION":
        return cached(v, states, slots, 1)
    return v.expect(packed(apply(states[:, 1:], c), states, slots))


def convolution(op: str, extra: str = "") -> Vector:
    v = Vector(f"{op}(ne_a=[7,3,2,1],ne_b=[4,3,1,1]{extra})")
    a, b = v.random("f32", [7, 3, 2])[0], v.random("f32", [4, 3])[0, 0]
    rows = [[signal.correlate(row, taps, "valid") for row, taps in zip(sequence, b, strict=True)] for sequence in a]
    result = np.swapaxes(rows, 1, 2)
    if op == "SSM_CONV":
        return v.expect(result)
    if not extra:
        result = result + v.random("f32", [3])
    return v.expect(result * special.expit(result))


def indexer(key_type: str, depth: int) -> Vector:
    v = Vector(f"LIGHTNING_INDEXER(hsk={depth},nh=3,kv=5,nb=2,ns=4,nm=2,type_K={key_type})")
    q, k = v.random("f32", [depth, 3, 2, 4]), v.random(key_type, [depth, 1, 5, 4])
    w = v.random("f32", [3, 2, 1, 4])
    offsets = v.rng.uniform(-1, 1, (2, 1, 2, 5))
    mask = v.given("f16", np.where(offsets < -0.6, -np.inf, offsets))
    scores = np.einsum("sthk,sth->stk", np.einsum("sthd,skd->sthk", q, k[:, :, 0]).clip(min=0), w[:, 0])
    return v.expect(scores[:, None] + np.tile(mask, (2, 1, 1, 1)))


def sinkhorn(iterations: int, eps: float) -> Vector:
    v = Vector(f"DSV4_HC_COMB(n_tokens=2,n_iter={iterations},eps={eps})")
    mixes, scale, base = v.random("f32", [24, 2]), v.random("f32", [3], 1, 3), v.random("f32", [24])
    matrix = special.softmax((mixes * scale[..., 2] + base)[..., 8:].reshape(2, 4, 4), axis=2) + f32(eps)
    for axis in [1] + [2, 1] * (iterations - 1):
        matrix = matrix / (matrix.sum(axis, keepdims=True) + f32(eps))
    return v.expect(matrix)


def hyper_connections() -> Iterator[Vector]:
    v = Vector("DSV4_HC_PRE(n_embd=5,n_tokens=2,n_hc=3,v=1)")
    x, weights = corner(v.random("f32", [15, 6, 2]), [5, 3, 2]), corner(v.random("f32", [9, 4]), [3, 2])
    yield v.expect(np.einsum("the,th->te", x[0], weights[0, 0]))

    v = Vector("DSV4_HC_PRE(n_embd=5,n_tokens=2,gated=1)")
    x, gate = v.random("f32", [5, 4, 2]), v.random("f32", [5, 4, 2], -4, 4)
    yield v.expect((x * special.expit(gate)).mean(axis=2))

    for identity in (0, 1):
        v = Vector(f"DSV4_HC_POST(n_embd=5,n_tokens=2,n_hc=3,identity={identity})")
        x, residual, post = v.random("f32", [5, 2]), v.random("f32", [5, 3, 2]), v.random("f32", [3, 2])
        comb = np.eye(3) if identity else v.random("f32", [3, 3, 2])
        yield v.expect(outer(post, x)[0] + comb.swapaxes(-1, -2) @ residual)

    v = Vector("DSV4_HC_POST(n_embd=5,n_tokens=2,identity=1,gated=1)")
    x, residual, gate = v.random("f32", [5, 2]), v.random("f32", [5, 4, 2]), v.random("f32", [4, 2], -8, 8)
    yield v.expect(outer(2 * special.expit(gate / 4), x)[0] + residual)


def vectors() -> Iterator[Vector]:
    yield from map(linear_attention, ["RWKV_WKV6", "RWKV_WKV7", "GATED_LINEAR_ATTN"])
    yield delta_net(tokens=5, repeat=2, permuted=1, kda=0, slots=2)
    yield delta_net(tokens=3, repeat=1, permuted=0, kda=1, slots=4)
    yield scan("SSM_SCAN", channels=1, slots=1)
    yield scan("SSM_SCAN", channels=2, slots=1, overlap=True)
    yield scan("SSM_SCAN_ROLLBACK", channels=2, slots=4)
    yield scan("SSM_SCAN_CACHE_FUSION", channels=2, slots=2)
    yield delta_net(tokens=3, repeat=1, permuted=0, kda=0, slots=2, to_cache=True)
    yield convolution("SSM_CONV")
    yield convolution("SSM_CONV_BIAS_SILU")
    yield convolution("SSM_CONV_BIAS_SILU", ",fuse_bias=0")
    yield indexer("f16", 6)
    yield indexer("q8_0", 32)
    yield sinkhorn(1, 1e-6)
    yield sinkhorn(4, 0.01)
    yield from hyper_connections()
