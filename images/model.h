// A loaded TensorRT engine, as detectd_runtime.gpu.batch_loop describes it to this library.
#pragma once

#include <cuda_runtime_api.h>

#include "resize.h"

namespace detectd::images {

// An array that Python owns, and keeps for as long as the model is in use.
template <typename T>
struct Span {
  const T* items;
  size_t size;

  const T* begin() const { return items; }
  const T* end() const { return items + size; }
};

// One of the engine's inputs or outputs, on the GPU.
struct Tensor {
  uint8_t* address;
  size_t rowSize;  // One image's bytes.
};

// An input whose values are in each row of a table, from its byte `column` on.
struct Option {
  Tensor tensor;
  size_t column;
};

// An output with further floats for each detection.
struct Field {
  Tensor tensor;
  int64_t column;     // Of the setting by which a row asks for it; negative if every row gets it.
  size_t planeWidth;  // Not 0 if the floats are a plane of which only a window is sent.
};

// Writes the window of field number `field` for each box, both as x1, y1, x2, y2. False on failure.
using FindWindows = bool (*)(size_t field, const float* boxes, size_t count, int32_t* windows);

struct Model {
  Canvas canvas;
  size_t tableRowSize;
  Span<Option> options;
  Tensor count, boxes, scores, classes;
  Span<Field> fields;
  FindWindows findWindows;
  Span<cudaGraphExec_t> runs;  // The graph that runs one image, two images, and so on.
  cudaStream_t stream;

  size_t maxBatch() const { return runs.size; }
  size_t maxDetections() const { return scores.rowSize / sizeof(float); }
};

}  // namespace detectd::images
