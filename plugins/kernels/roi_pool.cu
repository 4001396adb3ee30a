#include "kernels/roi_pool.cuh"

namespace detectd {
namespace {

// Corners are held to this many cells, so that the integers cannot overflow.
constexpr float kReach = 1 << 22;

struct Axis {
    int first, side;
    float step;

    __device__ static int cell(float point) { return roundf(fminf(fmaxf(point, -kReach), kReach)); }

    __device__ Axis(float start, float end, int bins, int side)
        : first(cell(start)), side(side), step(float(max(cell(end) - first + 1, 1)) / bins) {}

    __device__ int begin(int bin) const { return max(first + int(floorf(bin * step)), 0); }
    __device__ int end(int bin) const { return min(first + int(ceilf((bin + 1) * step)), side); }
};

__device__ float4 largest(float4 a, float4 b) {
    return {fmaxf(a.x, b.x), fmaxf(a.y, b.y), fmaxf(a.z, b.z), fmaxf(a.w, b.w)};
}

struct Region {
    Axis across, down;

    template <class Read>
    __device__ float4 operator()(int row, int column, Read read) const {
        const int left = across.begin(column), right = across.end(column);
        const int top = down.begin(row), bottom = down.end(row);
        if (left >= right || top >= bottom) return {};
        float4 best = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
        // Four loads are in flight at a time. Reading a bin's last cells twice changes no maximum.
        for (int y = top; y < bottom; y += 2) {
            const int upper = y * across.side, lower = min(y + 1, bottom - 1) * across.side;
#pragma unroll 1
            for (int x = left; x < right; x += 2) {
                const int next = min(x + 1, right - 1);
                best = largest(best, largest(largest(read(upper + x), read(upper + next)),
                                             largest(read(lower + x), read(lower + next))));
            }
        }
        return best;
    }
};

struct MaxPooler {
    float scale;

    __device__ int level(float4, const Pyramid&) const { return 0; }

    __device__ Region region(float4 roi, int, const Level& level, Bins bins) const {
        return {{roi.x * scale, roi.z * scale, bins.width, level.width},
                {roi.y * scale, roi.w * scale, bins.height, level.height}};
    }
};

void run(const Call& call) { launch_roi_pool(Pooling::of(call), call); }

const Row row({
    "DetectdRoiPool",
    "Max pooling of regions, as in Fast R-CNN and torchvision. A bin off the map is zero, and so "
    "is "
    "a region that is past the count or not finite.",
    {{"rois", Float, "[N,R,4]", "x1, y1, x2, y2 in input pixels."},
     {"count", Int, "[N,1]", ""},
     {"features", Feature, "[N,C,H,W]", ""}},
    {{"pooled", Feature, "[N,R,C,height,width]", ""}},
    roi_pool_attributes(),
    "",
    pooling_shapes,
    run,
    pooling_workspace,
});

}  // namespace

std::vector<Attribute> roi_pool_attributes() {
    return joined(Bins::attributes(), {real("scale", "Cells per input pixel.").at_least(FLT_MIN)});
}

void launch_roi_pool(const Pooling& pooling, const Call& call) {
    launch_pooling(MaxPooler{call.attributes.real("scale")}, pooling, call);
}

}  // namespace detectd
