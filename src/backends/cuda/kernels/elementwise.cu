// SCALE, and the f32 ops that the fusion graphs put around their products.

KERNEL scale(const void *source, void *result, Format format, i64 count, float factor, float bias) {
    FOR_EACH(i, count) {
        store(result, format, i, fmaf(load(source, format, i), factor, bias));
    }
}

// Gives each element of `result` the value of an expression in its index, `at`.
#define FILL(result, value)               \
    FOR_EACH(i, result.elements()) {      \
        const Index at = result.index(i); \
        result.real(at) = value;          \
    }

// An element of `table`, or NaN if its row is out of range.
INLINE float look_up(const Tensor &table, Index at) {
    return at.i1 < 0 || at.i1 >= table.ne[1] ? not_a_number() : table.real(at);
}

KERNEL add(Tensor a, Tensor b, Tensor result) { FILL(result, a.real(at) + b.real(b.wrap(at))) }

KERNEL mul(Tensor a, Tensor b, Tensor result) { FILL(result, a.real(at) * b.real(b.wrap(at))) }

KERNEL repeat(Tensor tile, Tensor result) { FILL(result, tile.real(tile.wrap(at))) }

KERNEL add_id(Tensor a, Tensor biases, Tensor ids, Tensor result) {
    FILL(result, a.real(at) + look_up(biases, {at.i0, ids.integer({at.i1, at.i2, 0, 0}), 0, 0}))
}

KERNEL get_rows(Tensor table, Tensor rows, Tensor result) {
    FILL(result, look_up(table, {at.i0, rows.integer({at.i1, at.i2, at.i3, 0}), at.i2, at.i3}))
}

INLINE float swish(float x, float slope) { return x / (1.0f + expf(-slope * x)); }

INLINE float gelu_tanh(float x) { return 0.5f * x * (1.0f + tanhf(0.7978845608f * x * (1.0f + 0.044715f * x * x))); }

INLINE float gelu_erf(float x) { return 0.5f * x * (1.0f + erff(0.7071067812f * x)); }

KERNEL reglu(Tensor gate, Tensor up, Tensor result) { FILL(result, fmaxf(gate.real(at), 0.0f) * up.real(at)) }

KERNEL geglu(Tensor gate, Tensor up, Tensor result) { FILL(result, gelu_tanh(gate.real(at)) * up.real(at)) }

KERNEL geglu_erf(Tensor gate, Tensor up, Tensor result) { FILL(result, gelu_erf(gate.real(at)) * up.real(at)) }

KERNEL geglu_quick(Tensor gate, Tensor up, Tensor result) { FILL(result, swish(gate.real(at), 1.702f) * up.real(at)) }

KERNEL swiglu(Tensor gate, Tensor up, Tensor result) { FILL(result, swish(gate.real(at), 1.0f) * up.real(at)) }

KERNEL swiglu_oai(Tensor gate, Tensor up, Tensor result, float alpha, float limit) {
    FILL(result, swish(fminf(gate.real(at), limit), alpha) * (fminf(fmaxf(up.real(at), -limit), limit) + 1.0f))
}
