// The kernels around cuBLAS, and MUL_MAT_ID for a single token.

// Decodes `rows` rows of `source` into a dense array: those that `picks` lists, or without it the first ones.
template <class Type> INLINE void unpack(const Tensor &source, const int *picks, i64 rows, void *dense, Format format) {
    const i64 pieces = source.ne[0] / Type::PIECE;
    FOR_EACH(piece, rows * pieces) {
        const i64 row = piece / pieces, first = piece % pieces * Type::PIECE;
        Index at = source.row_index(picks ? picks[row] : row);
        at.i0 = first / Type::LEN;
        float weights[Type::PIECE];
        Type::decode(source.address(at), first % Type::LEN, weights);
#pragma unroll
        for (int i = 0; i < Type::PIECE; i++) store(dense, format, piece * Type::PIECE + i, weights[i]);
    }
}

// Row r of the result is row `positions[r]` of `sorted`, or zero if that is -1, or NaN if it is less.
KERNEL scatter(const float *sorted, const int *positions, i64 width, i64 rows, float *result) {
    FOR_EACH(i, rows * width) {
        const i64 position = positions[i / width];
        result[i] = position == -1 ? 0.0f : position < 0 ? not_a_number() : sorted[position * width + i % width];
    }
}

// products.rs sizes the grid by these.
constexpr int WARP = 32, WARPS = 4, ROWS_PER_WARP = 4;

// A piece of several activations is aligned to 16 bytes.
template <int count> INLINE void load_activations(const float *source, float *values) {
    if constexpr (count == 1) {
        values[0] = *source;
    } else {
#pragma unroll
        for (int i = 0; i < count; i += 4) {
            const float4 four = *(const float4 *)(source + i);
            values[i] = four.x, values[i + 1] = four.y, values[i + 2] = four.z, values[i + 3] = four.w;
        }
    }
}

// blockIdx.y is the slot. A warp walks along several rows at once, with neighbouring lanes on neighbouring pieces,
// so that loads coalesce and each activation is fetched once for all those rows.
template <class Type>
INLINE void single_token(const Tensor &experts, const Tensor &activations, const Tensor &ids, float *result) {
    const int rows = experts.ne[1], blocks = experts.ne[0] / Type::LEN, slot = blockIdx.y;
    const int lane = threadIdx.x % WARP, first_row = (blockIdx.x * WARPS + threadIdx.x / WARP) * ROWS_PER_WARP;
    if (first_row >= rows) return;
    float *outputs = result + (i64)slot * rows + first_row;
    const bool stores = lane < ROWS_PER_WARP && first_row + lane < rows;

    const int expert = ids.integer({slot, 0, 0, 0});
    if (expert < 0 || expert >= experts.ne[2]) {
        if (stores) outputs[lane] = expert == -1 ? 0.0f : not_a_number();
        return;
    }

    // Rows past the end repeat the last one, and are not stored.
    const u8 *starts[ROWS_PER_WARP];
#pragma unroll
    for (int r = 0; r < ROWS_PER_WARP; r++) starts[r] = experts.address({0, min(first_row + r, rows - 1), expert, 0});
    const float *column = &activations.real({0, slot % (int)activations.ne[1], 0, 0});

    constexpr int LANES_PER_BLOCK = Type::LEN / Type::PIECE, UNROLL = Type::PIECE == 1 ? 8 : 2;
    const u32 first = lane % LANES_PER_BLOCK * Type::PIECE;
    float sums[ROWS_PER_WARP] = {};
#pragma unroll UNROLL
    for (int block = lane / LANES_PER_BLOCK; block < blocks; block += WARP / LANES_PER_BLOCK) {
        float values[Type::PIECE];
        load_activations<Type::PIECE>(column + block * Type::LEN + first, values);
#pragma unroll
        for (int r = 0; r < ROWS_PER_WARP; r++) {
            float weights[Type::PIECE];
            Type::decode(starts[r] + block * Type::BYTES, first, weights);
#pragma unroll
            for (int i = 0; i < Type::PIECE; i++) sums[r] = fmaf(weights[i], values[i], sums[r]);
        }
    }

#pragma unroll
    for (int r = 0; r < ROWS_PER_WARP; r++) {
#pragma unroll
        for (int distance = WARP / 2; distance > 0; distance /= 2) {
            sums[r] += __shfl_xor_sync(0xffffffffu, sums[r], distance);
        }
        if (stores && lane == r) outputs[r] = sums[r];
    }
}

#define WEIGHT_KERNELS(name)                                                                             \
    KERNEL unpack_##name(Tensor source, const int *picks, i64 rows, void *dense, Format format) {        \
        unpack<type_##name>(source, picks, rows, dense, format);                                         \
    }                                                                                                    \
    KERNEL __launch_bounds__(WARPS * WARP, 4)                                                            \
        single_token_##name(Tensor experts, Tensor activations, Tensor ids, float *result) {             \
        single_token<type_##name>(experts, activations, ids, result);                                    \
    }

WEIGHT_KERNELS(f32)
WEIGHT_KERNELS(f16)
WEIGHT_KERNELS(bf16)
WEIGHT_KERNELS(q4_0)
WEIGHT_KERNELS(q5_0)
WEIGHT_KERNELS(q8_0)
WEIGHT_KERNELS(q4_K)
WEIGHT_KERNELS(q6_K)
