#include "kernels/box_coding.cuh"

namespace detectd {
namespace {

constexpr int kWarps = 4;

struct Regions {
    const float4* rois;
    const int* counts;
    const int* placements;
    int slots;
};

// A warp for each region. `columns` counts the background.
template <class T>
__global__ void decode_regions(Refinement refinement, Regions regions, int columns,
                               const T* __restrict__ logits, const Pack<T, 4>* __restrict__ deltas,
                               float4* __restrict__ boxes, float* __restrict__ scores) {
    const int lane = threadIdx.x % 32, slot = blockIdx.x * kWarps + threadIdx.x / 32;
    if (slot >= regions.slots) return;
    const int image = blockIdx.y, region = image * regions.slots + slot;
    const bool live = slot < regions.counts[image];
    const float4 roi = regions.rois[region];
    logits += region * columns;

    float best = -INFINITY, total = 0;
    for (int column = lane; column < columns; column += 32) best = fmaxf(best, logits[column]);
    best = warp_reduce(best, Max());
    const auto power = [&](int column) { return __expf(float(logits[column]) - best); };
    for (int column = lane; column < columns; column += 32) total += power(column);
    total = warp_reduce(total, Sum());

    for (int label = lane; label < columns - 1; label += 32) {
        const float4 box = refinement.apply(roi, widen(deltas[region * columns + label + 1]),
                                            regions.placements + 4 * image);
        const bool kept = live && refinement.keeps(box);
        boxes[region * (columns - 1) + label] = kept ? box : float4{};
        scores[region * (columns - 1) + label] = kept ? power(label + 1) / total : 0;
    }
}

Shapes shapes(const Attributes& attributes, const Shapes& in) {
    Refinement{attributes};
    const Shape& logits = in[0];
    require(logits[2].at_least(2), "logits ", logits, " need the background and a class");
    require(in[1][2].is(logits[2] * 4), "deltas ", in[1], " need 4 values for each of logits ",
            logits);
    // One fewer. A Dim cannot subtract, since a negative size means an unknown one.
    const Dim classes = logits[2] * logits[2] / (logits[2] + 1);
    return {{logits[0], logits[1], classes, 4}, {logits[0], logits[1], classes}};
}

void run(const Call& call) {
    const auto& in = call.inputs;
    const Regions regions{in[2].as<float4>(), in[3].as<int>(), in[4].as<int>(), in[0].dim(1)};
    with_type(in[0].type, [&](auto item) {
        using T = decltype(item);
        launch(decode_regions<T>,
               {dim3(ceil_div(regions.slots, kWarps), in[0].dim(0)), 32 * kWarps}, call.stream,
               Refinement(call.attributes), regions, in[0].dim(2), in[0].as<T>(),
               in[1].as<Pack<T, 4>>(), call.outputs[0].as<float4>(), call.outputs[1].as<float>());
    });
}

const Row row({
    "DetectdRoiDecode",
    "The box head of Faster R-CNN, as in torchvision: a softmax over classes, and each class's "
    "refined box, clipped to the image. A box that is too small, or past the count, is zero and "
    "scores zero.",
    {{"logits", Feature, "[N,R,C+1]", "The background comes first."},
     {"deltas", Feature, "[N,R,4*(C+1)]", ""},
     {"rois", Float, "[N,R,4]", ""},
     {"count", Int, "[N,1]", ""},
     {"placement", Int, "[N,4]", "The image's x, y, width and height in the input."}},
    {{"boxes", Float, "[N,R,C,4]", ""}, {"scores", Float, "[N,R,C]", ""}},
    Refinement::attributes(10, 5, 0.01),
    "",
    shapes,
    run,
});

}  // namespace
}  // namespace detectd
