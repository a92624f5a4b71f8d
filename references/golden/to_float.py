"""TO_FLOAT: the stored values themselves, as the `gguf` package and NumPy decode them."""

from collections.abc import Iterator

import numpy as np
from vector import E4M3, Vector, rounded


def vectors() -> Iterator[Vector]:
    for type_name, width in [("f16", 5), ("bf16", 5), ("q5_1", 32)]:
        v = Vector(f"TO_FLOAT(type={type_name},ne=[{width},3,1,1])")
        yield v.expect(v.random(type_name, [width, 3]))

    v = Vector("TO_FLOAT(type=f8_e4m3,ne=[254,1,1,1])")
    yield v.expect(v.given("f8_e4m3", E4M3[np.isfinite(E4M3)]))

    # Every tie between two codes, and values beyond the last.
    v = Vector("CPY(type_dst=f8_e4m3,ne_src=[128,1,1,1])")
    source = v.given("f32", [*(E4M3[:126] + E4M3[1:127]) / 2, 470, -1e4])
    v.random("f8_e4m3", [128])
    yield v.expect(rounded("f8_e4m3", source))
