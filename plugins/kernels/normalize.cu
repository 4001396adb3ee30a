#include <algorithm>

#include "kernels/common.cuh"

namespace detectd {
namespace {

constexpr int kThreads = 512;
constexpr int kCacheLine = 128;
// The blocks that share one image with `across_spatial`.
constexpr int kMostParts = 128;
// The images between one's sum and its scaling: enough that blocks seldom wait.
constexpr int kLag = 3;
constexpr int kInFlight = 4;

struct Problem {
    const float* scales;
    bool shared_scale;
    float epsilon;
    int channels;
    // Of one plane, in packs.
    int length;

    __device__ float scale(int channel) const { return scales[shared_scale ? 0 : channel]; }
};

// A thread keeps this many packs in registers, so that up to 512 channels are read only once.
template <class P>
constexpr int kKept = std::min<int>(32, kCacheLine / sizeof(P));

// A block takes `lanes` packs of every plane. Its threads form rows, which share out the channels.
template <class P>
__global__ void __launch_bounds__(2 * kThreads)
    across_channels(Problem problem, int lanes, const P* __restrict__ input,
                    P* __restrict__ output) {
    __shared__ float sums[P::kSize][2 * kThreads];
    const int rows = blockDim.x / lanes, lane = threadIdx.x % lanes, row = threadIdx.x / lanes;
    const int position = blockIdx.x * lanes + lane, length = problem.length;
    const int channels = position < length ? problem.channels : 0;
    input += blockIdx.y * problem.channels * length + position;
    output += blockIdx.y * problem.channels * length + position;

    P kept[kKept<P>];
    const auto for_each_pack = [&](auto use) {
#pragma unroll
        for (int item = 0; item < kKept<P>; ++item) {
            if (row + item * rows < channels) use(kept[item], row + item * rows);
        }
        for (int channel = row + kKept<P> * rows; channel < channels; channel += rows) {
            use(input[channel * length], channel);
        }
    };
#pragma unroll
    for (int item = 0; item < kKept<P>; ++item) {
        if (row + item * rows < channels) kept[item] = input[(row + item * rows) * length];
    }
    float totals[P::kSize] = {};
    for_each_pack([&](P pack, int) {
#pragma unroll
        for (int at = 0; at < P::kSize; ++at) {
            const float value = pack.items[at];
            totals[at] += value * value;
        }
    });
#pragma unroll
    for (int at = 0; at < P::kSize; ++at) sums[at][threadIdx.x] = totals[at];
    __syncthreads();
    for (int at = row; at < P::kSize; at += rows) {
        float total = 0;
        for (int other = 0; other < rows; ++other) total += sums[at][other * lanes + lane];
        sums[at][lane] = rsqrtf(total + problem.epsilon);
    }
    __syncthreads();
#pragma unroll
    for (int at = 0; at < P::kSize; ++at) totals[at] = sums[at][lane];
    for_each_pack([&](P pack, int channel) {
        const float scale = problem.scale(channel);
#pragma unroll
        for (int at = 0; at < P::kSize; ++at)
            pack.items[at] = float(pack.items[at]) * totals[at] * scale;
        output[channel * length] = pack;
    });
}

// Every thread gets the same sum, in a fixed order.
__device__ float block_sum(float value) {
    __shared__ float sums[kThreads / 32];
    const int lane = threadIdx.x % 32;
    value = warp_reduce(value, Sum());
    if (lane == 0) sums[threadIdx.x / 32] = value;
    __syncthreads();
    return warp_reduce(lane < kThreads / 32 ? sums[lane] : 0, Sum());
}

// No arithmetic gives this NaN.
constexpr unsigned kUnsummed = ~0u;

// A ticket counter, then the sums of every image's parts. All their bits begin set.
size_t workspace(const Call& call) {
    return call.attributes.flag("across_spatial") * sizeof(int) *
           (1 + kMostParts * size_t(call.inputs[0].dim(0)));
}

// The cache is asked to drop these first, so that it keeps what is still to be read again.
template <class P>
using Bits = std::conditional_t<
    sizeof(P) == 16, int4,
    std::conditional_t<sizeof(P) == 8, int2, std::conditional_t<sizeof(P) == 4, int, short>>>;

template <class P>
__device__ P load_last_time(const P* from) {
    const Bits<P> bits = __ldcs(reinterpret_cast<const Bits<P>*>(from));
    return reinterpret_cast<const P&>(bits);
}

template <class P>
__device__ void store_and_forget(P* to, P pack) {
    __stcs(reinterpret_cast<Bits<P>*>(to), reinterpret_cast<const Bits<P>&>(pack));
}

// A block sums its part of one image, then scales that part of an earlier one, which is still in
// the cache. It waits only for the sums of earlier tickets, which are made before any wait.
template <class P>
__global__ void __launch_bounds__(kThreads)
    across_image(Problem problem, int batch, int parts, unsigned* progress, const P* input,
                 P* output) {
    __shared__ int ticket;
    if (threadIdx.x == 0) ticket = atomicAdd(progress, 1) + 1;
    __syncthreads();
    volatile unsigned* sums = progress + 1;
    const int summed = ticket / parts, scaled = summed - kLag;
    const unsigned size = problem.channels * problem.length, step = parts * kThreads;
    const unsigned first = ticket % parts * kThreads + threadIdx.x;
    if (summed < batch) {
        float total = 0;
#pragma unroll kInFlight
        for (unsigned at = first; at < size; at += step) {
            const P pack = input[summed * size + at];
            for (const float value : pack.items) total += value * value;
        }
        total = block_sum(total);
        if (threadIdx.x == 0) sums[ticket] = __float_as_uint(total);
        __syncthreads();
    }
    if (scaled < 0) return;
    unsigned sum = 0;
    if (threadIdx.x < parts) {
        while ((sum = sums[scaled * parts + threadIdx.x]) == kUnsummed) __nanosleep(100);
    }
    const float inverse = rsqrtf(block_sum(__uint_as_float(sum)) + problem.epsilon);
    for (unsigned start = first; start < size; start += kInFlight * step) {
        P packs[kInFlight];
#pragma unroll
        for (unsigned item = 0, at = start; item < kInFlight; ++item, at += step) {
            if (at < size) packs[item] = load_last_time(input + scaled * size + at);
        }
#pragma unroll
        for (unsigned item = 0, at = start; item < kInFlight; ++item, at += step) {
            if (at >= size) break;
            const float scale = problem.scale(at / problem.length);
            for (auto& value : packs[item].items) value = float(value) * inverse * scale;
            store_and_forget(output + scaled * size + at, packs[item]);
        }
    }
}

template <class P>
void launch_with(const Call& call) {
    const Tensor &in = call.inputs[0], &scales = call.inputs[1];
    const Problem problem{scales.as<float>(), scales.size() == 1, call.attributes.real("epsilon"),
                          in.dim(1), in.dim(2) * in.dim(3) / P::kSize};
    P* output = call.outputs[0].as<P>();
    if (call.attributes.flag("across_spatial")) {
        const int size = problem.channels * problem.length;
        const int batch = in.dim(0);
        const int parts = std::min(ceil_div(size, kInFlight * kThreads), kMostParts);
        cudaMemsetAsync(call.workspace, 0xFF, workspace(call), call.stream);
        return launch(across_image<P>, {dim3(parts * (batch + kLag)), kThreads}, call.stream,
                      problem, batch, parts, static_cast<unsigned*>(call.workspace), in.as<P>(),
                      output);
    }
    // As wide as the registers allow, and at least a cache line or a warp.
    int lanes = kKept<P>;
    while (lanes < kThreads && kThreads / (2 * lanes) * kKept<P> >= problem.channels) lanes *= 2;
    // Planes that begin within a line share one at each edge of a block, so those blocks are wider.
    const int widening = problem.length * sizeof(P) % kCacheLine ? 2 : 1;
    lanes *= widening;
    launch(across_channels<P>,
           {dim3(ceil_div(problem.length, lanes), in.dim(0)), dim3(widening * kThreads)},
           call.stream, problem, lanes, in.as<P>(), output);
}

void run(const Call& call) {
    const Tensor& in = call.inputs[0];
    const int area = in.dim(2) * in.dim(3);
    // SSD300's map of 38 x 38 is a multiple of four halves, but not of eight.
    if (in.type == DataType::Float16 && area % 8 == 4) return launch_with<Pack<__half, 4>>(call);
    with_pack(in.type, area, [&](auto pack) { launch_with<decltype(pack)>(call); });
}

Shapes shapes(const Attributes&, const Shapes& in) { return {in[0]}; }

const Row row({
    "DetectdNormalize",
    "The L2 normalisation of SSD: `x / sqrt(sum(x^2) + epsilon) * scale`, summed in FP32.",
    {{"features", Feature, "[N,C,H,W]", ""}, {"scales", Float, "[1] or [C]", ""}},
    {{"normalized", Feature, "[N,C,H,W]", ""}},
    {flag("across_spatial", "Sum over the whole image, not over each cell's channels."),
     real("epsilon", "").at_least(0).otherwise(1e-10)},
    "",
    shapes,
    run,
    workspace,
});

}  // namespace
}  // namespace detectd
