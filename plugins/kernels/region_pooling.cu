#include "kernels/region_pooling.cuh"

namespace detectd {
namespace {

using detail::kChunk;

constexpr int kWarps = 8;

// A block turns 32 cells of a chunk's channels.
template <class T>
__global__ void __launch_bounds__(32 * kWarps)
    interleave_cells(const __grid_constant__ Pyramid pyramid, Pack<T, 4>* __restrict__ cells) {
    __shared__ T tile[kChunk][32 + 4 / sizeof(T)];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, first = blockIdx.x * 32;
    int index = pyramid.count - 1;
    while (pyramid.levels[index].first_cell > first) --index;
    const Level& level = pyramid.levels[index];
    const int area = level.width * level.height, cell = first - level.first_cell + lane;
    const int first_channel = blockIdx.y * kChunk;
    const T* planes = static_cast<const T*>(level.planes) +
                      (blockIdx.z * pyramid.channels + first_channel) * area;

    T loaded[kChunk / kWarps];
#pragma unroll
    for (int item = 0; item < kChunk / kWarps; ++item) {
        const int channel = item * kWarps + warp;
        const bool exists = cell < area && first_channel + channel < pyramid.channels;
        loaded[item] = exists ? planes[channel * area + cell] : T(0.0f);
    }
#pragma unroll
    for (int item = 0; item < kChunk / kWarps; ++item)
        tile[item * kWarps + warp][lane] = loaded[item];
    __syncthreads();

    const size_t chunk = blockIdx.z * gridDim.y + blockIdx.y;
    cells += (chunk * pyramid.cells + first) * 32 + lane;
#pragma unroll
    for (int item = 0; item < 32 / kWarps; ++item) {
        const int at = item * kWarps + warp;
        cells[at * 32] = {
            {tile[lane][at], tile[lane + 32][at], tile[lane + 64][at], tile[lane + 96][at]}};
    }
}

// The most cells that are worth copying for this many bins.
int64_t worthwhile_cells(const Pooling& pooling) {
    const Tensor& pooled = pooling.pooled;
    return pooled.dim(2) < 32 ? 0 : 2ll * pooled.dim(1) * pooled.dim(3) * pooled.dim(4);
}

}  // namespace

Shape pooled_shape(const Attributes& attributes, const Shape& rois, const Shapes& levels) {
    require(levels.size() <= kMostLevels, "there are more than ", kMostLevels, " levels");
    for (const Shape& level : levels) {
        require(level[2].at_least(1) && level[3].at_least(1), "the map ", level, " has no cell");
        // Cells are counted in FP32, and those of all levels in one int.
        require(level[2].at_most(1 << 22) && level[3].at_most(1 << 22) &&
                    (level[2] * level[3]).at_most(1 << 27),
                "the map ", level, " is too large");
    }
    const Bins bins(attributes);
    return {rois[0], rois[1], levels[0][1], bins.height, bins.width};
}

Shapes pooling_shapes(const Attributes& attributes, const Shapes& inputs) {
    return {pooled_shape(attributes, inputs[0], {inputs.begin() + 2, inputs.end()})};
}

size_t pooling_workspace(const Pooling& pooling) {
    const Tensor& pooled = pooling.pooled;
    // Larger maps are not copied, but must not ask for less than the smaller ones that are.
    const size_t cells =
        std::min<int64_t>(detail::pyramid_of(pooling).cells, worthwhile_cells(pooling));
    const size_t item = pooled.type == DataType::Float16 ? 2 : 4;
    return cells * pooled.dim(0) * ceil_div(pooled.dim(2), kChunk) * kChunk * item;
}

Pyramid detail::pyramid_of(const Pooling& pooling) {
    Pyramid pyramid{{}, 0, pooling.pooled.dim(2), 0};
    for (const Tensor& level : pooling.levels) {
        pyramid.levels[pyramid.count++] = {level.data, level.dim(3), level.dim(2), pyramid.cells};
        pyramid.cells += ceil_div(level.dim(2) * level.dim(3), 32) * 32;
    }
    return pyramid;
}

bool detail::interleave(const Pooling& pooling, void* workspace, cudaStream_t stream) {
    const Pyramid pyramid = pyramid_of(pooling);
    if (pyramid.cells > worthwhile_cells(pooling)) return false;
    const dim3 blocks(pyramid.cells / 32, ceil_div(pyramid.channels, kChunk), pooling.rois.dim(0));
    with_type(pooling.pooled.type, [&](auto item) {
        using T = decltype(item);
        launch(interleave_cells<T>, {blocks, 32 * kWarps}, stream, pyramid,
               static_cast<Pack<T, 4>*>(workspace));
    });
    return true;
}

}  // namespace detectd
