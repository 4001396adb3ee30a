#include "kernels/class_planes.cuh"

namespace detectd {
namespace {

constexpr int kThreads = 256;
constexpr int kMostStrides = 8;
enum class Activation { None, Sigmoid, Softmax };

template <bool kSigmoid>
__device__ float activate(float value) {
    return kSigmoid ? sigmoid(value) : value;
}

// The channels of every box, in either layout.
template <class T>
struct Channels {
    const T* values;
    int image_stride, box_stride, channel_stride;

    __device__ const T* of(int image, int box) const {
        return values + image * image_stride + box * box_stride;
    }
};

struct BoxCode {
    bool corners;
    float scale_x, scale_y;
    int grid_count;
    struct {
        int first, columns, stride;
    } grids[kMostStrides];

    __device__ float4 decode(float x, float y, float w, float h, int box) const {
        if (grid_count) {
            int level = grid_count - 1;
            while (grids[level].first > box) --level;
            const auto& grid = grids[level];
            x = (x + (box - grid.first) % grid.columns) * grid.stride;
            y = (y + (box - grid.first) / grid.columns) * grid.stride;
            w = expf(w) * grid.stride;
            h = expf(h) * grid.stride;
        }
        x *= scale_x, y *= scale_y, w *= scale_x, h *= scale_y;
        return corners ? make_float4(x, y, w, h) : to_corners(x, y, w, h);
    }
};

template <class T>
struct Head {
    // `rest` starts at the objectness, if there is one.
    Channels<T> box, rest;
    BoxCode code;
    int box_count, classes, logit_count;
    bool objectness;
    float4* boxes;

