// DetectdRoiPool, for operators that end in it.
#pragma once

#include "kernels/region_pooling.cuh"

namespace detectd {

std::vector<Attribute> roi_pool_attributes();

// Takes its attributes, workspace and stream from `call`.
void launch_roi_pool(const Pooling& pooling, const Call& call);

}  // namespace detectd
