#include "worker.h"

#include <array>
#include <chrono>

#include "gather_masks.h"

namespace detectd::images {
namespace {

constexpr std::chrono::milliseconds kLongestSpin{2};

std::vector<Tensor> optionTensors(const Model& model) {
  std::vector<Tensor> tensors;
  for (const Option& option : model.options) tensors.push_back(option.tensor);
  return tensors;
}

// Planes are too large to copy whole.
std::vector<Tensor> copiedOutputs(const Model& model) {
  std::vector<Tensor> tensors{model.count, model.boxes, model.scores, model.classes};
  for (const Field& field : model.fields) {
    if (!field.planeWidth) tensors.push_back(field.tensor);
  }
  return tensors;
}

}  // namespace

Worker::Worker(const Model& model, std::mutex& engineTurn, Decoder decoder)
    : model_(model),
      engineTurn_(engineTurn),
      loader_(decoder),
      options_(optionTensors(model), model.maxBatch()),
      outputs_(copiedOutputs(model), model.maxBatch()) {
  statuses_.require(model.maxBatch() * sizeof(int32_t));
}

const Replies& Worker::run(const std::vector<Call>& calls, bool spin) {
  spin_ = spin && loader_.decoder() != kNoDecoder;  // Or the core is better spent on decoding.
  batch_.gather(calls, model_.tableRowSize, model_.canvas);
  replies_.reset(model_.fields.size);
  try {
    for (size_t row = 0; row < batch_.size();) row += runRows(row);
  } catch (...) {
    // The next batch must find none of this one's work going, and not take its error for its own.
    cudaDeviceSynchronize();
    cudaGetLastError();
    throw;
  }
  replies_.pack(calls);
  return replies_;
}

// Runs as many rows from `first` on as fit the engine and the memory, and returns how many.
size_t Worker::runRows(size_t first) {
  size_t rows = std::min(batch_.size() - first, model_.maxBatch());
  std::copy_n(&batch_.statuses[first], rows, statuses());
  rows = loader_.load(&batch_.sources[first], rows, statuses());
  setOptions(first, rows);

  std::unique_lock turn(engineTurn_, std::defer_lock);
  // A health check has no valid row. It skips the engine, but still learns of a broken context.
  if (std::count(statuses(), statuses() + rows, kOk)) {
    turn.lock();
    options_.upload(model_.stream);
    loader_.draw(model_.canvas, model_.stream);
    check(cudaGraphLaunch(model_.runs.items[rows - 1], model_.stream));
    outputs_.download(model_.stream);
  } else {
    loader_.finishIn(model_.stream);
  }
  check(cudaEventRecord(done_.get(), model_.stream));
  // Windows are read from the engine's own memory, which its next run would overwrite.
  bool readsWindows = false;
  for (const Field& field : model_.fields) {
    for (size_t row = 0; row < rows; ++row) {
      readsWindows |= field.planeWidth && asks(field, first + row);
    }
  }
  if (turn && !readsWindows) turn.unlock();
  waitForGpu();

  for (size_t field = 0; field < model_.fields.size; ++field) addField(field, first, rows);
  if (turn) turn.unlock();
  addDetections(rows);
  return rows;
}

void Worker::setOptions(size_t first, size_t rows) {
  // Rows that only round the batch up are left with an empty class filter, and so no work.
  options_.clear();
  for (const auto& [tensor, column] : model_.options) {
    for (size_t row = 0; row < rows; ++row) {
      if (statuses()[row] == kBadRow) continue;
      std::memcpy(options_.row<void>(tensor, row), batch_.row(first + row) + column,
                  tensor.rowSize);
    }
  }
}

void Worker::waitForGpu() {
  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + kLongestSpin;
  while (spin_ && cudaEventQuery(done_.get()) == cudaErrorNotReady && Clock::now() < end) {
  }
  check(cudaEventSynchronize(done_.get()));
}

bool Worker::asks(const Field& field, size_t row) const {
  int32_t setting = 1;
  if (field.column >= 0) std::memcpy(&setting, batch_.row(row) + field.column, sizeof setting);
  return setting != 0;
}

size_t Worker::detectionsIn(size_t row) const {
  if (statuses()[row] != kOk) return 0;
  return clamp(*outputs_.row<int32_t>(model_.count, row), 0, model_.maxDetections());
}

void Worker::addDetections(size_t rows) {
  std::vector<std::array<float, 6>> detections;
  for (size_t row = 0; row < rows; ++row) {
    const float* box = outputs_.row<float>(model_.boxes, row);
    const float* const scores = outputs_.row<float>(model_.scores, row);
    const int32_t* const classes = outputs_.row<int32_t>(model_.classes, row);
    detections.resize(detectionsIn(row));
    for (size_t i = 0; i < detections.size(); ++i, box += 4) {
      detections[i] = {box[0], box[1], box[2], box[3], scores[i], static_cast<float>(classes[i])};
    }
    const int32_t summary[2] = {statuses()[row], static_cast<int32_t>(detections.size())};
    replies_.add(Replies::kSummary, summary, sizeof summary);
    replies_.add(Replies::kDetections, detections.data(), detections.size() * sizeof detections[0]);
  }
}

void Worker::addField(size_t index, size_t first, size_t rows) {
  const Field& field = model_.fields.items[index];
  std::vector<size_t> counts(rows);
  for (size_t row = 0; row < rows; ++row) {
    counts[row] = asks(field, first + row) ? detectionsIn(row) : 0;
  }
  if (field.planeWidth) return addWindows(index, counts);
  const size_t size = field.tensor.rowSize / model_.maxDetections();
  for (size_t row = 0; row < rows; ++row) {
    const void* const values = outputs_.row<void>(field.tensor, row);
    replies_.add(Replies::kFirstField + index, values, counts[row] * size);
  }
}

// Adds a window of the plane of each row's first `counts` detections.
void Worker::addWindows(size_t index, const std::vector<size_t>& counts) {
  const Field& field = model_.fields.items[index];
  std::vector<float> boxes;
  for (size_t row = 0; row < counts.size(); ++row) {
    const float* const own = outputs_.row<float>(model_.boxes, row);
    boxes.insert(boxes.end(), own, own + 4 * counts[row]);
  }
  const size_t total = boxes.size() / 4;
  std::vector<int32_t> corners(boxes.size());
  if (total && !model_.findWindows(index, boxes.data(), total, corners.data())) {
    throw std::runtime_error("the windows of a field could not be found");
  }

  const int64_t cells = field.tensor.rowSize / sizeof(float) / model_.maxDetections();
  const int width = field.planeWidth, height = cells / width;
  auto* const windows = reinterpret_cast<MaskWindow*>(windows_.require(total * sizeof(MaskWindow)));
  std::vector<int64_t> starts{0};  // Of each row's values.
  for (size_t row = 0, i = 0; row < counts.size(); ++row) {
    int64_t& used = starts.emplace_back(int64_t{starts.back()});
    for (size_t slot = 0; slot < counts[row]; ++slot, ++i) {
      const int x1 = clamp(corners[4 * i], 0, width), y1 = clamp(corners[4 * i + 1], 0, height);
      const int x2 = clamp(corners[4 * i + 2], x1, width),
                y2 = clamp(corners[4 * i + 3], y1, height);
      const int64_t plane = row * model_.maxDetections() + slot;
      windows[i] = {plane * cells + y1 * width + x1, used, x2 - x1, y2 - y1};
      used += windows[i].width * windows[i].height;
    }
  }

  auto* const values =
      reinterpret_cast<float*>(windowValues_.require(starts.back() * sizeof(float)));
  if (total) {
    const auto* const planes = reinterpret_cast<float*>(field.tensor.address);
    check(gatherMasks(planes, width, windows, total, values, model_.stream));
    check(cudaEventRecord(done_.get(), model_.stream));
    waitForGpu();
  }
  for (size_t row = 0; row < counts.size(); ++row) {
    const size_t size = (starts[row + 1] - starts[row]) * sizeof(float);
    replies_.add(Replies::kFirstField + index, values + starts[row], size);
  }
}

}  // namespace detectd::images
