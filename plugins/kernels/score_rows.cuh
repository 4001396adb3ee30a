// Ranks an image's whole matrix of scores while reading most of it only once.
//
// A pass over the whole GPU leaves each row's best key: its head. The best candidates can only be
// in the rows with the best heads, so the image's one block reads the heads and then just those
// rows. No list of candidates is made, so none can overflow.
#pragma once

#include "kernels/ranking.cuh"

namespace detectd {

// A head's spare bit is set if its row has more candidates.
constexpr Key kHasMore = 1;

// One image's scores, in packs P. The last row may be short.
//
// The Rule says which are candidates: those over its `floor`, in a column that it `considers`.
// Unless it takes `every` one, a row has only its best, if the rule `admits` that column.
template <class P, class Rule>
struct ScoreRows {
    const P* packs;
    int size;
    int columns;
    Rule rule;

    static constexpr int kInFlight = 5;

    __host__ __device__ static int lanes_for(int columns) {
        int lanes = 1;
        while (lanes < 32 && lanes * kInFlight * P::kSize < columns) lanes *= 2;
        return lanes;
    }
    __device__ int rows() const { return (unsigned(size) + columns - 1) / columns; }
    __device__ int packs_across() const { return columns / P::kSize; }

    // A bit for each score of the pack that is over the floor.
    __device__ unsigned over_floor(const P& pack) const {
        unsigned bits = 0;
#pragma unroll
        for (int item = 0; item < P::kSize; ++item) {
            if (float(pack.items[item]) > rule.floor) bits |= 1 << item;
        }
        return bits;
    }

    // Visits the candidates among `bits`, which mark packs `step` apart from a row's `first`. They
    // are few, and reading them again from the cache keeps this code out of the unrolled loops.
    template <class Bits, class Visit>
    __device__ void visit(Bits bits, int row, int first, int step, Visit visit) const {
        for (; bits; bits &= bits - 1) {
            const unsigned bit = __ffsll(bits) - 1;
            const int column = (first + bit / P::kSize * step) * P::kSize + bit % P::kSize;
            const int index = row * columns + column;
            const float score = reinterpret_cast<const typename P::Item*>(packs)[index];
            if (rule.considers(column)) visit(make_key(score, index));
        }
    }

    // The head among a row's keys under `below`, found by `lanes` lanes. The whole warp calls this,
    // with a negative row where it has none.
    __device__ Key head(int row, int lanes, Key below) const {
        const int start = row * packs_across();
        const int count = row < 0 ? 0 : min(packs_across(), size / P::kSize - start);
        const P* own = packs + start;
        Key best = 0;
        int found = 0;
        for (int first = threadIdx.x & (lanes - 1); first < count; first += kInFlight * lanes) {
            P loaded[kInFlight] = {};
#pragma unroll
            for (int item = 0; item < kInFlight; ++item) {
                if (first + item * lanes < count) loaded[item] = own[first + item * lanes];
            }
            std::conditional_t<(kInFlight * P::kSize > 32), uint64_t, uint32_t> bits = 0;
#pragma unroll
            for (int item = 0; item < kInFlight; ++item) {
                if (first + item * lanes >= count) continue;
                bits |= decltype(bits)(over_floor(loaded[item])) << item * P::kSize;
            }
            visit(bits, row, first, lanes, [&](Key key) {
                if (key >= below) return;
                best = max(best, key);
                ++found;
            });
        }
        if (!__any_sync(kWholeWarp, found)) return 0;
        best = warp_reduce(best, Max(), lanes);
        found = warp_reduce(found, Sum(), lanes);
        if (!found || !(rule.every || rule.admits(index_of(best) - row * columns))) return 0;
        return rule.every && found > 1 ? best : best & ~kHasMore;
    }
};

constexpr int kHeadThreads = 256;

// `Problem::rows<P>(image)` gives an image's ScoreRows.
template <class P, class Problem>
__global__ void __launch_bounds__(kHeadThreads)
    find_heads(const __grid_constant__ Problem problem, int rows, int lanes, Key* heads) {
    const unsigned row = (blockIdx.x * kHeadThreads + threadIdx.x) >> (__ffs(lanes) - 1);
    const auto scores = problem.template rows<P>(blockIdx.y);
    const Key head = scores.head(row < rows ? int(row) : -1, lanes, kAboveAll);
    if (row < rows && !(threadIdx.x & (lanes - 1))) heads[blockIdx.y * rows + row] = head;
}

// Fills `heads` [batch,rows].
template <class P, class Problem>
void launch_find_heads(const Problem& problem, int batch, int rows, int columns, Key* heads,
                       cudaStream_t stream) {
    const int lanes = decltype(problem.template rows<P>(0))::lanes_for(columns);
    launch(find_heads<P, Problem>,
           {dim3(ceil_div(rows, kHeadThreads / lanes), batch), kHeadThreads}, stream, problem, rows,
           lanes, heads);
}

struct RowRankingMemory {
    RankingMemory ranking;
    int opened[kRun];
    int opened_count;
};

// The runs of one image, for a block of kRun threads. It uses up the heads.
template <class P, class Rule>
class RowRanking {
public:
    __device__ RowRanking(RowRankingMemory& memory, const ScoreRows<P, Rule>& scores, Key* heads)
        : memory_(memory), scores_(scores), heads_(heads) {}

    __device__ bool done() const { return below_ == kLowest; }

    __device__ Run next() {
        renew_heads();
        if (threadIdx.x == 0) memory_.opened_count = 0;
        const auto heads = [&](auto visit) {
            for_each_loaded<9>(
                scores_.rows(), [&](int row) { return heads_[row]; },
                [&](Key head, int) { visit(head); });
        };
        Run run = gather(memory_.ranking, heads, kLowest, below_);
        const bool has_more = run.key & kHasMore;
        if (has_more) {
            memory_.opened[atomicAdd(&memory_.opened_count, 1)] =
                index_of(run.key) / scores_.columns;
        }
        opened_ = __syncthreads_count(has_more);
        if (opened_) run = open_rows(has_more ? 0 : run.key, run.cut);
        below_ = run.cut;
        return sorted(memory_.ranking, run);
    }

private:
    // Gathers again, from the opened rows and the heads that were alone in theirs.
    __device__ Run open_rows(Key lone_head, Key cut) {
        const int across = scores_.packs_across(), last = scores_.size / P::kSize - 1;
        const auto place = [&](int item) {
            return unsigned(memory_.opened[item / across] * across) + item % across;
        };
        const auto source = [&](auto visit) {
            visit(lone_head);
            for_each_loaded<2>(
                opened_ * across,
                [&](int item) { return scores_.packs[min(place(item), unsigned(last))]; },
                [&](const P& pack, int item) {
                    if (place(item) > last) return;
                    const int row = memory_.opened[item / across];
                    scores_.visit(scores_.over_floor(pack), row, item % across, 0, visit);
                });
        };
        return gather(memory_.ranking, source, cut, below_);
    }

    // The rows that the last run opened may have candidates left.
    __device__ void renew_heads() {
        const int lanes = scores_.lanes_for(scores_.columns);
        for (int first = 0; first < opened_; first += kRun / lanes) {
            const int item = first + threadIdx.x / lanes;
            const int row = item < opened_ ? memory_.opened[item] : -1;
            const Key head = scores_.head(row, lanes, below_);
            if (row >= 0 && threadIdx.x % lanes == 0) heads_[row] = head;
        }
    }

    RowRankingMemory& memory_;
    const ScoreRows<P, Rule> scores_;
    Key* const heads_;
    Key below_ = kAboveAll;
    int opened_ = 0;
};

}  // namespace detectd
