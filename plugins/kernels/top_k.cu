#include "kernels/score_rows.cuh"

namespace detectd {
namespace {

// An image's scores are ranked as rows of this length, whatever their own shape.
constexpr int kRowLength = 64;

struct OverFloor {
    float floor;
    static constexpr bool every = true;

    __device__ bool considers(int) const { return true; }
    __device__ bool admits(int) const { return true; }
};

struct Problem {
    const void* scores;
    const float* thresholds;
    int size;

    template <class P>
    __device__ ScoreRows<P, OverFloor> rows(int image) const {
        const P* packs = static_cast<const P*>(scores) + image * (size / P::kSize);
        return {packs, size, kRowLength, {thresholds[2 * image]}};
    }
};

// The outputs, of which each block fills one list.
struct Lists {
    int* counts;
    float* scores;
    int* indices;
    int k;

    template <class NextRun>
    __device__ void fill(NextRun next_run) const {
        const int first = blockIdx.x * k;
        int count = 0;
        for (Key below = kAboveAll; below != kLowest && count < k;) {
            const Run run = next_run(below);
            if (run.key && count + threadIdx.x < k) {
                scores[first + count + threadIdx.x] = score_of(run.key);
                indices[first + count + threadIdx.x] = index_of(run.key);
            }
            count = min(count + run.count, k);
            below = run.cut;
        }
        for (int place = count + threadIdx.x; place < k; place += kRun) {
            scores[first + place] = 0;
            indices[first + place] = 0;
        }
        if (threadIdx.x == 0) counts[blockIdx.x] = count;
    }
};

template <class P>
__global__ void __launch_bounds__(kRun) top_of_image(Problem problem, Key* heads, Lists lists) {
    __shared__ RowRankingMemory memory;
    const auto scores = problem.rows<P>(blockIdx.x);
    RowRanking ranking(memory, scores, heads + blockIdx.x * scores.rows(),
                       min(2 * min(lists.k, kRun), kRun));
    lists.fill([&](Key) { return ranking.next(); });
}

template <class T>
__global__ void __launch_bounds__(kRun) top_of_class(Problem problem, int classes, Lists lists) {
    __shared__ RankingMemory memory;
    const int image = blockIdx.x / classes;
    const T* column =
        static_cast<const T*>(problem.scores) + image * problem.size + blockIdx.x % classes;
    const float floor = problem.thresholds[2 * image];
    const auto source = [&](auto visit) {
        for_each_loaded<8>(
            problem.size / classes, [&](int row) { return float(column[row * classes]); },
            [&](float score, int row) {
                if (score > floor) visit(make_key(score, row));
            });
    };
    lists.fill([&](Key below) { return next_run(memory, source, below); });
}

Shapes shapes(const Attributes& attributes, const Shapes& inputs) {
    const Dim batch = inputs[0][0], k = attributes.integer("k");
    const Dim groups = attributes.flag("per_class") ? inputs[0][2] : 1;
    return {{batch, groups}, {batch, groups, k}, {batch, groups, k}};
}

int rows_of(const Tensor& scores) { return ceil_div(scores.dim(1) * scores.dim(2), kRowLength); }

size_t workspace(const Call& call) {
    const Tensor& scores = call.inputs[0];
    return call.attributes.flag("per_class") ? 0 : sizeof(Key) * scores.dim(0) * rows_of(scores);
}

void run(const Call& call) {
    const Tensor& scores = call.inputs[0];
    const int batch = scores.dim(0), classes = scores.dim(2);
    const Problem problem{scores.data, call.inputs[1].as<float>(), scores.dim(1) * classes};
    const Lists lists{call.outputs[0].as<int>(), call.outputs[1].as<float>(),
                      call.outputs[2].as<int>(), call.attributes.integer("k")};
    if (call.attributes.flag("per_class")) {
        return with_type(scores.type, [&](auto item) {
            launch(top_of_class<decltype(item)>, {dim3(batch * classes), kRun}, call.stream,
                   problem, classes, lists);
        });
    }
    with_pack(scores.type, problem.size, [&](auto pack) {
        using P = decltype(pack);
        Key* heads = static_cast<Key*>(call.workspace);
        launch_find_heads<P>(problem, batch, rows_of(scores), kRowLength, heads, call.stream);
        launch(top_of_image<P>, {dim3(batch), kRun}, call.stream, problem, heads, lists);
    });
}

const Row row({
    "DetectdTopK",
    "Sorts the scores that are over a threshold and keeps the best, of each image or of each of "
    "its classes.",
    {{"scores", Feature, "[N,B,C]", ""},
     {"thresholds", Float, "[N,2]",
      "Scores must be strictly over the first; the second is not read."}},
    {{"count", Int, "[N,G]", "G is C with `per_class`, else 1."},
     {"scores", Float, "[N,G,k]", ""},
     {"indices", Int, "[N,G,k]", "b with `per_class`, else b * C + c."}},
    {integer("k", "").at_least(1), flag("per_class", "Make a list for each class.")},
    "",
    shapes,
    run,
    workspace,
});

}  // namespace
}  // namespace detectd
