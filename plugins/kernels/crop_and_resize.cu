#include "kernels/region_pooling.cuh"

namespace detectd {
namespace {

struct Axis {
    float start, step, last;

    __device__ Axis(float from, float to, int samples, int side) : last(side - 1) {
        start = samples > 1 ? __fmul_rn(from, last) : __fmul_rn(0.5f * (from + to), last);
        step = samples > 1 ? (to - from) * last / (samples - 1) : 0;
    }

    // Not fused, as in TensorFlow: the rounding decides if a sample on the edge is on the map.
    __device__ float point(int sample) const { return start + __fmul_rn(sample, step); }
    __device__ bool holds(float point) const { return point >= 0 && point <= last; }
};

__device__ float4 blend(float4 from, float4 to, float way) {
    return add_scaled(from, add_scaled(to, from, -1), way);
}

struct Region {
    Axis across, down;
    int width;
    float extrapolation;

    template <class Read>
    __device__ float4 operator()(int row, int column, Read read) const {
        const float x = across.point(column), y = down.point(row);
        if (!across.holds(x) || !down.holds(y)) {
            return {extrapolation, extrapolation, extrapolation, extrapolation};
        }
        const int left = x, right = ceilf(x), top = y, bottom = ceilf(y);
        const auto line = [&](int at) {
            return blend(read(at * width + left), read(at * width + right), x - left);
        };
        return blend(line(top), line(bottom), y - top);
    }
};

struct Cropper {
    float extrapolation;

    __device__ int level(float4, const Pyramid&) const { return 0; }

    __device__ Region region(float4 roi, int, const Level& level, Bins bins) const {
        return {{roi.y, roi.w, bins.width, level.width},
                {roi.x, roi.z, bins.height, level.height},
                level.width,
                extrapolation};
    }
};

void run(const Call& call) {
    launch_pooling(Cropper{call.attributes.real("extrapolation")}, Pooling::of(call), call);
}

const Row row({
    "DetectdCropAndResize",
    "TensorFlow's bilinear crops, whose outer samples lie on the region's edges. A region that is "
    "past the count or not finite gives zeros.",
    {{"rois", Float, "[N,R,4]",
      "y1, x1, y2, x2, where 0 and 1 are the centres of the first and last cells."},
     {"count", Int, "[N,1]", ""},
     {"features", Feature, "[N,C,H,W]", ""}},
    {{"crops", Feature, "[N,R,C,height,width]", ""}},
    joined(Bins::attributes(), {real("extrapolation", "A sample off the map.").otherwise(0)}),
    "",
    pooling_shapes,
    run,
    pooling_workspace,
});

}  // namespace
}  // namespace detectd
