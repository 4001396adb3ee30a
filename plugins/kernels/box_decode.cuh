// DetectdBoxDecode, for operators that begin with it.
#pragma once

#include "kernels/box_coding.cuh"

namespace detectd {

// All but `clip`.
std::vector<Attribute> box_decode_attributes();

Port priors_port();

void launch_box_decode(const Attributes& attributes, bool clip, const Tensor& offsets,
                       const Tensor& priors, float4* boxes, cudaStream_t stream);

}  // namespace detectd
