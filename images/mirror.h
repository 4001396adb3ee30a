// A page-locked copy of tensors that are neighbours on the GPU, which moves in one piece.
#pragma once

#include <algorithm>
#include <vector>

#include "model.h"
#include "resources.h"

namespace detectd::images {

class Mirror {
 public:
  Mirror(const std::vector<Tensor>& tensors, size_t rows) {
    for (const Tensor& tensor : tensors) {
      start_ = start_ ? std::min(start_, tensor.address) : tensor.address;
      end_ = std::max(end_, tensor.address + rows * tensor.rowSize);
    }
    memory_.require(size());
  }

  template <typename T>
  T* row(const Tensor& tensor, size_t index) const {
    return reinterpret_cast<T*>(memory_.data() + (tensor.address - start_) +
                                index * tensor.rowSize);
  }

  void clear() { std::fill_n(memory_.data(), size(), 0); }

  void upload(cudaStream_t stream) const {
    check(cudaMemcpyAsync(start_, memory_.data(), size(), cudaMemcpyHostToDevice, stream));
  }

  void download(cudaStream_t stream) {
    check(cudaMemcpyAsync(memory_.data(), start_, size(), cudaMemcpyDeviceToHost, stream));
  }

 private:
  size_t size() const { return end_ - start_; }

  uint8_t *start_ = nullptr, *end_ = nullptr;
  PinnedArena memory_{256};
};

}  // namespace detectd::images
