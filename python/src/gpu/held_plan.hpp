// A plan must outlast its runs and the CUDA graphs that captured it. Python frees objects whenever it likes, so the
// plan keeps track of both itself.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "weft/engines/cuda.hpp"
#include "weft/plan.hpp"

namespace weft::python {

class HeldPlan {
 public:
  HeldPlan(Plan plan, int device) : plan_(std::move(plan)), device_(device) {}
  HeldPlan(const HeldPlan&) = delete;
  HeldPlan& operator=(const HeldPlan&) = delete;

  /// Waits for the runs that are under way.
  ~HeldPlan();

  const Plan& plan() const { return *plan_; }
  int device() const { return device_; }

  /// Call one of these after each run is enqueued, with the plan's GPU current.
  void note_run(cudaStream_t stream);
  void note_capture(cudaStream_t stream) const;

  /// Frees the plans whose last CUDA graph is gone.
  static void release_uncaptured();

 private:
  std::optional<Plan> plan_;  // empty only in the destructor
  int device_;
  std::mutex mutex_;
  std::map<cudaStream_t, detail::Owned<cudaEvent_t, cudaEventDestroy>> last_runs_;
};

}  // namespace weft::python
