#include "kernels/common.cuh"

namespace detectd {
namespace {

constexpr int kWarps = 4;
// With this many packs in flight, a warp reads all of a 28 x 28 mask at once.
constexpr int kItems = 7;

struct Problem {
    const int* classes;
    const int* counts;
    int slots, planes, first_class;
    // Of one plane, in packs.
    int length;
};

// A warp for each detection.
template <class T, int V>
__global__ void select_masks(Problem problem, const Pack<T, V>* __restrict__ logits,
                             Pack<float, V>* __restrict__ masks) {
    const int slot = blockIdx.x * kWarps + threadIdx.x / 32, length = problem.length;
    if (slot >= problem.slots) return;
    const int detection = blockIdx.y * problem.slots + slot;
    const int64_t plane = int64_t(problem.classes[detection]) + problem.first_class;
    const bool wanted = slot < problem.counts[blockIdx.y] && plane >= 0 && plane < problem.planes;
    logits += (detection * problem.planes + (wanted ? plane : 0)) * length;
    masks += detection * length;
    for (unsigned first = threadIdx.x % 32; first < length; first += 32 * kItems) {
        Pack<T, V> loaded[kItems];
#pragma unroll
        for (int item = 0; item < kItems; ++item) {
            if (wanted && first + 32 * item < length) loaded[item] = logits[first + 32 * item];
        }
#pragma unroll
        for (int item = 0; item < kItems; ++item) {
            if (first + 32 * item >= length) break;
            Pack<float, V> mask;
#pragma unroll
            for (int at = 0; at < V; ++at)
                mask.items[at] = wanted ? sigmoid(loaded[item].items[at]) : 0;
            masks[first + 32 * item] = mask;
        }
    }
}

template <class T, int V>
void launch_with(const Call& call) {
    const Tensor& logits = call.inputs[0];
    const Problem problem{call.inputs[1].as<int>(),
                          call.inputs[2].as<int>(),
                          logits.dim(1),
                          logits.dim(2),
                          call.attributes.integer("first_class"),
                          logits.dim(3) * logits.dim(4) / V};
    launch(select_masks<T, V>, {dim3(ceil_div(problem.slots, kWarps), logits.dim(0)), 32 * kWarps},
           call.stream, problem, logits.as<Pack<T, V>>(), call.outputs[0].as<Pack<float, V>>());
}

void run(const Call& call) {
    const Tensor& logits = call.inputs[0];
    with_type(logits.type, [&](auto item) {
        using T = decltype(item);
        logits.dim(3) * logits.dim(4) % 4 ? launch_with<T, 1>(call) : launch_with<T, 4>(call);
    });
}

Shapes shapes(const Attributes&, const Shapes& in) {
    return {{in[0][0], in[0][1], in[0][3], in[0][4]}};
}

const Row row({
    "DetectdMaskSelect",
    "The sigmoid of each detection's mask for its own class. No other class's is read. A slot past "
    "the count, or whose class has no plane, is zero.",
    {{"logits", Feature, "[N,K,C,H,W]", ""},
     {"classes", Int, "[N,K]", ""},
     {"count", Int, "[N,1]", ""}},
    {{"masks", Float, "[N,K,H,W]", ""}},
    {integer("first_class", "The plane of class 0: 1 if a background plane comes first.")
         .at_least(0)
         .otherwise(0)},
    "",
    shapes,
    run,
});

}  // namespace
}  // namespace detectd
