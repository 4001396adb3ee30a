// Turns a head's class planes [C,cells] into rows of scores [cells,C], through shared memory so
// that reads and writes are both contiguous.
#pragma once

#include "kernels/common.cuh"

namespace detectd {

// A block takes a tile of cells and classes. Thread t reads cell t % kTileCells, and shares out its
// classes with the other threads of that cell.
constexpr int kTileCells = 64;
constexpr int kTileClasses = 80;
constexpr int kTileSharers = 5;
constexpr int kTileThreads = kTileCells * kTileSharers;

// Blocks go by tile of cells, image, and tile of classes.
inline Grid tile_grid(int cell_tiles, int batch, int classes) {
    return {dim3(cell_tiles, batch, ceil_div(classes, kTileClasses)), kTileThreads};
}

// Whether this is the one thread that does its cell's other work, in a tile of `cells`.
__device__ inline bool leads_cell(int cells) { return threadIdx.x < cells && blockIdx.z == 0; }

// A thread's classes of its own cell. Those from `count` on are repeats, and are not stored.
struct CellValues {
    static constexpr int kMost = kTileClasses / kTileSharers;
    float items[kMost];
    int count;

    template <class Function>
    __device__ void map(Function function) {
#pragma unroll
        for (float& item : items) item = function(item);
    }
};

// `box_planes` and `planes` are at the first of a box's four channels and at the first class, for
// the tile's first cell, and `rows` at that cell's row. `score` turns CellValues into scores, in
// place. The whole block calls this, and gets each cell's box channels, read along the way.
template <class P, class Score, class T = typename P::Item>
__device__ float4 planes_to_rows(const T* __restrict__ box_planes, const T* __restrict__ planes,
                                 int plane_size, int cells, int classes, P* __restrict__ rows,
                                 Score score) {
    constexpr int kPacks = kTileClasses / P::kSize, kOwn = kPacks / kTileSharers;
    // The odd length spreads a warp's cells over the banks.
    __shared__ P tile[kTileCells][kPacks + 1];
    __shared__ float box[kTileSharers][kTileCells];

    const int cell = threadIdx.x % kTileCells, sharer = threadIdx.x / kTileCells;
    const int across = classes / P::kSize, first = blockIdx.z * kPacks;
    const int count = min(kPacks, across - first);
    // Past an edge a thread repeats the last cell or pack: with no branch, its loads all overlap.
    planes += min(cell, cells - 1);
    const T box_channel = box_planes[min(sharer, 3) * plane_size + min(cell, cells - 1)];
    CellValues values;
    values.count = (count - sharer * kOwn) * P::kSize;
#pragma unroll
    for (int step = 0; step < kOwn; ++step) {
        const int label = (first + min(sharer * kOwn + step, count - 1)) * P::kSize;
#pragma unroll
        for (int item = 0; item < P::kSize; ++item) {
            values.items[step * P::kSize + item] = planes[(label + item) * plane_size];
        }
    }
    score(values);
#pragma unroll
    for (int step = 0; step < kOwn; ++step) {
        P scores;
#pragma unroll
        for (int item = 0; item < P::kSize; ++item) {
            scores.items[item] = values.items[step * P::kSize + item];
        }
        tile[cell][sharer * kOwn + step] = scores;
    }
    box[sharer][cell] = box_channel;
    __syncthreads();
#pragma unroll
    for (int step = 0; step < kOwn; ++step) {
        const unsigned index = threadIdx.x + step * kTileThreads;
        const int row = index / kPacks, pack = index % kPacks;
        if (row < cells && pack < count) rows[row * across + first + pack] = tile[row][pack];
    }
    return {box[0][cell], box[1][cell], box[2][cell], box[3][cell]};
}

}  // namespace detectd
