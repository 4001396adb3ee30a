#include "kernels/common.cuh"

namespace detectd {
namespace {

constexpr int kThreads = 256;
constexpr int kItems = 4;

// An image is read as [lines, stride, width, stride] and written as [stride, stride, lines, width].
template <class T>
__global__ void reorg_any(const T* __restrict__ input, T* __restrict__ output, int size, int width,
                          int stride) {
    const unsigned index = blockIdx.x * kThreads + threadIdx.x;
    if (index >= size) return;
    const unsigned plane = size / (stride * stride), phase = index / plane;
    const unsigned line = index % plane / width, x = index % width;
    const unsigned from = ((line * stride + phase / stride) * width + x) * stride + phase % stride;
    output[blockIdx.y * size + index] = input[blockIdx.y * size + from];
}

// At YOLOv2's stride, four neighbours in each of two input rows are a pair in each of four planes.
template <class T>
__global__ void reorg_by_two(const Pack<T, 4>* __restrict__ input, Pack<T, 2>* __restrict__ output,
                             int plane_pairs, int pairs_across) {
    input += blockIdx.y * plane_pairs * 2;
    output += blockIdx.y * plane_pairs * 4;
    const unsigned first = blockIdx.x * kThreads * kItems + threadIdx.x;
    Pack<T, 4> loaded[kItems][2];
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
        const unsigned index = min(first + item * kThreads, plane_pairs - 1u);
        const unsigned from = index + index / pairs_across * pairs_across;
        loaded[item][0] = input[from];
        loaded[item][1] = input[from + pairs_across];
    }
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
        const unsigned index = min(first + item * kThreads, plane_pairs - 1u);
#pragma unroll
        for (int plane = 0; plane < 4; ++plane) {
            const T* four = loaded[item][plane / 2].items;
            const Pack<T, 2> pair = {{four[plane % 2], four[plane % 2 + 2]}};
            if (index == first + item * kThreads) output[plane * plane_pairs + index] = pair;
        }
    }
}

Shapes shapes(const Attributes& attributes, const Shapes& inputs) {
    const int stride = attributes.integer("stride");
    const Shape& in = inputs[0];
    require(in[1].multiple_of(stride * stride) && in[2].multiple_of(stride) &&
                in[3].multiple_of(stride),
            "features ", in, " do not divide by the stride ", stride);
    return {{in[0], in[1] * (stride * stride), in[2] / stride, in[3] / stride}};
}

void run(const Call& call) {
    const Tensor &in = call.inputs[0], &out = call.outputs[0];
    const int stride = call.attributes.integer("stride"), size = in.size() / in.dim(0);
    with_type(in.type, [&](auto item) {
        using T = decltype(item);
        if (stride == 2) {
            launch(reorg_by_two<T>,
                   {dim3(ceil_div(size / 8, kThreads * kItems), in.dim(0)), kThreads}, call.stream,
                   in.as<Pack<T, 4>>(), out.as<Pack<T, 2>>(), size / 8, in.dim(3) / 2);
        } else {
            launch(reorg_any<T>, {dim3(ceil_div(size, kThreads), in.dim(0)), kThreads}, call.stream,
                   in.as<T>(), out.as<T>(), size, in.dim(3), stride);
        }
    });
}

const Row row({
    "DetectdReorg",
    "Darknet's `[reorg]` layer, in Darknet's own element order, which is not space-to-depth.",
    {{"features", Feature, "[N,C,H,W]", ""}},
    {{"moved", Feature, "[N,C*stride^2,H/stride,W/stride]", ""}},
    {integer("stride", "").within(1, 1024).otherwise(2)},
    "The stride divides H and W, and its square divides C.",
    shapes,
    run,
});

}  // namespace
}  // namespace detectd
