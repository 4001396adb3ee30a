// Three steps: the whole GPU screens the anchors; a block for each level of each image ranks,
// decodes and suppresses only as many as it needs; and the levels' survivors are merged.
#include "kernels/proposals.cuh"

#include <algorithm>

#include "kernels/proposal_levels.cuh"
#include "kernels/score_rows.cuh"
#include "kernels/suppression.cuh"

namespace detectd {
namespace {

constexpr int kThreads = 256;
// A large level is ranked in long rows, which have fewer heads; a small one in short rows.
constexpr int kShortRow = 4, kLongRow = 16, kLargeLevel = 32768;

struct OverMinimum {
    float floor;
    static constexpr bool every = true;

    __device__ bool considers(int) const { return true; }
    __device__ bool admits(int) const { return true; }
};

using Scores = ScoreRows<Pack<float, 4>, OverMinimum>;

struct Problem {
    Heads heads;
    float min_score, iou;
    bool caffe;
    int top_k, slots;
    // Where each level begins among an image's screened scores, and where the last ends.
    unsigned starts[kMostHeads + 1] = {};

    float* screened;
    Key* row_heads;
    Survivors survivors;
    // Each level's survivors, in lists of `slots`.
    float4* boxes;
    float* scores;
    int* counts;

    Problem(const Call& call, Arena& arena)
        : heads(call),
          min_score(call.attributes.real("min_score")),
          iou(call.attributes.real("iou")),
          caffe(call.attributes.flag("caffe")),
          top_k(call.attributes.integer("pre_nms_top_k")),
          slots(std::min(top_k, call.attributes.integer("max_proposals"))) {
        for (int level = 0; level < heads.count; ++level) {
            starts[level + 1] =
                starts[level] + ceil_div(heads.levels[level].size, kThreads) * kThreads;
        }
        const size_t batch = call.inputs[1].dim(0), lists = batch * heads.count;
        screened = arena.take<float>(batch * starts[heads.count]);
        row_heads = arena.take<Key>(batch * starts[heads.count] / kShortRow);
        survivors = Survivors::take(arena, lists, slots);
        boxes = arena.take<float4>(lists * slots);
        scores = arena.take<float>(lists * slots);
        counts = arena.take<int>(lists);
    }

