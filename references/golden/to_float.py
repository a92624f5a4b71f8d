"""TO_FLOAT: the stored values themselves, as the `gguf` package and NumPy decode them."""

from collections.abc import Iterator

from vector import Vector


def vectors() -> Iterator[Vector]:
    for type_name, width in [("f16", 5), ("bf16", 5), ("q5_1", 32)]:
        v = Vector(f"TO_FLOAT(type={type_name},ne=[{width},3,1,1])")
        yield v.expect(v.random(type_name, [width, 3]))
