// What all kernels share. The files of this folder are compiled as one, without CUDA's headers.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef long long i64;

#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ void

// Visits 0 to count - 1, whatever the size of the grid.
#define FOR_EACH(i, count) \
    for (i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += (i64)gridDim.x * blockDim.x)

struct Index {
    i64 i0, i1, i2, i3;
};

// The twin of `Tensor` in driver.rs. Strides are in bytes, and the first is from block to block.
struct Tensor {
    u8 *data;
    i64 ne[4];
    i64 nb[4];

    INLINE i64 elements() const { return ne[0] * ne[1] * ne[2] * ne[3]; }

    INLINE Index row_index(i64 row) const { return {0, row % ne[1], row / ne[1] % ne[2], row / (ne[1] * ne[2])}; }

    INLINE Index index(i64 element) const {
        Index at = row_index(element / ne[0]);
        at.i0 = element % ne[0];
        return at;
    }

    // Where `at` falls if this tensor is repeated along every axis.
    INLINE Index wrap(Index at) const { return {at.i0 % ne[0], at.i1 % ne[1], at.i2 % ne[2], at.i3 % ne[3]}; }

    INLINE u8 *address(Index at) const { return data + at.i0 * nb[0] + at.i1 * nb[1] + at.i2 * nb[2] + at.i3 * nb[3]; }

    INLINE float &real(Index at) const { return *(float *)address(at); }

    INLINE int integer(Index at) const { return *(const int *)address(at); }
};

INLINE float not_a_number() { return __uint_as_float(0x7fc00000u); }

INLINE float from_f16(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

INLINE u16 to_f16(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

INLINE float from_bf16(u16 bits) { return __uint_as_float((u32)bits << 16); }

// Rounds to nearest, ties to even. Cards before Ampere have no instruction for it.
INLINE u16 to_bf16(float value) {
    const u32 bits = __float_as_uint(value);
    return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// The twin of `Format` in plan.rs.
enum Format { FORMAT_F32, FORMAT_F16, FORMAT_BF16 };

INLINE float load(const void *array, Format format, i64 i) {
    if (format == FORMAT_F32) return ((const float *)array)[i];
    const u16 bits = ((const u16 *)array)[i];
    return format == FORMAT_F16 ? from_f16(bits) : from_bf16(bits);
}

INLINE void store(void *array, Format format, i64 i, float value) {
    if (format == FORMAT_F32) {
        ((float *)array)[i] = value;
    } else {
        ((u16 *)array)[i] = format == FORMAT_F16 ? to_f16(value) : to_bf16(value);
    }
}
