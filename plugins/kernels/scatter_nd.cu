#include <algorithm>

#include "kernels/common.cuh"

namespace detectd {
namespace {

constexpr int kThreads = 256;
constexpr int kMostAxes = 8;

struct Targets {
    const int* indices;
    int count, depth;
    int sides[kMostAxes];

    // The slice that an update names, or -1 if it is out of range.
    __device__ int operator[](int update) const {
        int slice = 0;
        for (int axis = 0; axis < depth; ++axis) {
            const int index = indices[update * depth + axis], side = sides[axis];
            if (index < -side || index >= side) return -1;
            slice = slice * side + (index < 0 ? index + side : index);
        }
        return slice;
    }
};

// Each named slice gets the number of its last update, so that no two threads race to write it.
// The first pass clears just those slices, and the second finds the greatest.
__global__ void elect(const __grid_constant__ Targets targets, int* winners, bool clear) {
    const unsigned update = blockIdx.x * kThreads + threadIdx.x;
    const int slice = update < targets.count ? targets[update] : -1;
    if (slice < 0) return;
    if (clear) {
        winners[slice] = 0;
    } else {
        atomicMax(&winners[slice], int(update));
    }
}

template <class P>
__global__ void scatter(const __grid_constant__ Targets targets, const int* winners, int length,
                        const P* __restrict__ updates, P* __restrict__ output) {
    const unsigned index = blockIdx.x * kThreads + threadIdx.x, update = index / length;
    if (update >= targets.count) return;
    const P pack = updates[index];
    const int slice = targets[update];
    if (slice >= 0 && winners[slice] == update) output[slice * length + index % length] = pack;
}

Shapes shapes(const Attributes&, const Shapes& in) {
    const Shape &data = in[0], &indices = in[1], &updates = in[2];
    require(!indices.empty(), "indices must have an axis");
    const Dim depth = indices.back();
    if (!depth.known()) return {data};
    require(depth.at_least(1) && depth.at_most(std::min<size_t>(data.size(), kMostAxes)),
            "indices ", indices, " do not name slices of data ", data);
    Shape wanted(indices.begin(), indices.end() - 1);
    wanted.insert(wanted.end(), data.begin() + depth.value(), data.end());
    const auto same = [](const Dim& a, const Dim& b) { return a.is(b); };
    require(std::equal(wanted.begin(), wanted.end(), updates.begin(), updates.end(), same),
            "updates must be ", wanted, ", not ", updates);
    return {data};
}

int64_t slices_of(const Call& call) {
    int64_t slices = call.inputs[0].size() > 0;
    for (int axis = 0; axis < call.inputs[1].dim(-1); ++axis) slices *= call.inputs[0].dim(axis);
    return slices;
}

size_t workspace(const Call& call) { return sizeof(int) * slices_of(call); }

void run(const Call& call) {
    const Tensor &data = call.inputs[0], &indices = call.inputs[1], &updates = call.inputs[2];
    Targets targets{indices.as<int>(), indices.size() / indices.dim(-1), indices.dim(-1), {}};
    std::copy_n(data.shape.begin(), targets.depth, targets.sides);
    int* winners = static_cast<int*>(call.workspace);
    for (const bool clear : {true, false}) {
        launch(elect, {dim3(ceil_div(targets.count, kThreads)), kThreads}, call.stream, targets,
               winners, clear);
    }
    const int length = data.size() / slices_of(call);
    with_pack(data.type, length, [&](auto pack) {
        using P = decltype(pack);
        P* output = call.outputs[0].as<P>();
        cudaMemcpyAsync(output, data.data, sizeof(P) * (data.size() / P::kSize),
                        cudaMemcpyDeviceToDevice, call.stream);
        launch(scatter<P>, {dim3(ceil_div(updates.size() / P::kSize, kThreads)), kThreads},
               call.stream, targets, winners, length / P::kSize, updates.as<P>(), output);
    });
}

const Row row({
    "DetectdScatterNd",
    "ONNX's ScatterND. Of several updates to one slice the last wins, and an update out of range "
    "is skipped.",
    {{"data", Feature, "any", ""},
     {"indices", Int, "any", "[...,k]. A negative index counts from the end."},
     {"updates", Feature, "any",
      "The axes of `indices` but the last, then those of `data` after k."}},
    {{"scattered", Feature, "any", "In the shape of the data."}},
    {},
    "There is no `reduction`.",
    shapes,
    run,
    workspace,
});

}  // namespace
}  // namespace detectd
