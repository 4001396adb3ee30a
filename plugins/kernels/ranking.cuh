// One block takes the best of any number of candidates, in order, a run at a time.
//
// A candidate is a key that holds its score and its index, so no two are equal, and the order in
// which threads find them cannot change a result. Every function here is called by the whole block.
#pragma once

#include "kernels/common.cuh"

namespace detectd {

// The threads of the block, and the most keys in a run: one for each.
constexpr int kRun = 1024;

// From the top: the score's bits, made to sort as unsigned; the inverted index; one spare bit.
// Larger is better, and 0 is no candidate.
using Key = unsigned long long;
constexpr Key kAboveAll = ~0ull;

// The score must not be NaN.
__device__ inline Key make_key(float score, int index) {
    const unsigned bits = __float_as_uint(__fadd_rn(score, 0.0f));  // The sum makes -0 tie with 0.
    return Key(bits >> 31 ? ~bits : bits | 0x80000000) << 32 | ~(unsigned(index) << 1);
}

__device__ inline float score_of(Key key) {
    const unsigned bits = key >> 32;
    return __uint_as_float(bits >> 31 ? bits & 0x7fffffff : ~bits);
}

__device__ inline int index_of(Key key) { return ~unsigned(key) >> 1; }

struct RankingMemory {
    Key keys[kRun];
    int bins[kRun];
    Key highest[32], lowest[32];
    int sums[32];
    int count, full_bin, above_full_bin;
};

// The candidates from `cut` up. Thread i holds the i-th of them, or 0.
struct Run {
    Key key;
    int count;
    Key cut;
};

// The cut of a run that leaves no candidate behind.
constexpr Key kLowest = 1;

namespace detail {

__device__ inline int inclusive_sum(RankingMemory& memory, int value) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    for (int step = 1; step < 32; step *= 2) {
        const int before = __shfl_up_sync(kWholeWarp, value, step);
        if (lane >= step) value += before;
    }
    if (lane == 31) memory.sums[warp] = value;
    __syncthreads();
    return value + warp_reduce(lane < warp ? memory.sums[lane] : 0, Sum());
}

// Returns a cut with at most `most` keys above it, and at least half as many. Each histogram spans
// only the keys' actual range, from `low` to `high`, so the first nearly always finds one.
template <class Source>
__device__ Key find_cut(RankingMemory& memory, const Source& source, Key low, Key high, int most) {
    for (int above = 0;;) {
        const int shift = max(0, 54 - __clzll(high - low));
        memory.bins[threadIdx.x] = 0;
        __syncthreads();
        source([&](Key key) {
            if (key >= low && key <= high) atomicAdd(&memory.bins[(high - key) >> shift], 1);
        });
        __syncthreads();
        const int own = memory.bins[threadIdx.x];
        const int before = above + inclusive_sum(memory, own) - own;
        if (before <= most && before + own > most) {
            memory.full_bin = threadIdx.x;
            memory.above_full_bin = before;
        }
        __syncthreads();
        above = memory.above_full_bin;
        high -= Key(memory.full_bin) << shift;
        if (2 * above >= most) return high + 1;
        low = high - min(high - low, (1ull << shift) - 1);
    }
}

}  // namespace detail

// Takes the best keys from `cut` to under `below`, unsorted: all if there are at most `most`, else
// at least half that many. `source(visit)` calls `visit(key)` once for each key, on any thread, and
// may be called several times.
template <class Source>
__device__ Run gather(RankingMemory& memory, const Source& source, Key cut, Key below,
                      int most = kRun) {
    for (;;) {
        __syncthreads();
        if (threadIdx.x == 0) memory.count = 0;
        __syncthreads();
        Key high = 0, low = kAboveAll;
        source([&](Key key) {
            if (key < cut || key >= below) return;
            high = max(high, key);
            low = min(low, key);
            const int slot = atomicAdd(&memory.count, 1);
            if (slot < most) memory.keys[slot] = key;
        });
        __syncthreads();
        const int count = memory.count, lane = threadIdx.x % 32;
        if (count <= most) return {threadIdx.x < count ? memory.keys[threadIdx.x] : 0, count, cut};
        high = warp_reduce(high, Max());
        low = ~warp_reduce(~low, Max());
        if (lane == 0) {
            memory.highest[threadIdx.x / 32] = high;
            memory.lowest[threadIdx.x / 32] = low;
        }
        __syncthreads();
        high = warp_reduce(memory.highest[lane], Max());
        low = ~warp_reduce(~memory.lowest[lane], Max());
        cut = detail::find_cut(memory, source, low, high, most);
    }
}

// A bitonic sort, no larger than the run needs.
__device__ inline Run sorted(RankingMemory& memory, Run run) {
    const int thread = threadIdx.x;
    int size = 32;
    while (size < run.count) size *= 2;
    for (int span = 2; span <= size; span *= 2) {
        const auto exchange = [&](int step, Key other) {
            const bool keeps_larger = !(thread & span) == !(thread & step);
            if ((other > run.key) == keeps_larger) run.key = other;
        };
        int step = span / 2;
        for (; step >= 32; step /= 2) {
            __syncthreads();
            memory.keys[thread] = run.key;
            __syncthreads();
            exchange(step, memory.keys[thread ^ step]);
        }
        if (thread >= size) continue;
        for (; step > 0; step /= 2) exchange(step, __shfl_xor_sync(kWholeWarp, run.key, step));
    }
    return run;
}

// The next run in order. Start below kAboveAll, and go on below each cut until it is kLowest.
template <class Source>
__device__ Run next_run(RankingMemory& memory, const Source& source, Key below) {
    return sorted(memory, gather(memory, source, kLowest, below));
}

// Calls `use(load(i), i)` for each i under `count`, with several loads in flight for each thread.
template <int kInFlight, class Load, class Use>
__device__ void for_each_loaded(int count, Load load, Use use) {
    for (unsigned first = threadIdx.x; first < count; first += kInFlight * kRun) {
        decltype(load(0)) loaded[kInFlight] = {};
#pragma unroll
        for (int item = 0; item < kInFlight; ++item) {
            if (first + item * kRun < count) loaded[item] = load(first + item * kRun);
        }
#pragma unroll
        for (int item = 0; item < kInFlight; ++item) {
            if (first + item * kRun < count) use(loaded[item], int(first + item * kRun));
        }
    }
}

}  // namespace detectd
