// One lane's share of a row of scores, loaded at once, with a mark on each score over a floor.
#pragma once

#include "kernels/common.cuh"

namespace detectd {

template <class P>
struct RowPart {
    // Four lanes take a row of 80 FP32 scores, and two one of FP16.
    static constexpr int kPacks = 5;
    static constexpr int kScores = kPacks * P::kSize;

    P loaded[kPacks] = {};
    std::conditional_t<(kScores > 32), uint64_t, uint32_t> marks = 0;
    int row, first, step;

    // Takes packs `step` apart, from the `first` of a row that has `count`.
    __device__ RowPart(const P* packs, int row, int first, int step, int count, float floor)
        : row(row), first(first), step(step) {
#pragma unroll
        for (int pack = 0; pack < kPacks; ++pack) {
            if (first + pack * step < count) loaded[pack] = packs[first + pack * step];
        }
#pragma unroll
        for (int pack = 0; pack < kPacks; ++pack) {
            unsigned own = 0;
#pragma unroll
            for (int item = 0; item < P::kSize; ++item) {
                if (float(loaded[pack].items[item]) > floor) own |= 1 << item;
            }
            if (first + pack * step < count) marks |= decltype(marks)(own) << pack * P::kSize;
        }
    }

    __device__ int column(unsigned mark) const {
        return (first + mark / P::kSize * step) * P::kSize + mark % P::kSize;
    }

    struct Place {
        float score;
        int column;
    };

    // The highest marked score; of equal ones, the first.
    __device__ Place highest() const {
        float best = -INFINITY;
        int chosen = 0;
#pragma unroll
        for (int mark = 0; mark < kScores; ++mark) {
            const float score = loaded[mark / P::kSize].items[mark % P::kSize];
            if ((marks >> mark & 1) && score > best) best = score, chosen = mark;
        }
        return {best, column(chosen)};
    }
};

}  // namespace detectd
