// Runs several batches of a model at once, each on a thread of its own, with no need of Python's
// lock.
#pragma once

#include <condition_variable>
#include <list>
#include <thread>

#include "worker.h"

namespace detectd::images {

// Receives a batch's replies, one after another and with the end of each, or else an error.
using Finish = void (*)(uint64_t ticket, const uint8_t* bytes, const size_t* ends,
                        const char* error);

class BatchLoop {
 public:
  BatchLoop(const Model& model, Decoder decoder, size_t threads, Finish finish);

  // Waits for the batches that are running.
  ~BatchLoop();

  // Has every worker run these calls, so that none first allocates at the traffic's peak.
  void warmUp(Span<Call> calls);

  // Starts a batch, and returns once there is room for another, which Triton gathers meanwhile. The
  // calls' memory must last until `finish` is called with the ticket.
  void submit(Span<Call> calls, uint64_t ticket);

 private:
  struct Thread {
    Thread(const Model& model, std::mutex& engineTurn, Decoder decoder)
        : worker(model, engineTurn, decoder) {}

    Worker worker;
    std::vector<Call> calls;
    uint64_t ticket = 0;
    bool due = false;  // It has a batch that it has not begun.
    std::condition_variable wake;
    std::thread running;
  };

  void loop(Thread& thread, int device);
  void serve(Thread& thread, bool spin, std::unique_lock<std::mutex>& lock);
  void stop();

  const Model model_;
  const Finish finish_;
  std::mutex engineTurn_;
  std::list<Thread> threads_;

  std::mutex mutex_;  // Guards what follows, and each thread's `due`.
  std::condition_variable room_;
  std::vector<Thread*> idle_;
  bool stopping_ = false;
};

}  // namespace detectd::images
