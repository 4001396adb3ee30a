#include "batch_loop.h"

namespace detectd::images {

BatchLoop::BatchLoop(const Model& model, Decoder decoder, size_t threads, Finish finish)
    : model_(model), finish_(finish) {
  int device;
  check(cudaGetDevice(&device));
  while (threads_.size() < threads) {
    idle_.push_back(&threads_.emplace_back(model_, engineTurn_, decoder));
  }
  try {
    for (Thread& thread : threads_) {
      thread.running = std::thread(&BatchLoop::loop, this, std::ref(thread), device);
    }
  } catch (...) {
    stop();
    throw;
  }
}

BatchLoop::~BatchLoop() { stop(); }

void BatchLoop::warmUp(Span<Call> calls) {
  for (Thread& thread : threads_) thread.worker.run({calls.begin(), calls.end()}, false);
}

void BatchLoop::submit(Span<Call> calls, uint64_t ticket) {
  const auto hasRoom = [&] { return !idle_.empty(); };
  std::unique_lock lock(mutex_);
  room_.wait(lock, hasRoom);
  const bool alone = calls.size == 1 && calls.items->rows == 1 && idle_.size() == threads_.size();
  Thread& thread = *idle_.back();
  thread.calls.assign(calls.begin(), calls.end());
  thread.ticket = ticket;
  idle_.pop_back();
  // For one image on an idle server, waking a thread would be a good part of the latency.
  if (alone) return serve(thread, true, lock);
  thread.due = true;
  thread.wake.notify_one();
  room_.wait(lock, hasRoom);
}

void BatchLoop::loop(Thread& thread, int device) {
  cudaSetDevice(device);
  std::unique_lock lock(mutex_);
  while (true) {
    thread.wake.wait(lock, [&] { return thread.due || stopping_; });
    if (!thread.due) return;
    thread.due = false;
    serve(thread, false, lock);
  }
}

// Runs a thread's batch with the lock released, and makes the thread idle again.
void BatchLoop::serve(Thread& thread, bool spin, std::unique_lock<std::mutex>& lock) {
  lock.unlock();
  try {
    const Replies& replies = thread.worker.run(thread.calls, spin);
    finish_(thread.ticket, replies.bytes.data(), replies.ends.data(), nullptr);
  } catch (const std::exception& error) {
    finish_(thread.ticket, nullptr, nullptr, error.what());
  }
  lock.lock();
  idle_.push_back(&thread);
  room_.notify_all();
}

void BatchLoop::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  for (Thread& thread : threads_) {
    thread.wake.notify_one();
    if (thread.running.joinable()) thread.running.join();
  }
}

}  // namespace detectd::images
