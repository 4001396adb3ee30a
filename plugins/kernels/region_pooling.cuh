// What ROI align, ROI pool and crop-and-resize share: everything but the value of one bin.
//
// In [N,C,H,W] a region is a few cells of each of many rows, which wastes most of every load. So
// the maps are first copied with 128 channels of a cell side by side, and a warp then reads a whole
// cell at once. With few channels, or few regions for the maps' size, the planes are read as they
// are.
//
// A Pooler has `level(roi, pyramid)`, and `region(roi, index, level, bins)`, whose result is called
// with a bin's row and column and a function that reads four channels of a cell, and gives their
// values.
#pragma once

#include <algorithm>

#include "kernels/box_coding.cuh"

namespace detectd {

constexpr int kMostLevels = 8;

struct Level {
    const void* planes;
    int width, height;
    // Where the level begins among the copied cells: a multiple of 32.
    int first_cell;
};

struct Pyramid {
    Level levels[kMostLevels];
    int count, channels, cells;
};

struct Bins {
    int width, height;

    explicit Bins(const Attributes& attributes)
        : width(attributes.integer("width")), height(attributes.integer("height")) {}
    __host__ __device__ int count() const { return width * height; }

    static std::vector<Attribute> attributes() {
        return {integer("height", "Of a region's result.").within(1, 4096),
                integer("width", "").within(1, 4096)};
    }
};

// `rois` [N,R,4] and `count` [N,1] are pooled from `levels` into `pooled` [N,R,C,height,width].
struct Pooling {
    Tensor rois, count;
    std::vector<Tensor> levels;
    Tensor pooled;

    // For an operator whose inputs are just those.
    static Pooling of(const Call& call) {
        const auto& in = call.inputs;
        return {in[0], in[1], {in.begin() + 2, in.end()}, call.outputs[0]};
    }
};

Shape pooled_shape(const Attributes& attributes, const Shape& rois, const Shapes& levels);

size_t pooling_workspace(const Pooling& pooling);

// For an operator whose inputs are the regions, their count and the levels.
Shapes pooling_shapes(const Attributes& attributes, const Shapes& inputs);
inline size_t pooling_workspace(const Call& call) { return pooling_workspace(Pooling::of(call)); }

__device__ inline float4 add_scaled(float4 a, float4 b, float weight) {
    return {a.x + b.x * weight, a.y + b.y * weight, a.z + b.z * weight, a.w + b.w * weight};
}

namespace detail {

// Lane l of a warp holds channels l, l + 32, l + 64 and l + 96 of a chunk.
constexpr int kChunk = 128;
// The bins of one block: all of 7 x 7, a quarter of 14 x 14. Being odd spreads them over the banks.
constexpr int kTile = 49;
constexpr int kTileWarps = 7;
constexpr int kPlaneThreads = 256;

Pyramid pyramid_of(const Pooling& pooling);

// Copies the levels into `workspace` as [N,chunks,cells,32] packs of four, if that pays.
bool interleave(const Pooling& pooling, void* workspace, cudaStream_t stream);

template <class Pooler>
struct Work {
    Pooler pooler;
    Pyramid pyramid;
    Bins bins;
    const float4* rois;
    const int* counts;
    int slots;

