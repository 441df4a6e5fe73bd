// A plan must outlast its runs and the CUDA graphs that captured it. Python frees objects whenever it likes, so the
// plan keeps track of both itself.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "recordings.hpp"
#include "weft/plan.hpp"
#include "weft/runtime/runs.hpp"

namespace weft::python {

class HeldPlan {
 public:
  HeldPlan(Plan plan, int device)
      : plan_(std::move(plan)), retired_(std::make_shared<RetiredRecordings>()), device_(device) {}

  /// `plan` is that of `family` at some sizes.
  HeldPlan(Plan plan, const HeldPlan& family)
      : plan_(std::move(plan)), retired_(family.retired_), device_(family.device_) {}

  HeldPlan(const HeldPlan&) = delete;
  HeldPlan& operator=(const HeldPlan&) = delete;

  /// Waits for the runs that are under way.
  ~HeldPlan();

  const Plan& plan() const { return *plan_; }
  int device() const { return device_; }
  RetiredRecordings& retired() const { return *retired_; }

  /// Call one of these after each run is enqueued, with the plan's GPU current.
  void note_run(cudaStream_t stream) { runs_->note(stream); }
  void note_capture(cudaStream_t stream) const;

  /// Frees the plans whose last CUDA graph is gone.
  static void release_uncaptured();

 private:
  // These three are empty only in the destructor, which frees them under a guard.
  std::optional<Plan> plan_;
  std::shared_ptr<RetiredRecordings> retired_;
  std::optional<detail::Runs> runs_{std::in_place};
  int device_;
};

}  // namespace weft::python
