#include "kernels/anchor_planes.cuh"
#include "kernels/ranking.cuh"

namespace detectd {
namespace {

// A box's probabilities fill a block's shared memory.
constexpr int kMostTreeClasses = 12000;
constexpr int kTreeThreads = 512;

// Combines a value over the threads that share a cell. Each kind of `combine` serves once a kernel.
template <class Combine>
__device__ float over_sharers(float value, Combine combine) {
    __shared__ float values[kTileThreads];
    values[threadIdx.x] = value;
    __syncthreads();
    const float* own = values + threadIdx.x % kTileCells;
    value = own[0];
    for (int sharer = 1; sharer < kTileSharers; ++sharer)
        value = combine(value, own[sharer * kTileCells]);
    return value;
}

// Times `weight`. Classes that other blocks hold are read again for the largest and the sum.
template <class T>
__device__ void softmax(CellValues& values, const AnchorCell<T>& cell, int classes, float weight) {
    const auto for_each_elsewhere = [&](auto use) {
        if (gridDim.z == 1) return;
        for (int label = threadIdx.x / kTileCells; label < classes; label += kTileSharers) {
            if (label / kTileClasses != blockIdx.z) use(cell[5 + label]);
        }
    };
    float largest = -INFINITY, sum = 0;
#pragma unroll
    for (float logit : values.items) largest = fmaxf(largest, logit);
    for_each_elsewhere([&](float logit) { largest = fmaxf(largest, logit); });
    largest = over_sharers(largest, Max());
    values.map([&](float logit) { return __expf(logit - largest); });
#pragma unroll
    for (int item = 0; item < CellValues::kMost; ++item) {
        if (item < values.count) sum += values.items[item];
    }
    for_each_elsewhere([&](float logit) { sum += __expf(logit - largest); });
    const float scale = __fdividef(weight, over_sharers(sum, Sum()));
    values.map([&](float value) { return value * scale; });
}

// With a tree, this leaves `objectness`, and the logits in `scores`, for walk_tree.
template <class P, bool kTree>
__global__ void __launch_bounds__(kTileThreads)
    decode(const __grid_constant__ Anchors anchors, float4* boxes, P* scores, float* objectness) {
    const AnchorCell<typename P::Item> cell(anchors);
    const float weight = sigmoid(cell[4]);
    const float4 raw = cell.write_scores(scores, anchors.classes, [&](CellValues& values) {
        if (!kTree) softmax(values, cell, anchors.classes, weight);
    });
    if (!cell.writes_box()) return;
    cell.write_box(boxes, sigmoid(raw.x), sigmoid(raw.y), expf(raw.z), expf(raw.w));
    if (kTree) objectness[cell.first_box + cell.own] = weight;
}

// The softmax of the run of siblings that begins at `first`, in place.
__device__ void normalize_siblings(float* values, const int* parents, int first, int classes) {
    int end = first;
    float largest = -INFINITY, sum = 0;
    for (; end < classes && parents[end] == parents[first]; ++end)
        largest = fmaxf(largest, values[end]);
    for (int label = first; label < end; ++label)
        sum += values[label] = __expf(values[label] - largest);
    for (int label = first; label < end; ++label) values[label] /= sum;
}

// One block turns one box's logits into its scores.
template <class T>
__global__ void __launch_bounds__(kTreeThreads)
    walk_tree(T* scores, const float* objectness, const int* __restrict__ parents, int classes,
              float threshold) {
    extern __shared__ float given_parent[];
    __shared__ Key choices[kTreeThreads / 32];
    scores += blockIdx.x * classes;
    const auto for_each_class = [&](auto work) {
        for (int label = threadIdx.x; label < classes; label += kTreeThreads) work(label);
    };
    for_each_class([&](int label) { given_parent[label] = scores[label]; });
    __syncthreads();
    for_each_class([&](int label) {
        if (label > 0 && parents[label] == parents[label - 1]) return;
        normalize_siblings(given_parent, parents, label, classes);
    });
    __syncthreads();

    const float weight = objectness[blockIdx.x];
    Key choice = 0;
    for_each_class([&](int label) {
        float probability = given_parent[label];
        // A parent that does not come first ends the path, so a bad tree cannot loop.
        for (int node = label; unsigned(parents[node]) < node;) {
            node = parents[node];
            probability *= given_parent[node];
        }
        if (threshold <= 0) scores[label] = probability * weight;
        // Over the threshold the last class wins, so the index is turned round.
        const bool over = probability > threshold;
        choice = max(choice, over ? make_key(INFINITY, classes - label)
                                  : make_key(fmaxf(probability, 0), label));
    });
    if (threshold <= 0) return;
    choice = warp_reduce(choice, Max());
    if (threadIdx.x % 32 == 0) choices[threadIdx.x / 32] = choice;
    __syncthreads();
    choice = warp_reduce(choices[threadIdx.x % (kTreeThreads / 32)], Max());
    const int chosen = isinf(score_of(choice)) ? classes - index_of(choice) : index_of(choice);
    for_each_class([&](int label) { scores[label] = float(label == chosen) * weight; });
}

Shapes shapes(const Attributes& attributes, const Shapes& inputs) {
    const int classes = attributes.integer("classes");
    if (inputs.size() > 1) {
        require(inputs[1][0].is(classes), "parents has ", inputs[1][0], " of ", classes,
                " classes");
        require(classes <= kMostTreeClasses, "a tree has at most ", kMostTreeClasses, " classes");
    }
    return anchor_shapes(attributes, {inputs[0]});
}

size_t workspace(const Call& call) {
    return call.inputs.size() > 1 ? sizeof(float) * call.outputs[0].size() / 4 : 0;
}

void run(const Call& call) {
    const Tensor &boxes = call.outputs[0], &scores = call.outputs[1];
    const int classes = scores.dim(2);
    float* objectness = call.inputs.size() > 1 ? static_cast<float*>(call.workspace) : nullptr;
    const auto to_pixels = [](Anchor& anchor, size_t) {
        anchor.width *= anchor.cell_width;
        anchor.height *= anchor.cell_height;
    };
    for_each_launch(call, 1, to_pixels, [&](const Anchors& anchors, Grid grid) {
        with_pack(scores.type, classes, [&](auto pack) {
            using P = decltype(pack);
            launch(objectness ? decode<P, true> : decode<P, false>, grid, call.stream, anchors,
                   boxes.as<float4>(), scores.as<P>(), objectness);
        });
    });
    if (!objectness) return;
    with_type(scores.type, [&](auto item) {
        using T = decltype(item);
        launch(walk_tree<T>, {dim3(boxes.size() / 4), kTreeThreads, classes * sizeof(float)},
               call.stream, scores.as<T>(), objectness, call.inputs[1].as<int>(), classes,
               call.attributes.real("tree_threshold"));
    });
}

const Row row({
    "DetectdRegion",
    "Darknet's `[region]` layer (YOLOv2, YOLO9000).",
    {{"head", Feature, "[N,A*(5+classes),H,W]",
      "For each anchor: x, y, w, h, objectness, classes."},
     {"parents", Int, "[classes]",
      "Makes the classes a tree: each one's parent, which comes before it, or -1. Each run of "
      "siblings has its own softmax, and a class's probability is the product along its path.",
      Optional}},
    {{"boxes", Float, "[N,B,4]", "Corners in pixels, in the order anchor, row, column."},
     {"scores", Feature, "[N,B,classes]", "Objectness times the class's probability."}},
    {integer("classes", "").at_least(1), integer("width", "Of the network's input.").at_least(1),
     integer("height", "Of the network's input.").at_least(1),
     reals("anchors", "A width and a height in cells for each anchor.").at_least(0),
     real("tree_threshold",
          "If over 0, a box has one class, which scores the objectness: the last whose probability "
          "is over this, or else the likeliest.")
         .within(0, 1)
         .otherwise(0)},
    "A tree has at most 12,000 classes.",
    shapes,
    run,
    workspace,
});

}  // namespace
}  // namespace detectd
