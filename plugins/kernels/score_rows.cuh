// Ranks an image's whole matrix of scores while reading most of it only once.
//
// A pass over the whole GPU leaves each row's best key: its head. The best candidates can only be
// in the rows with the best heads, so the image's one block reads the heads and then just those
// rows. No list of candidates is made, so none can overflow.
#pragma once

#include "kernels/ranking.cuh"
#include "kernels/row_part.cuh"

namespace detectd {

// A head's spare bit is clear only if its row has no other candidate.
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

    __host__ __device__ static int lanes_for(int columns) {
        int lanes = 1;
        while (lanes < 32 && lanes * Part::kPacks * P::kSize < columns) lanes *= 2;
        return lanes;
    }
    __device__ int rows() const { return (unsigned(size) + columns - 1) / columns; }

    // Calls `visit(key)` for a row's candidates that score over `floor`. `lanes` lanes share the
    // row.
    template <class Visit>
    __device__ void for_each_key(int row, int lanes, float floor, Visit visit) const {
        for_each_part(row, lanes, floor, [&](const Part& part) { visit_part(part, visit); });
    }

    // The head among a row's keys under `below`, found by `lanes` lanes. The whole warp calls this,
    // with a negative row where it has none.
    __device__ Key head(int row, int lanes, Key below) const {
        Key best = 0;
        int found = 0;
        for_each_part(row, lanes, rule.floor, [&](const Part& part) {
            const auto count = [&](Key key, int weight) {
                if (key >= below) return false;
                best = max(best, key);
                found += weight;
                return true;
            };
            // Of many, the highest alone will do unless it is passed over. The others may not all
            // be candidates, but a row opened for nothing does no harm.
            if (__popcll(part.marks) > 2) {
                const auto [score, column] = part.highest();
                if (rule.considers(column) && count(make_key(score, row * columns + column), 2))
                    return;
            }
            visit_part(part, [&](Key key) { count(key, 1); });
        });
        if (!__any_sync(kWholeWarp, found)) return 0;
        best = warp_reduce(best, Max(), lanes);
        found = warp_reduce(found, Sum(), lanes);
        if (!found || !(rule.every || rule.admits(index_of(best) - row * columns))) return 0;
        return rule.every && found > 1 ? best : best & ~kHasMore;
    }

private:
    using Part = RowPart<P>;

    template <class Use>
    __device__ void for_each_part(int row, int lanes, float floor, Use use) const {
        const int across = columns / P::kSize, start = row * across;
        const int count = row < 0 ? 0 : min(across, size / P::kSize - start);
        for (int first = threadIdx.x & (lanes - 1); first < count; first += Part::kPacks * lanes) {
            const Part part(packs + start, row, first, lanes, count, floor);
            if (part.marks) use(part);
        }
    }

    // Marks are few, and reading their scores again from the cache keeps this loop rolled up.
    template <class Visit>
    __device__ void visit_part(const Part& part, Visit visit) const {
        for (auto marks = part.marks; marks; marks &= marks - 1) {
            const int column = part.column(__ffsll(marks) - 1), index = part.row * columns + column;
            const float score = reinterpret_cast<const typename P::Item*>(packs)[index];
            if (rule.considers(column)) visit(make_key(score, index));
        }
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
    // The first run comes from at most `rows` rows. Opening rows is the costly step, so a caller
    // that expects to stop early asks for few.
    __device__ RowRanking(RowRankingMemory& memory, const ScoreRows<P, Rule>& scores, Key* heads,
                          int rows = kRun)
        : memory_(memory), scores_(scores), heads_(heads), rows_(rows) {}

    __device__ bool done() const { return below_ == kLowest; }

    __device__ Run next() {
        renew_heads();
        if (threadIdx.x == 0) memory_.opened_count = 0;
        const auto heads = [&](auto visit) {
            for_each_loaded<9>(
                scores_.rows(), [&](int row) { return heads_[row]; },
                [&](Key head, int) { visit(head); });
        };
        Run run = gather(memory_.ranking, heads, kLowest, below_, rows_);
        const int taken = run.count;
        const bool has_more = run.key & kHasMore;
        if (has_more) {
            memory_.opened[atomicAdd(&memory_.opened_count, 1)] =
                index_of(run.key) / scores_.columns;
        }
        opened_ = __syncthreads_count(has_more);
        if (opened_) run = open_rows(has_more ? 0 : run.key, run.cut);
        below_ = run.cut;
        // At this run's yield of candidates for each row, the next should just fit.
        rows_ = opened_ ? min(max(taken * (kRun * 3 / 4) / max(run.count, 1), kFewestRows), kRun)
                        : kRun;
        return sorted(memory_.ranking, run);
    }

private:
    static constexpr int kFewestRows = 128;

    // Gathers again, from the opened rows and the heads that were alone in theirs.
    __device__ Run open_rows(Key lone_head, Key cut) {
        // Two steps under the cut's score, since one step under 0 is -0, which is no lower.
        const float floor = fmaxf(scores_.rule.floor, score_of(cut - (2ull << 32)));
        const int lanes = scores_.lanes_for(scores_.columns), shift = __ffs(lanes) - 1;
        const auto source = [&](auto visit) {
            visit(lone_head);
            for (int item = threadIdx.x >> shift; item < opened_; item += kRun >> shift) {
                scores_.for_each_key(memory_.opened[item], lanes, floor, visit);
            }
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
    int rows_;
    int opened_ = 0;
};

}  // namespace detectd
