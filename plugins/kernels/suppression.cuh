// Greedy NMS by one block of kRun threads, over candidates that arrive in order a run at a time.
#pragma once

#include "kernels/ranking.cuh"

namespace detectd {

struct Overlap {
    float iou;
    // Added to every width and height: 1 where corners are inclusive pixels.
    float offset;

    // Rounds where torchvision and the twin do, with no fused multiply, so all three agree exactly.
    __device__ bool operator()(float4 a, float4 b) const {
        const float width = fminf(a.z, b.z) - fmaxf(a.x, b.x) + offset;
        const float height = fminf(a.w, b.w) - fmaxf(a.y, b.y) + offset;
        if (width <= 0 || height <= 0) return false;
        const float shared = __fmul_rn(width, height);
        return shared / (area(a) + area(b) - shared) > iou;
    }

    __device__ float area(float4 box) const {
        return __fmul_rn(box.z - box.x + offset, box.w - box.y + offset);
    }
};

// Up to this many survivors stay in shared memory. More need a Survivors in the workspace.
constexpr int kNearSurvivors = 384;

struct Survivors {
    float4* boxes;
    int* groups;

    // Room for `lists` lists of `limit`, where shared memory would not do.
    static Survivors take(Arena& arena, size_t lists, int limit) {
        const size_t count = limit > kNearSurvivors ? lists * limit : 0;
        return {arena.take<float4>(count), arena.take<int>(count)};
    }
    __device__ Survivors list(size_t index, int limit) const {
        return {boxes + index * limit, groups + index * limit};
    }
};

struct SuppressionMemory {
    float4 boxes[kRun];
    float4 kept_boxes[kNearSurvivors];
    int groups[kRun];
    int kept_groups[kNearSurvivors];
    unsigned beaten_by[32];
    bool has_work[32];
    unsigned struck;
    unsigned surviving;
};

class Suppression {
public:
    // `far` is used only if `limit` is over kNearSurvivors.
    __device__ Suppression(SuppressionMemory& memory, Survivors far, int limit, Overlap overlap)
        : memory_(memory),
          kept_(limit > kNearSurvivors ? far : Survivors{memory.kept_boxes, memory.kept_groups}),
          limit_(limit),
          overlap_(overlap) {}

    __device__ int count() const { return min(count_, limit_); }
    __device__ bool full() const { return count_ >= limit_; }

    // Thread i offers the i-th of `count` candidates. Boxes compete within a group, and a negative
    // group withdraws one. Returns the candidate's place among the survivors, or -1.
    __device__ int offer(float4 box, int group, int count) {
        // In a crowd, the first survivors of earlier runs strike nearly all of a later one.
        const int screened = min(count_, kMostScreened);
        if (threadIdx.x >= count) group = -1;
        for (int kept = 0; kept < screened && group >= 0 && overlap_.iou < 1; ++kept) {
            if (strikes(kept, box, group)) group = -1;
        }
        memory_.boxes[threadIdx.x] = box;
        memory_.groups[threadIdx.x] = group;
        const bool has_work = __any_sync(kWholeWarp, group >= 0);
        if (threadIdx.x % 32 == 0) memory_.has_work[threadIdx.x / 32] = has_work;
        if (threadIdx.x == 0) memory_.struck = 0;
        __syncthreads();
        unsigned warps = __ballot_sync(kWholeWarp, memory_.has_work[threadIdx.x % 32]);
        if (!warps) __syncthreads();  // No warp may start another offer while one still reads this.
        int place = -1;
        for (; warps && !full(); warps &= warps - 1) {
            const int first = 32 * (__ffs(warps) - 1);
            compare(first, screened);
            __syncthreads();
            if (threadIdx.x / 32 == first / 32) place = settle();
            __syncthreads();
            count_ += __popc(memory_.surviving);
        }
        return place;
    }

private:
    static constexpr int kMostScreened = 128;

    __device__ bool strikes(int kept, float4 box, int group) const {
        return kept_.groups[kept] == group && overlap_(kept_.boxes[kept], box);
    }

    // Each lane takes one of 32 candidates. The warps share out the survivors so far, and each also
    // takes one of the 32 as a rival of those before it.
    __device__ void compare(int first, int screened) {
        const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
        const float4 box = memory_.boxes[first + lane];
        const int group = memory_.groups[first + lane];
        bool struck = false, beats = false;
        if (overlap_.iou < 1 && group >= 0) {
            for (int kept = screened + warp; kept < count_; kept += 32) {
                struck |= strikes(kept, box, group);
            }
            beats = lane < warp && memory_.groups[first + warp] == group &&
                    overlap_(box, memory_.boxes[first + warp]);
        }
        const unsigned struck_lanes = __ballot_sync(kWholeWarp, struck);
        const unsigned beating_lanes = __ballot_sync(kWholeWarp, beats);
        if (lane == 0) {
            if (struck_lanes) atomicOr(&memory_.struck, struck_lanes);
            memory_.beaten_by[warp] = beating_lanes;
        }
    }

    // The warp that offered the 32 decides among them. Each step makes at least one more lane
    // final, so the fixed point is the greedy result; it takes two or three steps, not 32.
    __device__ int settle() {
        const int lane = threadIdx.x % 32, group = memory_.groups[threadIdx.x];
        const bool alive = group >= 0 && !(memory_.struck >> lane & 1);
        const unsigned rivals = memory_.beaten_by[lane];
        unsigned surviving = 0, before;
        do {
            before = surviving;
            surviving = __ballot_sync(kWholeWarp, alive && !(rivals & before));
        } while (surviving != before);
        __syncwarp();
        if (lane == 0) {
            memory_.surviving = surviving;
            memory_.struck = 0;
        }
        const int place = count_ + __popc(surviving & ((1u << lane) - 1));
        if (!(surviving >> lane & 1) || place >= limit_) return -1;
        kept_.boxes[place] = memory_.boxes[threadIdx.x];
        kept_.groups[place] = group;
        return place;
    }

    SuppressionMemory& memory_;
    const Survivors kept_;
    const int limit_;
    const Overlap overlap_;
    int count_ = 0;
};

}  // namespace detectd
