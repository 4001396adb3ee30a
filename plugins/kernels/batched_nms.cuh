// DetectdBatchedNms, for operators that end in it.
#pragma once

#include "kernels/common.cuh"

namespace detectd {

// The operator's tensors and attributes, in its own order.
struct NmsInputs {
    Tensor boxes, scores, thresholds, settings, class_filter;
};

struct NmsOptions {
    int max_detections;
    int background = -1;
    bool renumber = false;
    int class_top_k = 0;
    bool sigmoid = false;
    bool clip = false;
    bool inclusive = false;
};

// The row, whose ports and attributes others can borrow.
Operator nms_operator();

NmsOptions nms_options(const Attributes& given);

// Checks the shapes of the last four inputs, and returns those of the five outputs.
Shapes nms_shapes(const NmsOptions& options, const Shape& scores, const Shape& thresholds,
                  const Shape& settings, const Shape& class_filter);

size_t nms_workspace(const NmsOptions& options, const Tensor& scores);

// `outputs` are count, boxes, scores, classes and indices.
void launch_nms(const NmsOptions& options, const NmsInputs& inputs,
                const std::vector<Tensor>& outputs, void* workspace, cudaStream_t stream);

}  // namespace detectd
