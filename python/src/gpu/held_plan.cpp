#include "held_plan.hpp"

#include <atomic>
#include <list>
#include <mutex>

#include "handles.hpp"

namespace weft::python {
namespace {

/// A plan in a caller's CUDA graph. CUDA reports the graph's end from a thread that may not call CUDA, so that only
/// sets the flag.
struct Capture {
  explicit Capture(Plan captured) : plan(std::move(captured)) {}

  Plan plan;
  std::atomic<bool> has_ended = false;
};

struct Captures {
  std::mutex mutex;
  std::list<Capture> list;

  /// Never destroyed, since a graph may end after the program's statics.
  static Captures& all() {
    static auto& captures = *new Captures;
    return captures;
  }
};

}  // namespace

HeldPlan::~HeldPlan() {
  const BesideCapture guard;
  runs_.reset();
  retired_.reset();
  plan_.reset();
}

void HeldPlan::note_capture(cudaStream_t stream) const {
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  detail::check(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph), "query a capture");

  Captures& captures = Captures::all();
  const std::scoped_lock lock(captures.mutex);
  const auto end = [](void* capture) { static_cast<Capture*>(capture)->has_ended = true; };
  cudaUserObject_t tie = nullptr;
  detail::check(cudaUserObjectCreate(&tie, &captures.list.emplace_back(plan()), end, 1, cudaUserObjectNoDestructorSync),
                "tie a plan to a graph");
  detail::check(cudaGraphRetainUserObject(graph, tie, 1, cudaGraphUserObjectMove), "tie a plan to a graph");
}

void HeldPlan::release_uncaptured() {
  std::list<Capture> ended;  // freed after the lock is
  Captures& captures = Captures::all();
  const std::scoped_lock lock(captures.mutex);
  for (auto next = captures.list.begin(); next != captures.list.end();) {
    const auto capture = next++;
    if (capture->has_ended) ended.splice(ended.end(), captures.list, capture);
  }
}

}  // namespace weft::python
