// Keeps track of the runs of a plan that its caller does not hold.
#pragma once

#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "weft/engines/cuda.hpp"

namespace weft::detail {

/// Its destructor waits for them.
class Runs {
 public:
  Runs() = default;
  Runs(const Runs&) = delete;
  Runs& operator=(const Runs&) = delete;

  ~Runs() {
    for (const auto& [queue, event] : last_) {
      if (cudaEventSynchronize(event.get()) != cudaSuccess) cudaGetLastError();
    }
  }

  /// One has just been enqueued on `stream`, which is not capturing.
  void note(cudaStream_t stream) {
    const std::scoped_lock lock(mutex_);
    const Queue queue = {stream, stream == cudaStreamPerThread ? std::this_thread::get_id() : std::thread::id()};
    auto found = last_.find(queue);
    if (found == last_.end()) found = last_.emplace(queue, create_event(cudaEventDisableTiming)).first;
    check(cudaEventRecord(found->second.get(), stream), "mark the end of a run");
  }

 private:
  /// cudaStreamPerThread is another stream in each thread.
  using Queue = std::pair<cudaStream_t, std::thread::id>;

  std::mutex mutex_;
  std::map<Queue, Event> last_;
};

}  // namespace weft::detail
