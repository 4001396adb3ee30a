// Takes one batch at a time from its calls to their replies: gather, decode, engine, compact, pack.
#pragma once

#include <mutex>

#include "loader.h"
#include "mirror.h"

namespace detectd::images {

class Worker {
 public:
  // The workers of a model decode at the same time, and take turns with its engine.
  Worker(const Model& model, std::mutex& engineTurn, Decoder decoder);

  // The replies last until the next run. With `spin`, it does not sleep while it waits for the GPU.
  const Replies& run(const std::vector<Call>& calls, bool spin);

 private:
  size_t runRows(size_t first);
  void setOptions(size_t first, size_t rows);
  void waitForGpu();
  void addDetections(size_t rows);
  void addField(size_t index, size_t first, size_t rows);
  void addWindows(size_t index, const std::vector<size_t>& counts);
  bool asks(const Field& field, size_t row) const;
  size_t detectionsIn(size_t row) const;
  int32_t* statuses() const { return reinterpret_cast<int32_t*>(statuses_.data()); }

  const Model& model_;
  std::mutex& engineTurn_;
  Loader loader_;
  Mirror options_, outputs_;
  PinnedArena statuses_{256}, windows_{size_t{1} << 16}, windowValues_{size_t{1} << 22};
  Event done_ = makeEvent(cudaEventBlockingSync);
  Batch batch_;
  Replies replies_;
  bool spin_ = false;
};

}  // namespace detectd::images
