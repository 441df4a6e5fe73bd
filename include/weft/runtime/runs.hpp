// Keeps track of the runs of a plan that its caller does not hold.
#pragma once

#include <map>
#include <mutex>

#include "weft/engines/cuda.hpp"

namespace weft::detail {

/// Its destructor waits for them.
class Runs {
 public:
  Runs() = default;
  Runs(const Runs&) = delete;
  Runs& operator=(const Runs&) = delete;

  ~Runs() {
    for (const auto& [stream, event] : last_) {
      if (cudaEventSynchronize(event.get()) != cudaSuccess) cudaGetLastError();
    }
  }

  /// One has just been enqueued on `stream`, which is not capturing.
  void note(cudaStream_t stream) {
    const std::scoped_lock lock(mutex_);
    auto found = last_.find(stream);
    if (found == last_.end()) found = last_.emplace(stream, create_event(cudaEventDisableTiming)).first;
    check(cudaEventRecord(found->second.get(), stream), "mark the end of a run");
  }

 private:
  std::mutex mutex_;
  std::map<cudaStream_t, Event> last_;
};

}  // namespace weft::detail
