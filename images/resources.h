// CUDA objects that free themselves, and errors as exceptions.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>
#include <stdexcept>

namespace detectd::images {

inline void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

template <auto kFree>
struct Freer {
  template <typename T>
  void operator()(T* handle) const {
    kFree(handle);
  }
};

template <typename T, auto kFree>
using Owned = std::unique_ptr<T, Freer<kFree>>;

using Stream = Owned<CUstream_st, cudaStreamDestroy>;
using Event = Owned<CUevent_st, cudaEventDestroy>;

inline Stream makeUrgentStream() {
  int least, greatest;
  check(cudaDeviceGetStreamPriorityRange(&least, &greatest));
  cudaStream_t stream;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, greatest));
  return Stream(stream);
}

inline Event makeEvent(unsigned flags = 0) {
  cudaEvent_t event;
  check(cudaEventCreateWithFlags(&event, flags | cudaEventDisableTiming));
  return Event(event);
}

// Memory that only grows, in doublings, so that a steady load allocates nothing.
template <cudaError_t (*kAllocate)(void**, size_t), auto kFree>
class Arena {
 public:
  explicit Arena(size_t least) : least_(least) {}

  uint8_t* data() const { return memory_.get(); }

  // What the arena held is lost when it grows. If there is no memory to grow, it stays as it was.
  bool reserve(size_t size) {
    if (size <= capacity_) return true;
    size_t capacity = least_;
    while (capacity < size) capacity *= 2;
    void* memory;
    const cudaError_t error = kAllocate(&memory, capacity);
    if (error == cudaErrorMemoryAllocation) {
      cudaGetLastError();  // Or a later check would take this failure for its own.
      return false;
    }
    check(error);
    memory_.reset(static_cast<uint8_t*>(memory));
    capacity_ = capacity;
    return true;
  }

  // For memory that there is no doing without.
  uint8_t* require(size_t size) {
    if (!reserve(size)) check(cudaErrorMemoryAllocation);
    return data();
  }

 private:
  Owned<uint8_t, kFree> memory_;
  size_t least_, capacity_ = 0;
};

using DeviceArena = Arena<cudaMalloc, cudaFree>;
using PinnedArena = Arena<cudaMallocHost, cudaFreeHost>;

}  // namespace detectd::images
