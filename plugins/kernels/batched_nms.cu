#include "kernels/batched_nms.cuh"

#include "kernels/score_rows.cuh"
#include "kernels/suppression.cuh"

namespace detectd {
namespace {

// One step of the block opens this many rows of 80 scores, and they usually fill the list.
constexpr int kFirstRows = 256;

// The most classes whose counts for class_top_k stay in shared memory.
constexpr int kNearClasses = 256;

// A small tensor with a row for each image, or one for all.
template <class T>
struct PerImage {
    const T* values;
    int stride;

    explicit PerImage(const Tensor& tensor)
        : values(tensor.as<T>()), stride(tensor.dim(0) > 1 ? tensor.dim(1) : 0) {}
    __device__ const T* operator[](int image) const { return values + image * stride; }
};

struct ClassRule {
    float floor;
    bool every;
    int background;
    int last_unmoved;
    const unsigned* filter;

    __device__ int label(int column) const { return column - (column > last_unmoved); }
    __device__ bool admits(int column) const {
        const unsigned bit = label(column);
        return filter[bit / 32] >> bit % 32 & 1;
    }
    __device__ bool considers(int column) const {
        return column != background && (!every || admits(column));
    }
};

struct Scratch {
    Key* heads;
    Survivors survivors;
    int* class_counts;

    Scratch(Arena& arena, const NmsOptions& options, const Tensor& scores) {
        const size_t batch = scores.dim(0);
        heads = arena.take<Key>(batch * scores.dim(1));
        survivors = Survivors::take(arena, batch, options.max_detections);
        class_counts = arena.take<int>(options.class_top_k ? batch * scores.dim(2) : 0);
    }
};

struct Problem {
    NmsOptions options;
    int box_count, columns;
    bool class_boxes;
    const float4* boxes;
    const void* scores;
    PerImage<float> thresholds;
    PerImage<int> settings;
    PerImage<unsigned> class_filter;

    template <class P>
    __device__ ScoreRows<P, ClassRule> rows(int image) const {
        float floor = thresholds[image][0];
        if (options.sigmoid) {
            floor = floor < 0 ? 0 : floor > 1 ? 1 : floor;
            floor = logf(floor / (1 - floor));
        }
        const bool moves = options.renumber && options.background >= 0;
        const ClassRule rule{floor, settings[image][2] != 0, options.background,
                             moves ? options.background : INT_MAX, class_filter[image]};
        const int size = box_count * columns;
        return {static_cast<const P*>(scores) + image * (size / P::kSize), size, columns, rule};
    }
};

struct Detections {
    int* count;
    float4* boxes;
    float* scores;
    int* classes;
    int* indices;

