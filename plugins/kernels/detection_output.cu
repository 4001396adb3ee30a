#include "kernels/batched_nms.cuh"
#include "kernels/box_decode.cuh"

namespace detectd {
namespace {

Shapes shapes(const Attributes& attributes, const Shapes& in) {
    return nms_shapes(nms_options(attributes), in[1], in[3], in[4], in[5]);
}

size_t workspace(const Call& call) {
    Arena arena;
    arena.take<float>(call.inputs[0].size());
    return arena.used() + nms_workspace(nms_options(call.attributes), call.inputs[1]);
}

void run(const Call& call) {
    const auto& in = call.inputs;
    Arena arena(call.workspace);
    const Tensor boxes{arena.take<float>(in[0].size()), DataType::Float32, in[0].shape};
    launch_box_decode(call.attributes, false, in[0], in[2], boxes.as<float4>(), call.stream);
    launch_nms(nms_options(call.attributes), {boxes, in[1], in[3], in[4], in[5]}, call.outputs,
               arena.take<char>(0), call.stream);
}

std::vector<Port> inputs() {
    std::vector<Port> ports = nms_operator().inputs;
    ports[0] = {"offsets", Feature, ports[0].shape, ""};
    ports.insert(ports.begin() + 2, priors_port());
    return ports;
}

const Row row({
    "DetectdDetectionOutput",
    "SSD's last layer: DetectdBoxDecode, then DetectdBatchedNms.",
    inputs(),
    nms_operator().outputs,
    joined(box_decode_attributes(), nms_operator().attributes),
    "",
    shapes,
    run,
    workspace,
});

}  // namespace
}  // namespace detectd
