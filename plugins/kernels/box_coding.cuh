// The arithmetic of turning a network's offsets into boxes.
#pragma once

#include "kernels/common.cuh"

namespace detectd {

// torchvision's limit on a box's growth: log(1000 / 16).
constexpr double kMaxLogScale = 4.135166556742356;

template <class T>
__device__ float4 widen(Pack<T, 4> pack) {
    return make_float4(pack.items[0], pack.items[1], pack.items[2], pack.items[3]);
}

// The first four values of an attribute that must have four.
inline float4 four(const Attributes& attributes, const char* name) {
    const std::vector<float> values = attributes.reals(name);
    require(values.size() == 4, name, " must have 4 values, not ", values.size());
    return make_float4(values[0], values[1], values[2], values[3]);
}

// Unlike fminf and fmaxf, these keep a NaN, so that its box is dropped later and not repaired.
__device__ inline float at_most(float value, float high) { return value > high ? high : value; }
__device__ inline float at_least(float value, float low) { return value < low ? low : value; }

__device__ inline float4 clipped(float4 box, float4 bounds) {
    const auto x = [&](float value) { return at_most(at_least(value, bounds.x), bounds.z); };
    const auto y = [&](float value) { return at_most(at_least(value, bounds.y), bounds.w); };
    return make_float4(x(box.x), y(box.y), x(box.z), y(box.w));
}

// Shifts an anchor by `move.x` and `move.y` of its size, and scales it by the others' exponentials.
__device__ inline float4 move_centre(float4 anchor, float4 move, float max_log_scale = INFINITY) {
    const float width = anchor.z - anchor.x, height = anchor.w - anchor.y;
    return to_corners(move.x * width + (anchor.x + width / 2),
                      move.y * height + (anchor.y + height / 2),
                      expf(at_most(move.z, max_log_scale)) * width,
                      expf(at_most(move.w, max_log_scale)) * height);
}

// How both stages of Faster R-CNN refine a box.
struct Refinement {
    float4 weights;
    float max_log_scale, min_size;
    // 1 where a box includes its last pixel.
    float extra;

    explicit Refinement(const Attributes& attributes, bool inclusive = false)
        : weights(four(attributes, "weights")),
          max_log_scale(attributes.real("max_log_scale")),
          min_size(attributes.real("min_size")),
          extra(inclusive) {}

    // `placement` is the image's x, y, width and height.
    __device__ float4 apply(float4 anchor, float4 deltas, const int* placement) const {
        const float4 move = make_float4(deltas.x / weights.x, deltas.y / weights.y,
                                        deltas.z / weights.z, deltas.w / weights.w);
        const float x = placement[0], y = placement[1];
        return clipped(move_centre(anchor, move, max_log_scale),
                       make_float4(x, y, x + placement[2] - extra, y + placement[3] - extra));
    }

    __device__ bool keeps(float4 box) const {
        return box.z - box.x + extra >= min_size && box.w - box.y + extra >= min_size;
    }

    static std::vector<Attribute> attributes(float centre_weight, float size_weight,
                                             double min_size) {
        return {reals("weights", "The deltas x, y, width and height are divided by these.")
                    .at_least(FLT_MIN)
                    .otherwise(centre_weight, centre_weight, size_weight, size_weight),
                real("max_log_scale", "The limit on a size's delta.").otherwise(kMaxLogScale),
                real("min_size", "A clipped box with a shorter side is dropped.")
                    .at_least(0)
                    .otherwise(min_size)};
    }
};

// For rows that are made of other operators' ports or attributes.
template <class T>
std::vector<T> joined(std::vector<T> first, const std::vector<T>& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
}

}  // namespace detectd