    __device__ void write(int slot, float4 box, float score, int label, int index) const {
        boxes[slot] = box;
        scores[slot] = score;
        classes[slot] = label;
        indices[slot] = index;
    }
};

// How many better candidates the thread's class has had. A negative column is not counted.
__device__ int rank_in_class(int* counts, int column, int run_length) {
    const unsigned peers = __match_any_sync(kWholeWarp, column);
    const int earlier = __popc(peers & ((1u << threadIdx.x % 32) - 1));
    int before = 0;
    for (int first = 0; first < run_length; first += 32) {
        if (threadIdx.x / 32 == first / 32 && column >= 0 && earlier == 0) {
            before = counts[column];
            counts[column] = before + __popc(peers);
        }
        __syncthreads();
    }
    return __shfl_sync(kWholeWarp, before, __ffs(peers) - 1) + earlier;
}

template <class P>
__global__ void __launch_bounds__(kRun)
    suppress(const __grid_constant__ Problem problem, Scratch scratch, Detections out) {
    __shared__ RowRankingMemory ranking_memory;
    __shared__ SuppressionMemory suppression_memory;
    __shared__ int near_counts[kNearClasses];

    const NmsOptions& options = problem.options;
    const int image = blockIdx.x, columns = problem.columns, slots = options.max_detections;
    const auto scores = problem.rows<P>(image);
    const int limit = max(0, min(problem.settings[image][0], slots));
    const bool agnostic = problem.settings[image][1];
    const float iou = problem.thresholds[image][1];
    RowRanking ranking(ranking_memory, scores, scratch.heads + image * problem.box_count,
                       kFirstRows);
    Suppression suppression(suppression_memory, scratch.survivors.list(image, slots), limit,
                            {iou < 0 ? 0 : iou, float(options.inclusive)});

    int* counts = columns > kNearClasses ? scratch.class_counts + image * columns : near_counts;
    // Once every class has had its class_top_k, the remaining candidates need not be ranked.
    int64_t openings = INT64_MAX;
    if (options.class_top_k) {
        for (int column = threadIdx.x; column < columns; column += kRun) counts[column] = 0;
        openings = int64_t(options.class_top_k) * (columns - (options.background >= 0));
    }

    while (!ranking.done() && !suppression.full() && openings > 0) {
        const Run run = ranking.next();
        const int index = index_of(run.key), row = index / columns, column = index % columns;
        float4 box = {};
        if (run.key) {
            const int first = image * problem.box_count;
            box = problem.boxes[problem.class_boxes ? first * columns + index : first + row];
        }
        bool competes = run.key && is_finite(box);
        if (options.class_top_k) {
            competes &=
                rank_in_class(counts, competes ? column : -1, run.count) < options.class_top_k;
            openings -= __syncthreads_count(competes);
        }
        const int place = suppression.offer(box, !competes ? -1 : agnostic ? 0 : column, run.count);
        if (place < 0) continue;
        if (options.clip) {
            box = {__saturatef(box.x), __saturatef(box.y), __saturatef(box.z), __saturatef(box.w)};
        }
        const float score = options.sigmoid ? sigmoid(score_of(run.key)) : score_of(run.key);
        out.write(image * slots + place, box, score, scores.rule.label(column), row);
    }
    for (int place = suppression.count() + threadIdx.x; place < slots; place += kRun) {
        out.write(image * slots + place, {}, 0, 0, 0);
    }
    if (threadIdx.x == 0) out.count[image] = suppression.count();
}

Shapes shapes(const Attributes& attributes, const Shapes& in) {
    return nms_shapes(nms_options(attributes), in[1], in[2], in[3], in[4]);
}

void run(const Call& call) {
    const auto& in = call.inputs;
    launch_nms(nms_options(call.attributes), {in[0], in[1], in[2], in[3], in[4]}, call.outputs,
               call.workspace, call.stream);
}

size_t workspace(const Call& call) {
    return nms_workspace(nms_options(call.attributes), call.inputs[1]);
}

const Row row(nms_operator());

}  // namespace

Operator nms_operator() {
    return {
        "DetectdBatchedNms",
        "Exact greedy non-maximum suppression, with each image's own options and no cap on "
        "candidates. Detections come best first. A NaN score, or a box that is not finite, is "
        "dropped.",
        {{"boxes", Float, "[N,B,4] or [N,B,1,4] or [N,B,C,4]", "x1, y1, x2, y2, in any unit."},
         {"scores", Feature, "[N,B,C]", ""},
         {"thresholds", Float, "[N,2] or [1,2]",
          "Confidence, which a candidate scores strictly over, and IoU, strictly over which it is "
          "suppressed. An IoU of 1 suppresses nothing."},
         {"settings", Int, "[N,4] or [1,4]",
          "The most detections; whether classes suppress each other; whether every class of a box "
          "is "
          "a candidate, or only its best; a word that is not read."},
         {"class_filter", Int, "[N,words] or [1,words]",
          "Bit c % 32 of word c / 32 admits class c. It applies after a box's best class is "
          "chosen."}},
        {{"count", Int, "[N,1]", ""},
         {"boxes", Float, "[N,K,4]", ""},
         {"scores", Float, "[N,K]", ""},
         {"classes", Int, "[N,K]", ""},
         {"indices", Int, "[N,K]", "Each detection's b."}},
        {integer("max_detections", "K, the ceiling on every image's own setting.").at_least(1),
         integer("background", "A column of scores to ignore, or -1.").at_least(-1).otherwise(-1),
         flag("renumber", "Classes after the background move down by one, in the filter too."),
         integer("class_top_k", "If not 0, only this many of each class's best candidates compete.")
             .at_least(0)
             .otherwise(0),
         flag("sigmoid", "The scores are logits."), flag("clip", "Clip the kept boxes to [0,1]."),
         flag("inclusive", "A box's width is x2 - x1 + 1, as in Caffe's pixel boxes.")},
        "",
        shapes,
        run,
        workspace,
    };
}

NmsOptions nms_options(const Attributes& given) {
    return {given.integer("max_detections"), given.integer("background"), given.flag("renumber"),
            given.integer("class_top_k"),    given.flag("sigmoid"),       given.flag("clip"),
            given.flag("inclusive")};
}

Shapes nms_shapes(const NmsOptions& options, const Shape& scores, const Shape& thresholds,
                  const Shape& settings, const Shape& class_filter) {
    const Dim batch = scores[0], columns = scores[2], slots = options.max_detections;
    for (const Shape* rows : {&thresholds, &settings, &class_filter}) {
        require(rows->at(0).is(batch) || rows->at(0).is(1), "options ", *rows,
                " need one row, or one for each of ", batch, " images");
    }
    const bool drops_one = options.renumber && options.background >= 0;
    require(columns.at_least(1 + drops_one), "scores ", scores, " have no class");
    require(columns.at_least(options.background + 1ll), "the background ", options.background,
            " is not one of ", columns, " classes");
    const Dim words = (columns + (31 - drops_one)) / 32;
    require(class_filter[1].at_least(words.value()), "class_filter needs ", words,
            " words for each image, not ", class_filter[1]);
    return {{batch, 1}, {batch, slots, 4}, {batch, slots}, {batch, slots}, {batch, slots}};
}

size_t nms_workspace(const NmsOptions& options, const Tensor& scores) {
    Arena arena;
    Scratch(arena, options, scores);
    return arena.used();
}

void launch_nms(const NmsOptions& options, const NmsInputs& in, const std::vector<Tensor>& outputs,
                void* workspace, cudaStream_t stream) {
    const int batch = in.scores.dim(0), rows = in.scores.dim(1), columns = in.scores.dim(2);
    Arena arena(workspace);
    const Scratch scratch(arena, options, in.scores);
    const Problem problem{options,
                          rows,
                          columns,
                          in.boxes.rank() == 4 && in.boxes.dim(2) > 1,
                          in.boxes.as<float4>(),
                          in.scores.data,
                          PerImage<float>(in.thresholds),
                          PerImage<int>(in.settings),
                          PerImage<unsigned>(in.class_filter)};
    const Detections out{outputs[0].as<int>(), outputs[1].as<float4>(), outputs[2].as<float>(),
                         outputs[3].as<int>(), outputs[4].as<int>()};
    with_pack(in.scores.type, columns, [&](auto pack) {
        using P = decltype(pack);
        launch_find_heads<P>(problem, batch, rows, columns, scratch.heads, stream);
        launch(suppress<P>, {dim3(batch), kRun}, stream, problem, scratch, out);
    });
}

}  // namespace detectd
