// Darknet's heads, [N, A * (5 + classes), H, W], cut into tiles of one anchor's cells.
#pragma once

#include "kernels/class_planes.cuh"

namespace detectd {

// One anchor of one head.
struct Anchor {
    const void* channels;
    int image_stride;
    int columns, cells;
    int first_box, first_tile;
    // In pixels.
    float width, height, cell_width, cell_height;
    float scale_x_y;
};

// As many as one launch takes.
struct Anchors {
    static constexpr int kMost = 16;
    Anchor items[kMost];
    int count = 0;
    int tiles = 0;
    int box_count;
    int classes;
};

// A thread's cell, in a tile_grid.
template <class T>
struct AnchorCell {
    const Anchor& anchor;
    int first, count, own;
    const T* channels;
    int first_box;

    __device__ explicit AnchorCell(const Anchors& anchors) : anchor(find(anchors)) {
        first = (blockIdx.x - anchor.first_tile) * kTileCells;
        count = min(kTileCells, anchor.cells - first);
        own = min(int(threadIdx.x) % kTileCells, count - 1);
        channels =
            static_cast<const T*>(anchor.channels) + blockIdx.y * anchor.image_stride + first;
        first_box = blockIdx.y * anchors.box_count + anchor.first_box + first;
    }

    __device__ float operator[](int channel) const {
        return channels[channel * anchor.cells + own];
    }
    __device__ bool writes_box() const { return leads_cell(count); }

    // From an offset in the cell and a size in anchors.
    __device__ void write_box(float4* boxes, float x, float y, float width, float height) const {
        const int row = (first + own) / anchor.columns, column = (first + own) % anchor.columns;
        boxes[first_box + own] =
            to_corners((column + x) * anchor.cell_width, (row + y) * anchor.cell_height,
                       width * anchor.width, height * anchor.height);
    }

    // Returns the cell's x, y, w and h, as the head has them.
    template <class P, class Score>
    __device__ float4 write_scores(P* scores, int classes, Score score) const {
        return planes_to_rows(channels, channels + 5 * anchor.cells, anchor.cells, count, classes,
                              scores + first_box * (classes / P::kSize), score);
    }

private:
    __device__ static const Anchor& find(const Anchors& anchors) {
        int index = anchors.count - 1;
        while (anchors.items[index].first_tile > blockIdx.x) --index;
        return anchors.items[index];
    }
};

// The shapes of the boxes and scores, from the attributes `classes` and `anchors`.
inline Shapes anchor_shapes(const Attributes& attributes, const Shapes& heads) {
    const int64_t classes = attributes.integer("classes");
    Dim anchors = 0, boxes = 0;
    for (const Shape& head : heads) {
        require(head[1].multiple_of(5 + classes), "a head's ", head[1],
                " channels are not a multiple of 5 + ", classes, " classes");
        anchors = anchors + head[1] / (5 + classes);
        boxes = boxes + head[1] / (5 + classes) * head[2] * head[3];
    }
    const int64_t given = attributes.reals("anchors").size();
    require((anchors * 2).is(given), "anchors has ", given, " values, but ", anchors,
            " anchors need two each");
    return {{heads[0][0], boxes, 4}, {heads[0][0], boxes, classes}};
}

// Calls `start(anchors, grid)` for each launch that the heads need. `adjust(anchor, head)` can
// change an anchor, whose size is as the attribute gives it.
template <class Adjust, class Start>
void for_each_launch(const Call& call, size_t head_count, Adjust adjust, Start start) {
    const std::vector<float> sizes = call.attributes.reals("anchors");
    const Tensor& boxes = call.outputs[0];
    Anchors anchors;
    anchors.box_count = boxes.dim(1);
    anchors.classes = call.attributes.integer("classes");
    size_t done = 0;
    int first_box = 0;
    for (size_t index = 0; index < head_count; ++index) {
        const Tensor& head = call.inputs[index];
        const int cells = head.dim(2) * head.dim(3);
        const size_t plane_bytes = size_t(cells) * (head.type == DataType::Float16 ? 2 : 4);
        for (int channel = 0; channel < head.dim(1); channel += 5 + anchors.classes) {
            Anchor& anchor = anchors.items[anchors.count++];
            anchor = {head.as<char>() + channel * plane_bytes,
                      head.dim(1) * cells,
                      head.dim(3),
                      cells,
                      first_box,
                      anchors.tiles,
                      sizes[done],
                      sizes[done + 1],
                      call.attributes.real("width") / head.dim(3),
                      call.attributes.real("height") / head.dim(2),
                      1};
            adjust(anchor, index);
            done += 2;
            first_box += cells;
            anchors.tiles += ceil_div(cells, kTileCells);
            if (anchors.count == Anchors::kMost || done == sizes.size()) {
                start(anchors, tile_grid(anchors.tiles, boxes.dim(0), anchors.classes));
                anchors.count = anchors.tiles = 0;
            }
        }
    }
}

}  // namespace detectd
