// The boxes that NMS has kept, and whether they suppress another.
#pragma once

#include "kernels/common.cuh"

namespace detectd {

struct Overlap {
    float iou;
    // Added to every width and height: 1 where corners are inclusive pixels.
    float offset;

    // Rounds where torchvision and the twin do, with no fused multiply, so all three agree exactly.
    __device__ bool operator()(float4 a, float4 b) const {
        const float2 common = sides(a, b);
        if (common.x <= 0 || common.y <= 0) return false;
        const float shared = __fmul_rn(common.x, common.y);
        return shared / (area(a) + area(b) - shared) > iou;
    }

    // Of the intersection. They are not positive if there is none.
    __device__ float2 sides(float4 a, float4 b) const {
        return {fminf(a.z, b.z) - fmaxf(a.x, b.x) + offset,
                fminf(a.w, b.w) - fmaxf(a.y, b.y) + offset};
    }

    __device__ float area(float4 box) const {
        return __fmul_rn(box.z - box.x + offset, box.w - box.y + offset);
    }

    // But for rounding, two boxes overlap too much if their intersection exceeds their two shares.
    __device__ float share(float4 box) const {
        return fmaxf(area(box), 0) * __fdividef(iou, 1 + iou);
    }
};

// Up to this many survivors stay in shared memory. More need a Survivors in the workspace.
constexpr int kNearSurvivors = 384;

struct Survivors {
    struct alignas(8) Tag {
        int group;
        float share;
    };
    float4* boxes;
    Tag* tags;

    // Room for `lists` lists of `limit`, where shared memory would not do.
    static Survivors take(Arena& arena, size_t lists, int limit) {
        const size_t count = limit > kNearSurvivors ? lists * limit : 0;
        return {arena.take<float4>(count), arena.take<Tag>(count)};
    }
    __device__ Survivors list(size_t index, int limit) const {
        return {boxes + index * limit, tags + index * limit};
    }

    // Whether one of the survivors from `first` to `end`, `step` apart, suppresses a box.
    __device__ bool strike(float4 box, int group, Overlap overlap, int first, int end,
                           int step) const {
        // Most of NMS's time in a crowd is this loop, so it has no division and no branch.
        float excess = -INFINITY;
#pragma unroll 4
        for (int kept = first; kept < end; kept += step) {
            const Tag tag = tags[kept];
            const float2 sides = overlap.sides(boxes[kept], box);
            const float share = tag.group == group ? tag.share : INFINITY;
            excess = fmaxf(excess, fmaxf(sides.x, 0) * sides.y - share);
        }
        // Near the threshold no term exceeds the box's area, so this is far beyond any rounding.
        const float area = overlap.area(box), gap = excess - overlap.share(box);
        if (fabsf(gap) > 1e-5f * area && area > 1e-15f && area < 1e15f && overlap.iou > 1e-6f) {
            return gap > 0;
        }
#pragma unroll 1
        for (int kept = first; kept < end; kept += step) {
            if (tags[kept].group == group && overlap(boxes[kept], box)) return true;
        }
        return false;
    }
};

}  // namespace detectd
