#include <cmath>

#include "kernels/region_pooling.cuh"

namespace detectd {
namespace {

// The two cells around a sample along one axis, and their weights.
struct Taps {
    int low, high;
    float low_weight, high_weight;
    bool inside;
};

struct Axis {
    float start, step, spacing, share;
    int samples, side;

    __device__ Axis(float first, float last, int bins, int side, int sampling_ratio, bool aligned)
        : start(first), step((aligned ? last - first : fmaxf(last - first, 1)) / bins), side(side) {
        samples = sampling_ratio ? sampling_ratio : int(ceilf(fmaxf(fminf(step, 2.0f * side), 0)));
        spacing = step / samples;
        share = 1.0f / samples;
    }

    __device__ Taps taps(int bin, int sample) const {
        const float point = start + bin * step + (sample + 0.5f) * spacing;
        const bool inside = point >= -1 && point <= side;
        const float held = fminf(fmaxf(point, 0), side - 1), weight = inside ? share : 0;
        const int low = held;
        const float high_weight = (held - low) * weight;
        return {low, min(low + 1, side - 1), weight - high_weight, high_weight, inside};
    }
};

struct Region {
    Axis across, down;

    template <class Read>
    __device__ float4 operator()(int row, int column, Read read) const {
        float4 sum = {};
        for (int sample_y = 0; sample_y < down.samples; ++sample_y) {
            const Taps y = down.taps(row, sample_y);
            if (!y.inside) continue;
            const int top = y.low * across.side, bottom = y.high * across.side;
#pragma unroll 2
            for (int sample_x = 0; sample_x < across.samples; ++sample_x) {
                const Taps x = across.taps(column, sample_x);
                sum = add_scaled(sum, read(top + x.low), y.low_weight * x.low_weight);
                sum = add_scaled(sum, read(top + x.high), y.low_weight * x.high_weight);
                sum = add_scaled(sum, read(bottom + x.low), y.high_weight * x.low_weight);
                sum = add_scaled(sum, read(bottom + x.high), y.high_weight * x.high_weight);
            }
        }
        return sum;
    }
};

struct Aligner {
    int sampling_ratio;
    bool aligned;
    float canonical_size, canonical_level, first_level;
    float scales[kMostLevels];

    __device__ int level(float4 roi, const Pyramid& pyramid) const {
        const float size = sqrtf((roi.z - roi.x) * (roi.w - roi.y));
        const float octave = floorf(canonical_level + log2f(size / canonical_size) + 1e-6f);
        return fminf(fmaxf(octave - first_level, 0), pyramid.count - 1);
    }

    __device__ Region region(float4 roi, int index, const Level& level, Bins bins) const {
        const auto cell = [&](float pixel) { return pixel * scales[index] - (aligned ? 0.5f : 0); };
        return {{cell(roi.x), cell(roi.z), bins.width, level.width, sampling_ratio, aligned},
                {cell(roi.y), cell(roi.w), bins.height, level.height, sampling_ratio, aligned}};
    }
};

Shapes shapes(const Attributes& attributes, const Shapes& in) {
    require(attributes.reals("scales").size() == in.size() - 2,
            "scales must have a value for each of the ", in.size() - 2, " levels");
    return pooling_shapes(attributes, in);
}

void run(const Call& call) {
    const Attributes& given = call.attributes;
    const std::vector<float> scales = given.reals("scales");
    Aligner aligner{given.integer("sampling_ratio"),   given.flag("aligned"),
                    given.real("canonical_size"),      float(given.integer("canonical_level")),
                    -std::round(std::log2(scales[0])), {}};
    std::copy(scales.begin(), scales.end(), aligner.scales);
    launch_pooling(aligner, Pooling::of(call), call);
}

const Row row({
    "DetectdRoiAlign",
    "Bilinear pooling of regions, each from the level that suits its size, as torchvision's "
    "`MultiScaleRoIAlign`. A region that is past the count or not finite gives zeros.",
    {{"rois", Float, "[N,R,4]", "x1, y1, x2, y2 in input pixels."},
     {"count", Int, "[N,1]", ""},
     {"level", Feature, "[N,C,h,w]", "Finest first.", Repeated}},
    {{"pooled", Feature, "[N,R,C,height,width]", ""}},
    joined(
        Bins::attributes(),
        {reals("scales", "Each level's cells per input pixel.").at_least(FLT_MIN),
         integer("sampling_ratio", "Samples along a bin's side; 0 takes one for each cell.")
             .within(0, 1024)
             .otherwise(0),
         flag("aligned", "Shift regions by half a cell."),
         real("canonical_size", "A region of this size goes to the canonical level.")
             .at_least(FLT_MIN)
             .otherwise(224),
         integer("canonical_level", "The level whose scale is 2 to the minus this.").otherwise(4)}),
    "At most 8 levels. With `sampling_ratio` 0, a bin's samples along a side are at most twice "
    "the map's cells.",
    shapes,
    run,
    pooling_workspace,
});

}  // namespace
}  // namespace detectd