    __device__ size_t start(int image, int level) const {
        return size_t(image) * starts[heads.count] + starts[level];
    }
    __device__ Scores rows(int image, int level) const {
        const int size = starts[level + 1] - starts[level];
        return {reinterpret_cast<const Pack<float, 4>*>(screened + start(image, level)),
                size,
                size > kLargeLevel ? kLongRow : kShortRow,
                {min_score}};
    }
    __device__ Key* heads_of(int image, int level) const {
        return row_heads + start(image, level) / kShortRow;
    }
};

// Writes the scores as padded FP32 rows, less the anchors that cannot compete, and the rows' heads.
template <class T>
__global__ void __launch_bounds__(kThreads) screen(const __grid_constant__ Problem problem) {
    const int image = blockIdx.y;
    int level = 0;
    while (blockIdx.x * kThreads >= problem.starts[level + 1]) ++level;
    const Heads& heads = problem.heads;
    const Head& head = heads.levels[level];
    const int index = blockIdx.x * kThreads + threadIdx.x - problem.starts[level];
    float score = -INFINITY;
    if (index < head.size) {
        score = heads.score<T>(image, head, index);
        if (problem.caffe && !heads.refinement.keeps(heads.box<T>(image, head, index))) {
            score = -INFINITY;
        }
    }
    problem.screened[problem.start(image, level) + index] = score;
    // Every head says that its row has more, which is nearly always so and never wrong.
    const int columns = problem.rows(image, level).columns;
    const Key key = score > problem.min_score ? make_key(score, index) | kHasMore : 0;
    const Key best = warp_reduce(key, Max(), columns);
    if (index % columns == 0) problem.heads_of(image, level)[index / columns] = best;
}

template <class T>
__global__ void __launch_bounds__(kRun) propose(const __grid_constant__ Problem problem) {
    __shared__ RowRankingMemory ranking_memory;
    __shared__ SuppressionMemory suppression_memory;

    const Heads& heads = problem.heads;
    const int level = blockIdx.x, image = blockIdx.y, slots = problem.slots;
    const size_t list = image * heads.count + level;
    RowRanking ranking(ranking_memory, problem.rows(image, level), problem.heads_of(image, level));
    Suppression suppression(suppression_memory, problem.survivors.list(list, slots), slots,
                            {problem.iou, heads.refinement.extra});
    for (int left = problem.top_k; left > 0 && !ranking.done() && !suppression.full();) {
        const Run run = ranking.next();
        const int count = min(run.count, left);
        left -= count;
        float4 box = {};
        if (threadIdx.x < count) box = heads.box<T>(image, heads.levels[level], index_of(run.key));
        const int place = suppression.offer(box, heads.refinement.keeps(box) ? 0 : -1, count);
        if (place < 0) continue;
        problem.boxes[list * slots + place] = box;
        problem.scores[list * slots + place] = score_of(run.key);
    }
    if (threadIdx.x == 0) problem.counts[list] = suppression.count();
}

// A survivor's place is its place in its own list, plus those of the others that come before it.
__global__ void __launch_bounds__(kThreads) merge(const __grid_constant__ Problem problem, int most,
                                                  float4* rois, int* count, float* scores) {
    const int level = blockIdx.y, image = blockIdx.z, levels = gridDim.y;
    const int place = blockIdx.x * kThreads + threadIdx.x;
    const size_t slots = problem.slots, first_list = image * levels;
    const int* counts = problem.counts + first_list;
    if (level == 0 && place < most) {
        int64_t total = 0;
        for (int other = 0; other < levels; ++other) total += counts[other];
        if (place == 0) count[image] = total < most ? total : most;
        if (place >= total) {
            rois[image * most + place] = {};
            scores[image * most + place] = 0;
        }
    }
    if (place >= counts[level]) return;
    const float* lists = problem.scores + first_list * slots;
    const float score = lists[level * slots + place];

    // The binary searches advance together, so that their loads overlap.
    int before[kMostHeads] = {};
    for (int step = 1 << (31 - __clz(problem.slots)); step > 0 && levels > 1; step /= 2) {
#pragma unroll
        for (int other = 0; other < kMostHeads; ++other) {
            if (other >= levels || other == level || before[other] + step > counts[other]) continue;
            const float rival = lists[other * slots + before[other] + step - 1];
            if (other < level ? rival >= score : rival > score) before[other] += step;
        }
    }
    int64_t rank = place;
#pragma unroll
    for (int other = 0; other < kMostHeads; ++other) rank += before[other];
    if (rank >= most) return;
    rois[image * most + rank] = problem.boxes[(first_list + level) * slots + place];
    scores[image * most + rank] = score;
}

const Row row({
    "DetectdProposals",
    "The region proposals of Faster R-CNN, from one map or a pyramid, as in torchvision. Each "
    "level's best anchors are decoded, clipped to the image, dropped if small, and suppressed. The "
    "best of all levels come first.",
    proposal_inputs(Repeated),
    proposal_outputs(),
    proposal_attributes(),
    "At most 8 levels, and 128 anchors of a cell in all of them together.",
    proposal_shapes,
    launch_proposals,
    proposal_workspace,
});

}  // namespace

std::vector<Port> proposal_inputs(Arity heads) {
    return {
        {"placement", Int, "[n,4]",
         "The image's x, y, width and height in the input: a row for each image, or one for all."},
        {"objectness", Feature, "[N,a,h,w]",
         "Logits or probabilities: a channel for each of A anchors, or 2*A with the "
         "background's first.",
         heads},
        {"deltas", Feature, "[N,4*A,h,w]", "", heads}};
}

std::vector<Port> proposal_outputs() {
    return {{"rois", Float, "[N,R,4]", ""},
            {"count", Int, "[N,1]", ""},
            {"scores", Float, "[N,R]", "Each region's objectness, as given."}};
}

std::vector<Attribute> proposal_attributes() {
    return joined(
        {reals("anchors", "Level by level, x1, y1, x2, y2 of each anchor of the first cell."),
         reals("strides", "Level by level, the step in x and in y.").at_least(0),
         integer("pre_nms_top_k", "How many of each level's best anchors compete.").at_least(1),
         integer("max_proposals", "R.").at_least(1),
         real("iou", "A box is suppressed strictly over it.").at_least(0).otherwise(0.7),
         real("min_score", "Objectness must be strictly over it.").otherwise(-FLT_MAX),
         flag(
             "caffe",
             "Follow py-faster-rcnn and NVIDIA's plugins: a box includes its last pixel, and small "
             "boxes are dropped before the best are chosen.")},
        Refinement::attributes(1, 1, 0.001));
}

Shapes proposal_shapes(const Attributes& attributes, const Shapes& inputs) {
    Heads::check(attributes, inputs);
    const Dim batch = inputs[1][0], most = attributes.integer("max_proposals");
    return {{batch, most, 4}, {batch, 1}, {batch, most}};
}

size_t proposal_workspace(const Call& call) {
    Arena arena;
    Problem(call, arena);
    return arena.used();
}

void launch_proposals(const Call& call) {
    Arena arena(call.workspace);
    const Problem problem(call, arena);
    const auto& out = call.outputs;
    const int batch = out[0].dim(0), most = out[0].dim(1), levels = problem.heads.count;
    with_type(call.inputs[1].type, [&](auto item) {
        using T = decltype(item);
        launch(screen<T>, {dim3(problem.starts[levels] / kThreads, batch), kThreads}, call.stream,
               problem);
        launch(propose<T>, {dim3(levels, batch), kRun}, call.stream, problem);
    });
    launch(merge, {dim3(ceil_div(most, kThreads), levels, batch), kThreads}, call.stream, problem,
           most, out[0].as<float4>(), out[1].as<int>(), out[2].as<float>());
}

}  // namespace detectd
