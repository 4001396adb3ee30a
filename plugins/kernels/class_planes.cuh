// Turns a head's class planes [C,cells] into rows of scores [cells,C], through shared memory so
// that reads and writes are both contiguous.
#pragma once

#include "kernels/common.cuh"

namespace detectd {

// A block takes kTileCells cells. Thread t reads cell t % kTileCells, and shares out its classes
// with the other threads of that cell.
constexpr int kTileCells = 64;
constexpr int kTileThreads = 256;

// `planes` is at the first class of the tile's first cell, and `rows` at that cell's row. `score`
// maps a value of the thread's own cell to its score. The whole block calls this.
template <class P, class Score>
__device__ void planes_to_rows(const typename P::Item* __restrict__ planes, int plane_size,
                               int cells, int classes, P* __restrict__ rows, Score score) {
    constexpr int kSharers = kTileThreads / kTileCells;
    constexpr int kAtOnce = 24 / P::kSize;
    // The odd length spreads a warp's cells over the banks.
    constexpr int kChunk = kSharers * kAtOnce;
    __shared__ P tile[kTileCells][kChunk + 1];

    const int cell = threadIdx.x % kTileCells, sharer = threadIdx.x / kTileCells;
    const int across = classes / P::kSize;
    for (int first = 0; first < across; first += kChunk) {
        const int count = min(kChunk, across - first), own = cell < cells ? count : 0;
        typename P::Item loaded[kAtOnce][P::kSize] = {};
#pragma unroll
        for (int step = 0; step < kAtOnce; ++step) {
            const int pack = sharer + step * kSharers;
            if (pack >= own) break;
#pragma unroll
            for (int item = 0; item < P::kSize; ++item) {
                loaded[step][item] = planes[((first + pack) * P::kSize + item) * plane_size + cell];
            }
        }
        if (first > 0) __syncthreads();
#pragma unroll
        for (int step = 0; step < kAtOnce; ++step) {
            const int pack = sharer + step * kSharers;
            if (pack >= own) break;
            P scores;
#pragma unroll
            for (int item = 0; item < P::kSize; ++item)
                scores.items[item] = score(loaded[step][item]);
            tile[cell][pack] = scores;
        }
        __syncthreads();
        for (unsigned index = threadIdx.x; index < cells * count; index += kTileThreads) {
            const unsigned row = index / count, pack = index % count;
            rows[row * across + first + pack] = tile[row][pack];
        }
    }
}

}  // namespace detectd
