#include "kernels/common.cuh"

namespace detectd {
namespace {

constexpr int kThreads = 256;
constexpr int kItems = 4;

template <class P>
__global__ void rectify(const P* __restrict__ input, P* __restrict__ output, int size,
                        float slope) {
    const unsigned first = blockIdx.x * kThreads * kItems + threadIdx.x;
    P packs[kItems];
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
        if (first + item * kThreads < size) packs[item] = input[first + item * kThreads];
    }
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
        if (first + item * kThreads >= size) return;
#pragma unroll
        for (int at = 0; at < P::kSize; ++at) {
            const float value = packs[item].items[at];
            packs[item].items[at] = value < 0 ? value * slope : value;
        }
        output[first + item * kThreads] = packs[item];
    }
}

Shapes shapes(const Attributes&, const Shapes& in) { return in; }

void run(const Call& call) {
    const Tensor& in = call.inputs[0];
    with_pack(in.type, in.size(), [&](auto pack) {
        using P = decltype(pack);
        const int size = in.size() / P::kSize;
        launch(rectify<P>, {dim3(ceil_div(size, kThreads * kItems)), kThreads}, call.stream,
               in.as<P>(), call.outputs[0].as<P>(), size, call.attributes.real("slope"));
    });
}

const Row row({
    "DetectdLeakyRelu",
    "Leaky ReLU. After a convolution prefer ONNX's own, which TensorRT fuses with it.",
    {{"features", Feature, "any", ""}},
    {{"rectified", Feature, "any", "In the shape of the features."}},
    {real("slope", "Multiplies the negative values.").otherwise(0.01)},
    "",
    shapes,
    run,
});

}  // namespace
}  // namespace detectd
