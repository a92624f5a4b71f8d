"""Backward ops, losses and optimiser steps. Gradients are derivatives of the forward op, not closed forms."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special
from vector import Array, Vector, corner, f32

Complex = NDArray[np.complexfloating[Any, Any]]

NE = [5, 3, 2, 2]


def gradient(forward: Callable[[Complex], Complex], x: Array, dy: Array) -> Array:
    """Of `Σ forward(x) · dy`, by a complex step, which loses no digits."""
    step = 1e-100
    directions = np.eye(x.size).reshape(-1, *x.shape)
    slopes = [(forward(x + 1j * step * direction).imag * dy).sum() / step for direction in directions]
    return np.reshape(slopes, x.shape)


def soft_max(x: Complex) -> Complex:
    result: Complex = np.exp(x) / np.exp(x).sum(-1, keepdims=True)
    return result


def probabilities(v: Vector) -> Array:
    """Rows whose sum is exactly 1, also in f32."""
    return v.given("f32", (1 + v.rng.multinomial(251, [0.2] * 5, (2, 2, 3))) / 256)


def row_gradients() -> Iterator[Vector]:
    v = Vector(f"SILU_BACK(ne={NE})")
    dy, x = v.random("f32", NE), v.random("f32", NE, -8, 8)
    yield v.expect(gradient(lambda x: x / (1 + np.exp(-x)), x, dy))

    v = Vector(f"RMS_NORM_BACK(ne={NE},eps=0.1)")
    dy, x = v.random("f32", NE), v.random("f32", NE)
    yield v.expect(gradient(lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True) + f32(0.1)), x, dy))

    v = Vector(f"SOFT_MAX_BACK(ne={NE},scale=0.3)")
    dy, y = v.random("f32", NE), probabilities(v)
    yield v.expect(gradient(lambda x: soft_max(x * f32(0.3)), np.log(y) / f32(0.3), dy))


def cross_entropy() -> Iterator[Vector]:
    v = Vector(f"CROSS_ENTROPY_LOSS(ne={NE})")
    logits, labels = v.random("f32", NE, -5, 5), probabilities(v)
    yield v.expect(-(labels * special.log_softmax(logits, axis=-1)).sum(-1).mean())

    v = Vector(f"CROSS_ENTROPY_LOSS_BACK(ne={NE})")
    logits, labels, dy = v.random("f32", NE, -5, 5), probabilities(v), v.random("f32", [1], 2, 3)
    yield v.expect(gradient(lambda x: -(labels * np.log(soft_max(x))).sum(-1).mean(), logits, dy))


def movement() -> Iterator[Vector]:
    v = Vector("REPEAT_BACK(ne=[3,2,2,2],nr=[2,3,1,2])")
    yield v.expect(gradient(lambda x: np.tile(x, (2, 1, 3, 2)), np.zeros((2, 2, 2, 3)), v.random("f32", [6, 6, 2, 4])))

    v = Vector("REPEAT_BACK(ne=[3,2,2,1],nr=[4,1,4,1],v=1)")
    dy = corner(v.random("f32", [12, 2, 8]), [6, 2, 4])
    yield v.expect(gradient(lambda x: np.tile(x, (1, 2, 1, 2)), np.zeros((1, 2, 2, 3)), dy))

    for type_name, view in [("f32", 0), ("f16", 1)]:
        v = Vector(f"GET_ROWS_BACK(type={type_name},n=3,m=5,r=6,v={view})")
        dy, rows = v.random(type_name, [3, 6])[0, 0], v.indices("i32", [4, 1, 4, 0, 1, 4]).ravel()
        used = 3 if view else 6
        yield v.expect(np.eye(5)[rows[:used]].T @ dy[:used])


def optimisers() -> Iterator[Vector]:
    v = Vector(f"OPT_STEP_SGD(ne={NE})")
    w, grad = v.random("f32", NE), v.random("f32", NE)
    rate, decay = v.given("f32", [0.1, 0.3]).ravel()
    yield v.expect(w - rate * (grad + decay * w))

    # Each of the three rows is padded to 256 bytes.
    v = Vector(f"OPT_STEP_ADAMW(ne={NE})")
    grad = v.random("f32", NE).ravel()
    w, first, second = v.given("f32", v.rng.uniform([[-1], [-1], [0]], 1, (3, 64)))[0, 0, :, : grad.size]
    settings = v.given("f32", [0.1, 0.8, 0.9, 0.02, 0.3, 1 / (1 - 0.8**3), 1 / (1 - 0.9**3)])
    rate, beta1, beta2, eps, decay, correction1, correction2 = settings.ravel()
    first, second = grad + beta1 * (first - grad), grad**2 + beta2 * (second - grad**2)
    w = w - rate * (first * correction1 / (np.sqrt(second * correction2) + eps) + decay * w)
    yield v.expect([w, first, second])


def vectors() -> Iterator[Vector]:
    yield from row_gradients()
    yield from cross_entropy()
    yield from movement()
    yield from optimisers()
