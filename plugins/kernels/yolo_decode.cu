#include "kernels/anchor_planes.cuh"

namespace detectd {
namespace {

template <class P, bool kNewCoords>
__global__ void __launch_bounds__(kTileThreads)
    decode(const __grid_constant__ Anchors anchors, float4* boxes, P* scores) {
    const AnchorCell<typename P::Item> cell(anchors);
    const auto activate = [](float value) { return kNewCoords ? value : sigmoid(value); };
    const float objectness = activate(cell[4]);
    const float4 raw = cell.write_scores(scores, anchors.classes, [&](CellValues& values) {
        values.map([&](float value) { return activate(value) * objectness; });
    });
    if (!cell.writes_box()) return;
    const auto offset = [&](float t) {
        return (activate(t) - 0.5f) * cell.anchor.scale_x_y + 0.5f;
    };
    const auto size = [](float t) { return kNewCoords ? 4 * t * t : expf(t); };
    cell.write_box(boxes, offset(raw.x), offset(raw.y), size(raw.z), size(raw.w));
}

Shapes shapes(const Attributes& attributes, const Shapes& heads) {
    const size_t scales = attributes.reals("scale_x_y").size();
    require(scales == 1 || scales == heads.size(), "scale_x_y has ", scales, " values for ",
            heads.size(), " heads");
    return anchor_shapes(attributes, heads);
}

void run(const Call& call) {
    const std::vector<float> scales = call.attributes.reals("scale_x_y");
    const Tensor& scores = call.outputs[1];
    for_each_launch(
        call, call.inputs.size(),
        [&](Anchor& anchor, size_t head) { anchor.scale_x_y = scales[head % scales.size()]; },
        [&](const Anchors& anchors, Grid grid) {
            with_pack(scores.type, anchors.classes, [&](auto pack) {
                using P = decltype(pack);
                launch(call.attributes.flag("new_coords") ? decode<P, true> : decode<P, false>,
                       grid, call.stream, anchors, call.outputs[0].as<float4>(), scores.as<P>());
            });
        });
}

const Row row({
    "DetectdYoloDecode",
    "Darknet's `[yolo]` layers (YOLOv3, v4), all scales in one launch.",
    {{"heads", Feature, "[N,A*(5+classes),h,w]",
      "For each anchor: x, y, w, h, objectness, classes.", Repeated}},
    {{"boxes", Float, "[N,B,4]", "Corners in pixels, in the order head, anchor, row, column."},
     {"scores", Feature, "[N,B,classes]", "Objectness times class."}},
    {integer("classes", "").at_least(1), integer("width", "Of the network's input.").at_least(1),
     integer("height", "Of the network's input.").at_least(1),
     reals("anchors", "A width and a height in pixels for each anchor of each head.").at_least(0),
     reals("scale_x_y", "One value, or one for each head.").otherwise(1),
     flag("new_coords",
          "The heads have been through the logistic function, and a size is (2t)^2 anchors.")},
    "",
    shapes,
    run,
});

}  // namespace
}  // namespace detectd
