#include <cmath>

#include "kernels/priors.cuh"

namespace detectd {
namespace {

PriorGrid grid_of(const Attributes& attributes, int level, int levels, int width, int height) {
    const auto scale_of = [&](int index) {
        const double least = attributes.real("min_scale"), most = attributes.real("max_scale");
        return index == levels ? 1 : least + (most - least) * index / std::max(levels - 1, 1);
    };
    PriorGrid grid{width, height, make_float2(1.0 / width, 1.0 / height),
                   0.5f,  false,  four(attributes, "variances")};
    const auto add = [&](double side, double ratio) {
        grid.add(side * std::sqrt(ratio), side / std::sqrt(ratio));
    };
    const double scale = scale_of(level);
    if (level == 0 && attributes.flag("reduce_first")) {
        add(0.1, 1);
        add(scale, 2);
        add(scale, 0.5);
    } else {
        for (const float ratio : attributes.reals("aspect_ratios")) add(scale, ratio);
        add(std::sqrt(scale * scale_of(level + 1)), 1);
    }
    return grid;
}

Shapes shapes(const Attributes& attributes, const Shapes& in) {
    Dim count = 0;
    for (size_t level = 0; level < in.size(); ++level) {
        const int per_cell = grid_of(attributes, level, in.size(), 1, 1).per_cell;
        count = count + in[level][2] * in[level][3] * per_cell;
    }
    return {{1, 2, count, 4}};
}

void run(const Call& call) {
    int first = 0, level = 0;
    for (const Tensor& map : call.inputs) {
        const PriorGrid grid =
            grid_of(call.attributes, level++, call.inputs.size(), map.dim(3), map.dim(2));
        launch_priors(grid, call.outputs[0], first, call.stream);
        first += grid.count();
    }
}

const Row row({
    "DetectdGridAnchor",
    "The anchors of the SSD in TensorFlow's Object Detection API. A cell has a box for each aspect "
    "ratio, and a square between its level's scale and the next.",
    {{"level", Feature, "[N,c,h,w]", "Finest first. Only their shapes are read.", Repeated}},
    {{"priors", Float, "[1,2,B,4]", "Normalised corners of all levels, then variances."}},
    {real("min_scale", "Of the first level.").at_least(FLT_MIN).otherwise(0.2),
     real("max_scale", "Of the last level.").at_least(FLT_MIN).otherwise(0.95),
     reals("aspect_ratios", "Width over height.")
         .at_least(FLT_MIN)
         .otherwise(1, 2, 1 / 2.0, 3, 1 / 3.0),
     flag("reduce_first", "The first level has instead a square of 0.1, and ratios 2 and 1/2.",
          true),
     variances_attribute()},
    "At most 127 aspect ratios.",
    shapes,
    run,
});

}  // namespace
}  // namespace detectd
