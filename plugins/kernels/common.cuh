// What every kernel's file uses: launching, the two feature types, wide accesses and workspace.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <type_traits>

#include "table/operator.h"

namespace detectd {

constexpr unsigned kWholeWarp = 0xffffffff;

__host__ __device__ constexpr int ceil_div(int64_t value, int64_t divisor) {
    return int((value + divisor - 1) / divisor);
}

struct Grid {
    dim3 blocks;
    dim3 threads;
    size_t shared_bytes = 0;
};

// Errors are collected once for the whole operator. An empty grid is no work, not an error.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), Grid grid, cudaStream_t stream, Arguments... arguments) {
    if (grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0) return;
    kernel<<<grid.blocks, grid.threads, grid.shared_bytes, stream>>>(arguments...);
}

// Calls `work` with a float or a __half, whose type is all that it should use.
template <class Work>
void with_type(DataType type, Work work) {
    type == DataType::Float16 ? work(__half()) : work(float());
}

// V elements that move in one access.
template <class T, int V>
struct alignas(sizeof(T) * V) Pack {
    static constexpr int kSize = V;
    using Item = T;
    T items[V];
};

// Calls `work` with a Pack: of 16 bytes if such packs tile a run of `length`, else of one element.
template <class Work>
void with_pack(DataType type, int64_t length, Work work) {
    with_type(type, [&](auto item) {
        using T = decltype(item);
        constexpr int kWide = 16 / sizeof(T);
        length % kWide == 0 ? work(Pack<T, kWide>()) : work(Pack<T, 1>());
    });
}

// Hands out aligned parts of a workspace. Over a null pointer it only measures.
class Arena {
public:
    explicit Arena(void* workspace = nullptr) : start_(uintptr_t(workspace)) {}

    template <class T>
    T* take(size_t count) {
        T* part = reinterpret_cast<T*>(start_ + used_);
        used_ += (count * sizeof(T) + 255) / 256 * 256;
        return part;
    }
    size_t used() const { return used_; }

private:
    uintptr_t start_;
    size_t used_ = 0;
};

__device__ inline float sigmoid(float value) { return __fdividef(1.0f, 1.0f + __expf(-value)); }

// Boxes are float4s of x1, y1, x2, y2.
__device__ inline float4 to_corners(float x, float y, float width, float height) {
    return make_float4(x - width / 2, y - height / 2, x + width / 2, y + height / 2);
}

__device__ inline bool is_finite(float4 box) {
    return isfinite(box.x) && isfinite(box.y) && isfinite(box.z) && isfinite(box.w);
}

// Combines a value over each aligned group of `lanes` lanes. The whole warp must call it.
template <class T, class Combine>
__device__ T warp_reduce(T value, Combine combine, int lanes = 32) {
    for (int step = lanes / 2; step > 0; step /= 2) {
        value = combine(value, __shfl_xor_sync(kWholeWarp, value, step));
    }
    return value;
}

struct Sum {
    template <class T>
    __device__ T operator()(T a, T b) const {
        return a + b;
    }
};

struct Max {
    template <class T>
    __device__ T operator()(T a, T b) const {
        return a > b ? a : b;
    }
};

}  // namespace detectd