    template <bool kSigmoid>
    __device__ float weight(int image, int index) const {
        return objectness ? activate<kSigmoid>(*rest.of(image, index)) : 1;
    }
    __device__ const T* logits(int image, int index) const {
        return rest.of(image, index) + objectness * rest.channel_stride;
    }
    __device__ float4 read_box(int image, int index) const {
        const T* raw = box.of(image, index);
        const int step = box.channel_stride;
        return {raw[0], raw[step], raw[2 * step], raw[3 * step]};
    }
    __device__ void write_box(int image, int index, float4 raw) const {
        boxes[image * box_count + index] = code.decode(raw.x, raw.y, raw.z, raw.w, index);
    }
};

template <class P, bool kSigmoid>
__global__ void __launch_bounds__(kTileThreads)
    decode_planes(const __grid_constant__ Head<typename P::Item> head, P* scores) {
    const int image = blockIdx.y, first = blockIdx.x * kTileCells;
    const int count = min(kTileCells, head.box_count - first);
    const float weight = head.template weight<kSigmoid>(
        image, first + min(int(threadIdx.x) % kTileCells, count - 1));
    const float4 raw = planes_to_rows(
        head.box.of(image, first), head.logits(image, first), head.box_count, count, head.classes,
        scores + (image * head.box_count + first) * (head.classes / P::kSize),
        [&](CellValues& values) {
            values.map([&](float value) { return activate<kSigmoid>(value) * weight; });
        });
    if (leads_cell(count)) head.write_box(image, first + threadIdx.x, raw);
}

// A thread makes one pack of scores.
template <class P, bool kSigmoid>
__global__ void __launch_bounds__(kThreads)
    decode_rows(const __grid_constant__ Head<typename P::Item> head, P* __restrict__ scores) {
    const unsigned across = head.classes / P::kSize, index = blockIdx.x * kThreads + threadIdx.x;
    const int image = blockIdx.y, box = index / across, position = index % across;
    if (box >= head.box_count) return;
    const auto* logits = head.logits(image, box) + position * P::kSize;
    P pack;
#pragma unroll
    for (int item = 0; item < P::kSize; ++item) pack.items[item] = logits[item];
    const float weight = head.template weight<kSigmoid>(image, box);
#pragma unroll
    for (auto& item : pack.items) item = activate<kSigmoid>(item) * weight;
    scores[image * head.box_count * across + index] = pack;
    if (position == 0) head.write_box(image, box, head.read_box(image, box));
}

// A warp takes one box.
template <class T>
__global__ void __launch_bounds__(kThreads)
    decode_softmax(const __grid_constant__ Head<T> head, T* __restrict__ scores) {
    const int image = blockIdx.y, box = blockIdx.x * (kThreads / 32) + threadIdx.x / 32;
    const int lane = threadIdx.x % 32;
    if (box >= head.box_count) return;
    const T* logits = head.logits(image, box);
    const auto logit = [&](int label) { return float(logits[label * head.rest.channel_stride]); };
    float largest = -INFINITY, sum = 0;
    for (int label = lane; label < head.logit_count; label += 32)
        largest = fmaxf(largest, logit(label));
    largest = warp_reduce(largest, Max());
    for (int label = lane; label < head.logit_count; label += 32)
        sum += __expf(logit(label) - largest);
    const float weight = head.template weight<false>(image, box) / warp_reduce(sum, Sum());
    scores += (image * head.box_count + box) * head.classes;
    for (int label = lane; label < head.classes; label += 32) {
        scores[label] = __expf(logit(label) - largest) * weight;
    }
    if (lane == 0) head.write_box(image, box, head.read_box(image, box));
}

// Sets `cells` to the number of boxes that the strides describe.
BoxCode code_of(const Attributes& given, int64_t& cells) {
    const int width = given.integer("width"), height = given.integer("height");
    const std::vector<int> strides = given.integers("strides");
    const bool normalized = given.flag("normalized");
    require(strides.size() <= kMostStrides, "there are at most ", kMostStrides, " strides");
    require((width && height) || (!normalized && strides.empty()),
            "normalized and strides need a width and a height");
    BoxCode code{
        given.flag("corners"), normalized ? width : 1.0f, normalized ? height : 1.0f, 0, {}};
    cells = 0;
    for (int stride : strides) {
        code.grids[code.grid_count++] = {int(cells), ceil_div(width, stride), stride};
        cells += int64_t(ceil_div(width, stride)) * ceil_div(height, stride);
    }
    return code;
}

Shapes shapes(const Attributes& attributes, const Shapes& inputs) {
    const int channel_axis = attributes.flag("channels_first") ? 1 : 2;
    const Shape &head = inputs.front(), &rest = inputs.back();
    const Dim boxes = head[3 - channel_axis];
    const int64_t classes = attributes.integer("classes");
    const int64_t needed = (inputs.size() == 1 ? 4 : 0) + attributes.flag("objectness") + classes;
    require(head[channel_axis].at_least(4), "head ", head, " has no room for a box");
    require(rest[channel_axis].at_least(needed), classes, " classes need ", needed,
            " channels, but there are ", rest[channel_axis]);
    require(rest[3 - channel_axis].is(boxes), "head ", head, " and logits ", rest,
            " differ in boxes");
    int64_t cells;
    if (code_of(attributes, cells).grid_count) {
        require(boxes.is(cells), "the strides give ", cells, " cells, but there are ", boxes,
                " boxes");
    }
    return {{head[0], boxes, 4}, {head[0], boxes, classes}};
}

void run(const Call& call) {
    const Attributes& given = call.attributes;
    const Tensor &rest = call.inputs.back(), &scores = call.outputs[1];
    const int batch = scores.dim(0), boxes = scores.dim(1), classes = scores.dim(2);
    const bool planar = given.flag("channels_first"), objectness = given.flag("objectness");
    const int skipped = call.inputs.size() == 1 ? 4 : 0;
    const auto activation = Activation(given.integer("activation"));
    const bool logistic = activation == Activation::Sigmoid;
    with_pack(scores.type, classes, [&](auto pack) {
        using P = decltype(pack);
        using T = typename P::Item;
        const auto channels = [&](const Tensor& tensor, int first) {
            const int step = planar ? boxes : 1;
            return Channels<T>{tensor.as<T>() + first * step, tensor.size() / batch,
                               planar ? 1 : tensor.dim(2), step};
        };
        int64_t cells;
        const Head<T> head{channels(call.inputs[0], 0),
                           channels(rest, skipped),
                           code_of(given, cells),
                           boxes,
                           classes,
                           rest.dim(planar ? 1 : 2) - skipped - objectness,
                           objectness,

                           call.outputs[0].as<float4>()};
        if (activation == Activation::Softmax) {
            launch(decode_softmax<T>, {dim3(ceil_div(boxes, kThreads / 32), batch), kThreads},
                   call.stream, head, scores.as<T>());
        } else if (planar) {
            launch(logistic ? decode_planes<P, true> : decode_planes<P, false>,
                   tile_grid(ceil_div(boxes, kTileCells), batch, classes), call.stream, head,
                   scores.as<P>());
        } else {
            const int packs = boxes * (classes / P::kSize);
            launch(logistic ? decode_rows<P, true> : decode_rows<P, false>,
                   {dim3(ceil_div(packs, kThreads), batch), kThreads}, call.stream, head,
                   scores.as<P>());
        }
    });
}

const Row row({
    "DetectdDenseDecode",
    "Splits the head of an exported detector (YOLOv5 to 11, YOLOX, DETR, RT-DETR) into boxes and "
    "scores. Boxes keep their order, so the `indices` of NMS find their mask coefficients.",
    {{"head", Feature, "[N,boxes,channels] or [N,channels,boxes]",
      "A box, an objectness if there is one, the classes, and further channels that are skipped."},
     {"logits", Feature, "[N,boxes,channels] or [N,channels,boxes]",
      "If given, everything after the box is read from here.", Optional}},
    {{"boxes", Float, "[N,B,4]", "Corners in pixels."},
     {"scores", Feature, "[N,B,classes]", "Times the objectness, if there is one."}},
    {integer("classes", "").at_least(1), flag("channels_first", "The second layout, YOLOv8's."),
     flag("objectness", "An objectness follows the box."),
     integer("activation",
             "0: none. 1: a sigmoid of the objectness and classes. 2: a softmax over the classes "
             "and all further channels.")
         .within(0, 2)
         .otherwise(0),
     flag("corners", "A box is x1, y1, x2, y2, not a centre and a size."),
     flag("normalized", "A box is a fraction of the width and height."),
     integers("strides",
              "YOLOX's grids: a centre is (xy + cell) * stride, and a size e^wh * stride.")
         .at_least(1)
         .otherwise(),
     integer("width", "Of the network's input.").within(0, 1 << 20).otherwise(0),
     integer("height", "Of the network's input.").within(0, 1 << 20).otherwise(0)},
    "At most 8 strides.",
    shapes,
    run,
});

}  // namespace
}  // namespace detectd
