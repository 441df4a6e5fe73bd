// Launching a bound plan costs the host a few microseconds however many steps it has, but binding costs far more than
// one run. Caching allocators hand out the same addresses again and again, so a plan is bound to those that recur.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "handles.hpp"
#include "weft/core/lru.hpp"
#include "weft/plan.hpp"

namespace weft::python {

/// A bound plan that threads may share.
class Recording {
 public:
  explicit Recording(BoundPlan bound) : bound_(std::move(bound)) {}

  void launch(cudaStream_t stream) {
    const std::scoped_lock lock(mutex_);
    bound_.launch(stream);
  }

 private:
  std::mutex mutex_;
  BoundPlan bound_;
};

/// Those of a plan's routes that are gone. Freeing one would stall the call whose new sizes displaced its route, so
/// that waits for the next binding, which is slow anyway. The GIL guards it.
using RetiredRecordings = std::vector<std::shared_ptr<Recording>>;

/// The GIL guards it.
class Recordings {
 public:
  using Addresses = std::vector<void*>;

  explicit Recordings(RetiredRecordings& retired) : retired_(retired) {}
  Recordings(const Recordings&) = delete;
  Recordings& operator=(const Recordings&) = delete;

  ~Recordings() {
    entries_.for_each([this](const Addresses& /*addresses*/, const std::shared_ptr<Entry>& entry) {
      if (entry->recording) retired_.push_back(std::move(entry->recording));
    });
  }

  /// Counts a call. Null until its addresses have come often enough for `bind` to pay.
  template <class Bind>
  std::shared_ptr<Recording> find(const Addresses& addresses, const Bind& bind) {
    const std::shared_ptr<Entry>* known = entries_.find(addresses);
    if (known == nullptr) {
      entries_.put(addresses, std::make_shared<Entry>(), 1);
      return nullptr;
    }
    const std::shared_ptr<Entry> entry = *known;  // other threads may drop it while `bind` is in a custom op
    if (++entry->calls == calls_before_binding) {
      const BesideCapture guard;
      free_one_retired();
      entry->recording = std::make_shared<Recording>(bind());
    }
    return entry->recording;
  }

 private:
  static constexpr std::size_t calls_before_binding = 8;

  /// Enough for one graph that serves every layer of a deep model, each with its own weights.
  static constexpr std::size_t most_kept = 256;

  struct Entry {
    std::size_t calls = 1;
    std::shared_ptr<Recording> recording;
  };

  void free_one_retired() {
    if (retired_.empty()) return;
    const std::shared_ptr<Recording> last = std::move(retired_.back());  // an allocator may run Python as it goes
    retired_.pop_back();
  }

  RetiredRecordings& retired_;
  detail::Lru<Addresses, std::shared_ptr<Entry>> entries_{most_kept};
};

}  // namespace weft::python
