// A region proposal network's heads, and the boxes that they predict.
#pragma once

#include "kernels/box_coding.cuh"

namespace detectd {

constexpr int kMostHeads = 8;
constexpr int kMostAnchors = 128;

// One level. A candidate's index is (anchor * height + y) * width + x.
struct Head {
    const void* objectness;
    const void* deltas;
    int objectness_size;
    int width, area, size;
    int first_anchor;
    float stride_x, stride_y;
};

struct Heads {
    Refinement refinement;
    const int* placements;
    int placement_stride;
    int count = 0;
    Head levels[kMostHeads] = {};
    float4 anchors[kMostAnchors] = {};

    explicit Heads(const Call& call)
        : refinement(call.attributes, call.attributes.flag("caffe")),
          placements(call.inputs[0].as<int>()),
          placement_stride(call.inputs[0].dim(0) > 1 ? 4 : 0) {
        const std::vector<float> corners = call.attributes.reals("anchors");
        const std::vector<float> strides = call.attributes.reals("strides");
        for (size_t at = 0; at < corners.size(); at += 4) {
            anchors[at / 4] = {corners[at], corners[at + 1], corners[at + 2], corners[at + 3]};
        }
        for (int first_anchor = 0; count < int(call.inputs.size()) / 2; ++count) {
            const Tensor &objectness = call.inputs[2 * count + 1],
                         &deltas = call.inputs[2 * count + 2];
            const int area = deltas.dim(2) * deltas.dim(3), per_cell = deltas.dim(1) / 4;
            levels[count] = {objectness.data,
                             deltas.data,
                             objectness.dim(1) * area,
                             deltas.dim(3),
                             area,
                             per_cell * area,
                             first_anchor,
                             strides[2 * count],
                             strides[2 * count + 1]};
            first_anchor += per_cell;
        }
    }

    // The last of an image's objectness is the foreground's, whether or not a background precedes
    // it.
    template <class T>
    __device__ float score(int image, const Head& head, int index) const {
        return static_cast<const T*>(
            head.objectness)[(image + 1) * head.objectness_size - head.size + index];
    }

    template <class T>
    __device__ float4 box(int image, const Head& head, int index) const {
        const int anchor = index / head.area, cell = index % head.area;
        const T* deltas = static_cast<const T*>(head.deltas) +
                          (image * head.size + anchor * head.area) * 4 + cell;
        const float x = cell % head.width * head.stride_x, y = cell / head.width * head.stride_y;
        const float4 base = anchors[head.first_anchor + anchor];
        return refinement.apply(
            make_float4(base.x + x, base.y + y, base.z + x, base.w + y),
            make_float4(deltas[0], deltas[head.area], deltas[2 * head.area], deltas[3 * head.area]),
            placements + image * placement_stride);
    }

    // `inputs` are the placement, and each level's objectness and deltas.
    static void check(const Attributes& attributes, const Shapes& inputs) {
        Refinement{attributes};
        const size_t count = inputs.size() / 2, corners = attributes.reals("anchors").size();
        require(count <= kMostHeads, "there are more than ", kMostHeads, " levels");
        require(corners <= 4 * kMostAnchors, "there are more than ", kMostAnchors, " anchors");
        require(attributes.reals("strides").size() == 2 * count,
                "strides must have an x and a y for each of the ", count, " levels");
        require(inputs[0][0].is(1) || inputs[0][0].is(inputs[1][0]), "placement ", inputs[0],
                " needs one row, or one for each of ", inputs[1][0], " images");
        Dim channels = 0;
        for (size_t level = 0; level < count; ++level) {
            const Shape &objectness = inputs[2 * level + 1], &deltas = inputs[2 * level + 2];
            require((deltas[1].is(objectness[1] * 4) || deltas[1].is(objectness[1] * 2)) &&
                        deltas[1].multiple_of(4) && deltas[2].is(objectness[2]) &&
                        deltas[3].is(objectness[3]),
                    "deltas ", deltas, " do not suit objectness ", objectness);
            channels = channels + deltas[1];
        }
        require(channels.is(corners), "anchors must have ", channels, " values, not ", corners);
    }
};

}  // namespace detectd