    __device__ bool live(int image, int slot, float4 roi) const {
        return slot < counts[image] && isfinite(roi.z - roi.x) && isfinite(roi.w - roi.y);
    }
};

template <class T, class Pooler>
__global__ void __launch_bounds__(32 * kTileWarps, 4)
    pool_cells(const __grid_constant__ Work<Pooler> work, const Pack<T, 4>* __restrict__ cells,
               T* __restrict__ pooled) {
    __shared__ T staged[kChunk * kTile];
    const int bins = work.bins.count(), tiles = (bins + kTile - 1) / kTile, lane = threadIdx.x % 32;
    const int slot = blockIdx.x / tiles, first_bin = blockIdx.x % tiles * kTile, image = blockIdx.z;
    const int tile = min(kTile, bins - first_bin);
    const float4 roi = work.rois[image * work.slots + slot];
    const bool live = work.live(image, slot, roi);
    if (live) {
        const int index = work.pooler.level(roi, work.pyramid);
        const Level& level = work.pyramid.levels[index];
        const auto region = work.pooler.region(roi, index, level, work.bins);
        const size_t chunk = image * gridDim.y + blockIdx.y;
        cells += (chunk * work.pyramid.cells + level.first_cell) * 32 + lane;
        const auto read = [&](int cell) { return widen(cells[size_t(unsigned(cell)) * 32]); };
        for (int bin = threadIdx.x / 32; bin < tile; bin += kTileWarps) {
            const unsigned place = first_bin + bin;
            const float4 values = region(place / work.bins.width, place % work.bins.width, read);
            staged[lane * kTile + bin] = values.x;
            staged[(lane + 32) * kTile + bin] = values.y;
            staged[(lane + 64) * kTile + bin] = values.z;
            staged[(lane + 96) * kTile + bin] = values.w;
        }
    }
    __syncthreads();
    const int channels = work.pyramid.channels, first_channel = blockIdx.y * kChunk;
    pooled += ((image * work.slots + slot) * channels + first_channel) * bins + first_bin;
    const unsigned items = min(kChunk, channels - first_channel) * kTile;
    for (unsigned item = threadIdx.x; item < items; item += 32 * kTileWarps) {
        const int channel = item / kTile, bin = item % kTile;
        if (bin < tile) pooled[channel * bins + bin] = live ? staged[item] : T(0.0f);
    }
}

// A thread for each bin of four channels.
template <class T, class Pooler>
__global__ void __launch_bounds__(kPlaneThreads)
    pool_planes(const __grid_constant__ Work<Pooler> work, T* __restrict__ pooled) {
    const int bins = work.bins.count(), channels = work.pyramid.channels, image = blockIdx.y;
    const unsigned index = blockIdx.x * kPlaneThreads + threadIdx.x, groups = (channels + 3) / 4;
    const int bin = index % bins, channel = index / bins % groups * 4, slot = index / bins / groups;
    if (slot >= work.slots) return;
    const int others = min(3, channels - 1 - channel);
    const float4 roi = work.rois[image * work.slots + slot];
    float4 values = {};
    if (work.live(image, slot, roi)) {
        const int chosen = work.pooler.level(roi, work.pyramid);
        const Level& level = work.pyramid.levels[chosen];
        const int area = level.width * level.height;
        const T* planes = static_cast<const T*>(level.planes) + (image * channels + channel) * area;
        const auto read = [&](int cell) {
            return make_float4(planes[cell], planes[cell + min(1, others) * area],
                               planes[cell + min(2, others) * area], planes[cell + others * area]);
        };
        const auto region = work.pooler.region(roi, chosen, level, work.bins);
        values = region(bin / work.bins.width, bin % work.bins.width, read);
    }
    pooled += ((image * work.slots + slot) * channels + channel) * bins + bin;
    pooled[0] = values.x;
    if (others >= 1) pooled[bins] = values.y;
    if (others >= 2) pooled[2 * bins] = values.z;
    if (others >= 3) pooled[3 * bins] = values.w;
}

}  // namespace detail

template <class Pooler>
void launch_pooling(Pooler pooler, const Pooling& pooling, const Call& call) {
    using namespace detail;
    const int batch = pooling.rois.dim(0), slots = pooling.rois.dim(1);
    const Work<Pooler> work{pooler,
                            pyramid_of(pooling),
                            Bins(call.attributes),
                            pooling.rois.as<float4>(),
                            pooling.count.as<int>(),
                            slots};
    const int bins = work.bins.count(), channels = work.pyramid.channels;
    with_type(pooling.pooled.type, [&](auto item) {
        using T = decltype(item);
        T* pooled = pooling.pooled.as<T>();
        if (interleave(pooling, call.workspace, call.stream)) {
            const dim3 blocks(slots * ceil_div(bins, kTile), ceil_div(channels, kChunk), batch);
            launch(pool_cells<T, Pooler>, {blocks, 32 * kTileWarps}, call.stream, work,
                   static_cast<const Pack<T, 4>*>(call.workspace), pooled);
        } else {
            const dim3 blocks(ceil_div(slots * ceil_div(channels, 4) * bins, kPlaneThreads), batch);
            launch(pool_planes<T, Pooler>, {blocks, kPlaneThreads}, call.stream, work, pooled);
        }
    });
}

}  // namespace detectd
