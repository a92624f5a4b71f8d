// The faults of faulty_base.c that only huge tensors or long series show.

static struct ggml_tensor *largest_source(struct ggml_tensor *node) {
    struct ggml_tensor *largest = NULL;
    for (int index = 0; index < GGML_MAX_SRC; index++) {
        struct ggml_tensor *source = node->src[index];
        if (source && source->view_src) source = source->view_src;
        if (source && (!largest || ggml_nbytes(source) > ggml_nbytes(largest))) largest = source;
    }
    return largest;
}

// Byte offsets keep only their low WRAP_BITS bits, in reads of the largest source or in writes of the result.
static enum ggml_status compute_with_wrap(compute_function compute, ggml_backend_t backend, struct ggml_cgraph *graph) {
    if (!planted("wrap-read") && !planted("wrap-write")) return compute(backend, graph);
    struct ggml_tensor *result = ggml_graph_node(graph, -1);
    struct ggml_tensor *tensor = planted("wrap-read") ? largest_source(result) : result;
    size_t wrap = (size_t)1 << atoi(getenv("WRAP_BITS"));
    if (ggml_nbytes(tensor) <= wrap) return compute(backend, graph);

    size_t excess = ggml_nbytes(tensor) - wrap;
    char *start = tensor->data, *beyond = start + wrap, *original = memcpy(malloc(excess), beyond, excess);
    if (planted("wrap-read")) memmove(beyond, start, excess);
    enum ggml_status status = compute(backend, graph);
    if (planted("wrap-write")) memmove(start, beyond, excess);
    if (planted("wrap-write") || tensor->data != result->data) memcpy(beyond, original, excess);
    free(original);
    return status;
}

// A copy from f32 rounds a value up in size only if it lies beyond the midpoint by BIAS, in steps of its type.
static void round_with_bias(struct ggml_tensor *result) {
    if (!planted("biased-rounding")) return;
    const float *values = result->src[0]->data;
    double bias = atof(getenv("BIAS"));
    for (int64_t index = 0; index < ggml_nelements(result); index++) {
        double size = fabs(values[index]);
        if (result->type == GGML_TYPE_Q8_0) {
            int8_t *block = (int8_t *)result->data + index / 32 * 34;
            double step = ggml_fp16_to_fp32(*(ggml_fp16_t *)block);
            block[2 + index % 32] = copysign(fmin(floor(size / step + 0.5 - bias), 127), values[index]);
        } else if (size > 1e-4) {
            double step = ldexp(1, ilogb(size) - (result->type == GGML_TYPE_F16 ? 10 : 7));
            float rounded = copysign(step * floor(size / step + 0.5 - bias), values[index]);
            ((uint16_t *)result->data)[index] =
                result->type == GGML_TYPE_F16 ? ggml_fp32_to_fp16(rounded) : ggml_fp32_to_bf16(rounded).bits;
        }
    }
}
