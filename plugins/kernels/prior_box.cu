#include <algorithm>
#include <cmath>

#include "kernels/priors.cuh"

namespace detectd {
namespace {

constexpr int kThreads = 256;

__global__ void write_priors(const __grid_constant__ PriorGrid grid, float4* boxes,
                             float4* variances) {
    const unsigned index = blockIdx.x * kThreads + threadIdx.x, cell = index / grid.per_cell;
    if (index >= grid.count()) return;
    const float2 size = grid.sizes[index % grid.per_cell];
    const float4 box = to_corners((cell % grid.width + grid.offset) * grid.step.x,
                                  (cell / grid.width + grid.offset) * grid.step.y, size.x, size.y);
    boxes[index] = grid.clip ? clipped(box, make_float4(0, 0, 1, 1)) : box;
    variances[index] = grid.variances;
}

// Those other than 1, in Caffe's order.
std::vector<double> distinct_ratios(const Attributes& attributes) {
    std::vector<double> ratios = {1};
    for (const double ratio : attributes.reals("aspect_ratios")) {
        const auto same = [&](double seen) { return std::abs(ratio - seen) < 1e-6; };
        if (std::any_of(ratios.begin(), ratios.end(), same)) continue;
        ratios.push_back(ratio);
        if (attributes.flag("flip")) ratios.push_back(1 / ratio);
    }
    return {ratios.begin() + 1, ratios.end()};
}

PriorGrid grid_of(const Attributes& attributes, int width, int height) {
    const double across = attributes.integer("input_width");
    const double down = attributes.integer("input_height");
    const float step_x = attributes.real("step_x"), step_y = attributes.real("step_y");
    PriorGrid grid{
        width,
        height,
        make_float2(step_x ? step_x / across : 1.0 / width, step_y ? step_y / down : 1.0 / height),
        attributes.real("offset"),
        attributes.flag("clip"),
        four(attributes, "variances")};
    const auto least = attributes.reals("min_sizes"), most = attributes.reals("max_sizes");
    require(most.empty() || most.size() == least.size(),
            "max_sizes must have a value for each of min_sizes, or none");
    const auto add = [&](double size, double ratio) {
        grid.add(size * std::sqrt(ratio) / across, size / std::sqrt(ratio) / down);
    };
    for (size_t index = 0; index < least.size(); ++index) {
        add(least[index], 1);
        if (!most.empty()) add(std::sqrt(double(least[index]) * most[index]), 1);
        for (const double ratio : distinct_ratios(attributes)) add(least[index], ratio);
    }
    return grid;
}

Shapes shapes(const Attributes& attributes, const Shapes& in) {
    return {{1, 2, in[0][2] * in[0][3] * grid_of(attributes, 1, 1).per_cell, 4}};
}

void run(const Call& call) {
    const Tensor& features = call.inputs[0];
    launch_priors(grid_of(call.attributes, features.dim(3), features.dim(2)), call.outputs[0], 0,
                  call.stream);
}

const Row row({
    "DetectdPriorBox",
    "The default boxes of Caffe's SSD. For each minimum size, a cell has its square, the square of "
    "the geometric mean with its maximum size, and a box for each distinct aspect ratio.",
    {{"features", Feature, "[N,C,H,W]", "Only its shape is read."}},
    {{"priors", Float, "[1,2,H*W*P,4]",
      "Normalised corners, then variances. Those of several maps concatenate on axis 2."}},
    {integer("input_width", "").at_least(1), integer("input_height", "").at_least(1),
     reals("min_sizes", "In input pixels.").at_least(FLT_MIN),
     reals("max_sizes", "One for each minimum size, or none.").at_least(FLT_MIN).otherwise(),
     reals("aspect_ratios", "Width over height.").at_least(FLT_MIN).otherwise(),
     flag("flip", "Add each ratio's inverse.", true), flag("clip", "Clip the boxes to [0,1]."),
     real("step_x", "Input pixels between cells; 0 spreads the cells over the input.")
         .at_least(0)
         .otherwise(0),
     real("step_y", "Likewise.").at_least(0).otherwise(0),
     real("offset", "A cell's centre, in steps.").otherwise(0.5), variances_attribute()},
    "P, the boxes of a cell, is at most 128.",
    shapes,
    run,
});

}  // namespace

void launch_priors(const PriorGrid& grid, const Tensor& priors, int first, cudaStream_t stream) {
    float4* boxes = priors.as<float4>() + first;
    launch(write_priors, {dim3(ceil_div(grid.count(), kThreads)), kThreads}, stream, grid, boxes,
           boxes + priors.dim(2));
}

}  // namespace detectd
