// Decoders for the layouts of src/formats/layouts.rs.
//
// A block holds LEN weights in BYTES bytes. `decode` gives the PIECE weights that start at weight `first` of a block,
// which is a multiple of PIECE. Only q4_K has anything to round, when it subtracts the minimum.

template <Format format, int bytes> struct Scalar {
    static constexpr int LEN = 1, BYTES = bytes, PIECE = 1;

    static INLINE void decode(const u8 *block, u32, float *weights) { weights[0] = load(block, format, 0); }
};

typedef Scalar<FORMAT_F32, 4> type_f32;
typedef Scalar<FORMAT_F16, 2> type_f16;
typedef Scalar<FORMAT_BF16, 2> type_bf16;

INLINE float half_at(const u8 *bytes) { return from_f16(*(const u16 *)bytes); }

// Most blocks are aligned to two bytes only.
INLINE u32 word_at(const u8 *bytes) { return __byte_perm(((const u16 *)bytes)[0], ((const u16 *)bytes)[1], 0x5410); }

// Byte `i` of `codes`, less `zero`. As the low byte of the float 2^23, it needs no slow conversion instruction.
INLINE float code(u32 codes, u32 i, float zero) {
    return __uint_as_float(__byte_perm(codes, 0x4b000000u, 0x7650 + i)) - (8388608.0f + zero);
}

INLINE void scale_four(u32 codes, float zero, float step, float *weights) {
#pragma unroll
    for (int i = 0; i < 4; i++) weights[i] = step * code(codes, i, zero);
}

INLINE u32 nibbles(u32 word, u32 which) { return word >> 4 * which & 0x0f0f0f0fu; }

struct type_q4_0 {
    static constexpr int LEN = 32, BYTES = 18, PIECE = 8;

    static INLINE void decode(const u8 *block, u32 first, float *weights) {
        const float step = half_at(block);
#pragma unroll
        for (int i = 0; i < PIECE; i += 4) {
            scale_four(nibbles(word_at(block + 2 + first % 16 + i), first / 16), 8, step, weights + i);
        }
    }
};

struct type_q5_0 {
    static constexpr int LEN = 32, BYTES = 22, PIECE = 8;

    static INLINE void decode(const u8 *block, u32 first, float *weights) {
        const float step = half_at(block);
        const u32 top_bits = block[2 + first / 8];
#pragma unroll
        for (int i = 0; i < PIECE; i += 4) {
            // The product moves bit n to bit 8n.
            const u32 high = (top_bits >> i & 15) * 0x00204081u & 0x01010101u;
            scale_four(nibbles(word_at(block + 6 + first % 16 + i), first / 16) | high << 4, 16, step, weights + i);
        }
    }
};

struct type_q8_0 {
    static constexpr int LEN = 32, BYTES = 34, PIECE = 8;

    static INLINE void decode(const u8 *block, u32 first, float *weights) {
        const float step = half_at(block);
#pragma unroll
        for (int i = 0; i < PIECE; i += 4) {
            scale_four(word_at(block + 2 + first + i) ^ 0x80808080u, 128, step, weights + i);
        }
    }
};

// Its blocks are aligned to 16 bytes, so two loads fetch a piece.
struct type_q4_K {
    static constexpr int LEN = 256, BYTES = 144, PIECE = 16;

    // One of eight 6-bit factors. The first four are in `word`, and its spare bits are the top of the others.
    static INLINE float factor(u32 word, u32 low_bits, u32 group) {
        return code(group < 4 ? word & 0x3f3f3f3fu : low_bits | (word >> 2 & 0x30303030u), group % 4, 0);
    }

    static INLINE void decode(const u8 *block, u32 first, float *weights) {
        const u32 group = first / 32;
        const uint4 head = *(const uint4 *)block;
        const uint4 body = *(const uint4 *)(block + 16 + group / 2 * 32 + first % 32);
        const float step = from_f16(head.x & 0xffff) * factor(head.y, nibbles(head.w, 0), group);
        const float minimum = from_f16(head.x >> 16) * factor(head.z, nibbles(head.w, 1), group);
        const u32 words[4] = {body.x, body.y, body.z, body.w};
#pragma unroll
        for (int i = 0; i < PIECE; i++) {
            weights[i] = fmaf(step, code(nibbles(words[i / 4], group % 2), i % 4, 0), -minimum);
        }
    }
};

struct type_q6_K {
    static constexpr int LEN = 256, BYTES = 210, PIECE = 8;

    static INLINE void decode(const u8 *block, u32 first, float *weights) {
        const float step = half_at(block + 208) * code(block[192 + first / 16] ^ 0x80, 0, 128);
        const u32 side = first / 128;
#pragma unroll
        for (int i = 0; i < PIECE; i += 4) {
            const u32 low = nibbles(word_at(block + side * 64 + first % 64 + i), first / 64 % 2);
            const u32 high = word_at(block + 128 + side * 32 + first % 32 + i) >> 2 * (first / 32 % 4) & 0x03030303u;
            scale_four(low | high << 4, 32, step, weights + i);
        }
    }
};
