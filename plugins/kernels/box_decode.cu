#include "kernels/box_decode.cuh"

namespace detectd {
namespace {

constexpr int kThreads = 256;
// A thread decodes the same box of this many images, with their loads in flight together.
constexpr int kImages = 4;

enum Code { kCorner, kCenterSize, kCornerSize, kTfCenter };

struct Decoder {
    int code;
    bool variance_in_target, clip;
    float scale_x, scale_y;

    __device__ float4 operator()(float4 move, float4 prior, float4 variance) const {
        if (code == kTfCenter) move = {move.y, move.x, move.w, move.z};
        if (!variance_in_target) {
            move = {move.x * variance.x, move.y * variance.y, move.z * variance.z,
                    move.w * variance.w};
        }
        float4 box;
        if (code == kCenterSize || code == kTfCenter) {
            box = move_centre(prior, move);
        } else {
            const float width = code == kCornerSize ? prior.z - prior.x : 1;
            const float height = code == kCornerSize ? prior.w - prior.y : 1;
            box = {prior.x + move.x * width, prior.y + move.y * height, prior.z + move.z * width,
                   prior.w + move.w * height};
        }
        if (clip) box = clipped(box, make_float4(0, 0, 1, 1));
        return {box.x * scale_x, box.y * scale_y, box.z * scale_x, box.w * scale_y};
    }
};

template <class T>
__global__ void decode(Decoder decoder, const Pack<T, 4>* __restrict__ offsets,
                       const float4* __restrict__ priors, float4* __restrict__ boxes, int batch,
                       int prior_count, int per_prior, bool shared_priors) {
    const unsigned index = blockIdx.x * kThreads + threadIdx.x, size = prior_count * per_prior;
    if (index >= size) return;
    const int first = blockIdx.y * kImages;
    Pack<T, 4> moves[kImages];
#pragma unroll
    for (int item = 0; item < kImages; ++item) {
        if (first + item < batch) moves[item] = offsets[(first + item) * size + index];
    }
    priors += index / per_prior;
    float4 prior, variance;
#pragma unroll
    for (int item = 0; item < kImages; ++item) {
        if (first + item >= batch) return;
        if (item == 0 || !shared_priors) {
            const int row = shared_priors ? 0 : 2 * (first + item);
            prior = priors[row * prior_count];
            variance = priors[(row + 1) * prior_count];
        }
        boxes[(first + item) * size + index] = decoder(widen(moves[item]), prior, variance);
    }
}

Shapes shapes(const Attributes&, const Shapes& in) { return {in[0]}; }

void run(const Call& call) {
    launch_box_decode(call.attributes, call.attributes.flag("clip"), call.inputs[0], call.inputs[1],
                      call.outputs[0].as<float4>(), call.stream);
}

const Row row({
    "DetectdBoxDecode",
    "SSD's offsets from its priors, as corner boxes.",
    {{"offsets", Feature, "[N,B,4] or [N,B,C,4]", ""}, priors_port()},
    {{"boxes", Float, "[N,B,4] or [N,B,C,4]", ""}},
    joined(box_decode_attributes(), {flag("clip", "Clip the boxes to [0,1], before scaling.")}),
    "",
    shapes,
    run,
});

}  // namespace

std::vector<Attribute> box_decode_attributes() {
    return {
        integer("code",
                "0 adds the offsets to the corners, and 2 does so in units of the prior's size. "
                "1 moves the centre and scales the size exponentially; 3 is 1 with TensorFlow's "
                "order, y, x, height, width.")
            .within(kCorner, kTfCenter)
            .otherwise(kCenterSize),
        flag("variance_in_target", "Do not multiply the offsets by the variances."),
        real("scale_x", "Multiplies every x, as to turn it into pixels.").otherwise(1),
        real("scale_y", "Multiplies every y.").otherwise(1)};
}

Port priors_port() {
    return {"priors", Float, "[1,2,B,4] or [N,2,B,4]", "Corners, then variances."};
}

void launch_box_decode(const Attributes& attributes, bool clip, const Tensor& offsets,
                       const Tensor& priors, float4* boxes, cudaStream_t stream) {
    const Decoder decoder{attributes.integer("code"), attributes.flag("variance_in_target"), clip,
                          attributes.real("scale_x"), attributes.real("scale_y")};
    const int batch = offsets.dim(0), count = offsets.dim(1);
    const int per_prior = offsets.rank() == 4 ? offsets.dim(2) : 1;
    const dim3 blocks(ceil_div(count * per_prior, kThreads), ceil_div(batch, kImages));
    with_type(offsets.type, [&](auto item) {
        using T = decltype(item);
        launch(decode<T>, {blocks, kThreads}, stream, decoder, offsets.as<Pack<T, 4>>(),
               priors.as<float4>(), boxes, batch, count, per_prior, priors.dim(0) == 1);
    });
}

}  // namespace detectd
