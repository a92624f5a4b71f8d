"""Convolutions, pooling and resampling. Tuples of steps are in NumPy's order, so the last belongs to ggml's axis 0."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, signal
from vector import Array, Vector, corner, permute, rounded

Steps = Sequence[int]


def every(steps: Steps) -> tuple[slice, ...]:
    return tuple(slice(None, None, step) for step in steps)


def spread(array: Array, steps: Steps) -> Array:
    """Puts `step - 1` zeros between neighbours."""
    result = np.zeros([(size - 1) * step + 1 for size, step in zip(array.shape, steps, strict=True)])
    result[every(steps)] = array
    return result


def correlate(image: Array, kernel: Array, stride: Steps, padding: Steps, dilation: Steps) -> Array:
    padded = np.pad(image, [(size, size) for size in padding])
    return np.asarray(signal.correlate(padded, spread(kernel, dilation), "valid", "direct"))[every(stride)]


def conv(images: Array, kernels: Array, stride: Steps, padding: Steps, dilation: Steps) -> Array:
    """`images` is [batch, input, ...] and `kernels` is [output, input, ...]."""
    steps = (1, *stride), (0, *padding), (1, *dilation)
    return np.array([[correlate(image, kernel, *steps)[0] for kernel in kernels] for image in images])


def conv_transpose(images: Array, kernels: Array, stride: Steps) -> Array:
    """`kernels` is [input, output, ...]."""

    def channel(image: Array, filters: Array) -> Array:
        pairs = zip(image, filters, strict=True)
        return np.asarray(sum(signal.convolve(spread(plane, stride), taps, method="direct") for plane, taps in pairs))

    return np.array([[channel(image, filters) for filters in kernels.swapaxes(0, 1)] for image in images])


def windows(images: Array, taps: Steps, stride: Steps, padding: Steps, dilation: Steps, fill: float = 0.0) -> Array:
    """From [batch, channel, *pixels] to [batch, channel, *places, *taps]."""
    padded = np.pad(images, [(size, size) for size in (0, 0, *padding)], constant_values=fill)
    spans = [(size - 1) * step + 1 for size, step in zip(taps, dilation, strict=True)]
    return sliding_window_view(padded, (1, 1, *spans))[every((1, 1, *stride, 1, 1, *dilation))].squeeze(
        (2 + len(taps), 3 + len(taps))
    )


def im2col(images: Array, taps: Steps, stride: Steps, padding: Steps, dilation: Steps) -> Array:
    columns = np.moveaxis(windows(images, taps, stride, padding, dilation), 1, 1 + len(taps))
    return columns.reshape(*columns.shape[: 1 + len(taps)], -1)


def pull_back(linear: Callable[[Array], Array], shape: Steps, gradient: Array) -> Array:
    """The transpose of a linear map, from its matrix."""
    basis = np.eye(int(np.prod(shape))).reshape(-1, *shape)
    return np.array([linear(unit).ravel() @ gradient.ravel() for unit in basis]).reshape(shape)


def convolutions() -> Iterator[Vector]:
    steps = "stride0=2,stride1=1,padding0=1,padding1=2,dilation0=1,dilation1=3"
    v = Vector(f"CONV_2D(ne_input=[6,4,2,2],ne_kernel=[3,2,2,3],{steps})")
    kernel, image = v.random("f32", [3, 2, 2, 3]), v.random("f32", [6, 4, 2, 2])
    yield v.expect(conv(image, kernel, (1, 2), (2, 1), (3, 1)))

    v = Vector("CONV_2D(ne_input=[5,4,3,1],ne_kernel=[3,2,3,2],type_kernel=f16,cwhn=1)")
    kernel, image = v.random("f16", [2, 3, 3, 2]), v.random("f32", [3, 5, 4, 1])
    yield v.expect(conv(permute(image, [2, 0, 1, 3]), permute(kernel, [3, 2, 0, 1]), (1, 1), (0, 0), (1, 1)))

    v = Vector("CONV_2D_DW(ne_input=[7,4,3,2],ne_kernel=[3,2,1,3],stride=2,padding=1,dilation=2)")
    kernel, image = v.random("f32", [3, 2, 1, 3]), v.random("f32", [7, 4, 3, 2])
    yield v.expect(conv(image, kernel * np.eye(3)[:, :, None, None], (2, 2), (1, 1), (2, 2)))

    v = Vector("CONV_3D(N=2,IC=2,ID=3,IH=4,IW=5,OC=3,KD=2,KH=3,KW=2,s0=2,s1=3,p1=1,p2=1,d0=2,d2=3)")
    kernel, image = v.random("f32", [2, 3, 2, 6]), v.random("f32", [5, 4, 3, 4])
    volumes = conv(image.reshape(2, 2, 3, 4, 5), kernel.reshape(3, 2, 2, 3, 2), (1, 3, 2), (1, 1, 0), (3, 1, 2))
    yield v.expect(np.concatenate(volumes))

    v = Vector("CONV_TRANSPOSE_1D(ne_input=[5,2,1,1],ne_kernel=[4,3,2,1],s0=3)")
    kernel, image = v.random("f32", [4, 3, 2]), v.random("f32", [5, 2])
    yield v.expect(conv_transpose(image[0], kernel[0], (3,)))

    v = Vector("CONV_TRANSPOSE_2D(kernel_type=f16,ne_input=[3,2,3,2],ne_kernel=[3,2,2,3],stride=2)")
    kernel, image = v.random("f16", [3, 2, 2, 3]), v.random("f32", [3, 2, 3, 2])
    yield v.expect(conv_transpose(image, kernel, (2, 2)))


def columns() -> Iterator[Vector]:
    planar = "ne_input=[5,3,2,2],ne_kernel=[3,2,2,1],s0=2,s1=1,p0=1,p1=0,d0=1,d1=2"
    linear = "ne_input=[7,2,3,1],ne_kernel=[3,2,1,1],s0=2,p0=1,d0=2,is_2D=0"

    def unfold_2d(images: Array) -> Array:
        return im2col(images, (2, 3), (1, 2), (0, 1), (2, 1))

    def unfold_1d(images: Array) -> Array:
        return im2col(images[0], (3,), (2,), (1,), (2,))

    for text, unfold, ne, ne_kernel, ne_columns in [
        (planar, unfold_2d, [5, 3, 2, 2], [3, 2, 2], [12, 3, 1, 2]),
        (linear, unfold_1d, [7, 2, 3, 1], [3, 2], [6, 3, 3]),
    ]:
        v = Vector(f"IM2COL(dst_type=f16,{text})")
        v.random("f16", ne_kernel)
        yield v.expect(rounded("f16", unfold(v.random("f32", ne))))

        v = Vector(f"IM2COL_BACK({text})")
        gradient = v.random("f32", ne_columns)
        v.random("f32", ne_kernel)
        yield v.expect(pull_back(unfold, ne[::-1], gradient))

    v = Vector("IM2COL_3D(ne_input=[6,5,4,6],ne_kernel=[2,1,2,2],IC=2,s0=3,s1=2,s2=2,p0=1,p1=0,p2=1,d0=2,v=1)")
    v.random("f16", [2, 1, 2, 2])
    image = corner(v.random("f32", [6, 5, 4, 6]), [4, 3, 2, 4]).reshape(2, 2, 2, 3, 4)
    yield v.expect(np.concatenate(im2col(image, (2, 1, 2), (2, 2, 3), (1, 0, 1), (1, 1, 2))))

    v = Vector("COL2IM_1D(type=f32,K=5,OC=3,T_in=4,s0=2,p0=1)")
    frames, overlapped = v.random("f32", [15, 4]).reshape(4, 3, 5), np.zeros((3, 11))
    for time, frame in enumerate(frames):
        overlapped[:, 2 * time : 2 * time + 5] += frame
    yield v.expect(overlapped[:, 1:-1])


def pooling() -> Iterator[Vector]:
    for name in ["avg", "max"]:
        v = Vector(f"POOL_1D(pool_type={name},ne_input=[7,3,2,1],k0=3,s0=2,p0=2)")
        taps = windows(v.random("f32", [7, 3, 2])[0], (3,), (2,), (2,), (1,), np.nan)
        yield v.expect(np.nanmean(taps, axis=-1) if name == "avg" else np.nanmax(taps, axis=-1))

    def pooled(images: Array, fill: float) -> Array:
        return windows(images, (2, 3), (1, 2), (0, 1), (1, 1), fill).reshape(2, 2, 3, 3, 6)

    text = "ne_input=[5,4,2,2],k0=3,k1=2,s0=2,s1=1,p0=1,p1=0"
    v = Vector(f"POOL_2D(pool_type=avg,{text})")
    yield v.expect(pooled(v.random("f32", [5, 4, 2, 2]), 0.0).mean(axis=-1))

    v = Vector(f"POOL_2D(pool_type=max,{text})")
    yield v.expect(pooled(v.random("f32", [5, 4, 2, 2]), -np.inf).max(axis=-1))

    v = Vector(f"POOL_2D_BACK(pool_type=avg,{text})")
    gradient, image = v.random("f32", [3, 3, 2, 2]), v.random("f32", [5, 4, 2, 2])
    yield v.expect(pull_back(lambda unit: pooled(unit, 0.0).mean(axis=-1), image.shape, gradient))

    # Few distinct values, so that windows have ties.
    v = Vector(f"POOL_2D_BACK(pool_type=max,{text})")
    gradient, image = v.random("f32", [3, 3, 2, 2]), v.given("f32", v.rng.integers(-4, 0, (2, 2, 4, 5)))
    winners = pooled(image, -np.inf).argmax(axis=-1, keepdims=True)
    yield v.expect(pull_back(lambda unit: np.take_along_axis(pooled(unit, 0.0), winners, -1), image.shape, gradient))


def resample(line: Array, size: int, mode: str) -> Array:
    step, aligned = len(line) / size, "align_corners" in mode
    if mode.startswith("nearest"):
        new = np.arange(size)
        return line[new * (len(line) - 1) // (size - 1) if aligned else new * len(line) // size]
    x = np.linspace(0, len(line) - 1, size) if aligned else np.linspace(step, 2 * len(line) - step, size) / 2 - 0.5
    if "antialias" in mode:
        radius = max(x[1] - x[0], 1.0)
        weights = np.interp(np.arange(len(line)) - x[:, None], [-radius, 0, radius], [0, 1, 0])
        return np.asarray(weights @ line / weights.sum(axis=1))
    if mode.startswith("bilinear"):
        return np.asarray(ndimage.map_coordinates(line, [x], order=1, mode="nearest"))
    # Keys' kernel with a = -3/4, in factors.
    d = np.abs(np.arange(-2, len(line) + 2) - x[:, None])
    weights = np.select([d < 1, d < 2], [(d - 1) * (1.25 * d * d - d - 1), -0.75 * (d - 1) * (d - 2) ** 2])
    return np.asarray(weights @ np.pad(line, 2, mode="edge"))


def interpolate(image: Array, shape: Steps, mode: str) -> Array:
    for axis, size in enumerate(shape):
        image = np.apply_along_axis(resample, axis, image, size, mode if axis >= 2 else "nearest")
    return image


def resampling() -> Iterator[Vector]:
    plain = [base + flag for base, flag in product(["nearest", "bilinear", "bicubic"], ["", "|align_corners"])]
    for mode in [*plain, "bilinear|antialias", "bilinear|align_corners|antialias"]:
        v = Vector(f"UPSCALE(ne=[9,3,2,3],ne_tgt=[4,5,3,2],mode={mode})")
        yield v.expect(interpolate(v.random("f32", [9, 3, 2, 3]), (2, 3, 5, 4), mode))

    v = Vector("UPSCALE(ne=[3,2,2,1],scale_factor=3,mode=nearest,transpose=1)")
    yield v.expect(np.kron(v.random("f32", [3, 2, 2]).swapaxes(-1, -2), np.ones((3, 3))))


def window_attention() -> Iterator[Vector]:
    v = Vector("WIN_PART(ne=[2,7,4,1],w=3)")
    padded = np.pad(v.random("f32", [2, 7, 4])[0], [(0, 2), (0, 2), (0, 0)])
    yield v.expect(padded.reshape(2, 3, 3, 3, 2).swapaxes(1, 2).reshape(6, 3, 3, 2))

    v = Vector("WIN_UNPART(ne=[2,7,4,1],w=3)")
    yield v.expect(v.random("f32", [2, 3, 3, 6]).reshape(2, 3, 3, 3, 2).swapaxes(1, 2).reshape(6, 9, 2)[:4, :7])

    v = Vector("GET_REL_POS(channels=2,size=4)")
    yield v.expect(sliding_window_view(v.random("f16", [2, 7])[0, 0], (4, 2))[:, 0, ::-1])

    v = Vector("ADD_REL_POS(size=3,queries=[2,3],heads=2)")
    scores, across, down = v.random("f32", [9, 6, 2]), v.random("f32", [3, 2, 3, 2]), v.random("f32", [3, 2, 3, 2])
    yield v.expect(scores + (down[..., :, None] + across[..., None, :]).reshape(scores.shape))


def vectors() -> Iterator[Vector]:
    for family in [convolutions, columns, pooling, resampling, window_attention]:
        yield from family()
