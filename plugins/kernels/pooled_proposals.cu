#include "kernels/proposals.cuh"
#include "kernels/roi_pool.cuh"

namespace detectd {
namespace {

Call without_features(Call call) {
    call.inputs.pop_back();
    return call;
}

Pooling pooling_of(const Call& call) {
    return {call.outputs[0], call.outputs[1], {call.inputs[3]}, call.outputs[3]};
}

Shapes shapes(const Attributes& attributes, const Shapes& in) {
    Shapes out = proposal_shapes(attributes, {in[0], in[1], in[2]});
    out.push_back(pooled_shape(attributes, out[0], {in[3]}));
    return out;
}

// The two steps use the workspace in turn.
size_t workspace(const Call& call) {
    return std::max(proposal_workspace(without_features(call)),
                    pooling_workspace(pooling_of(call)));
}

void run(const Call& call) {
    launch_proposals(without_features(call));
    launch_roi_pool(pooling_of(call), call);
}

const Row row({
    "DetectdPooledProposals",
    "DetectdProposals of one level, then DetectdRoiPool of those regions.",
    joined(proposal_inputs(Once), {{"features", Feature, "[N,C,H,W]", ""}}),
    joined(proposal_outputs(), {{"pooled", Feature, "[N,R,C,height,width]", ""}}),
    joined(proposal_attributes(), roi_pool_attributes()),
    "At most 128 anchors of a cell.",
    shapes,
    run,
    workspace,
});

}  // namespace
}  // namespace detectd
