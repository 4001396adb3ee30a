// DetectdProposals, for operators that begin with it.
#pragma once

#include "kernels/box_coding.cuh"

namespace detectd {

std::vector<Port> proposal_inputs(Arity heads);
std::vector<Port> proposal_outputs();
std::vector<Attribute> proposal_attributes();

// The inputs are the placement and each level's objectness and deltas, and nothing after them.
Shapes proposal_shapes(const Attributes& attributes, const Shapes& inputs);
size_t proposal_workspace(const Call& call);
void launch_proposals(const Call& call);

}  // namespace detectd
