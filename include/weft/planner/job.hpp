// What is known about each distinct step: who offers to run it, and how fast.
#pragma once

#include <algorithm>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "weft/core/log.hpp"
#include "weft/engines/engine.hpp"
#include "weft/graph/print.hpp"
#include "weft/planner/work.hpp"

namespace weft::detail {

using Engines = std::vector<const Engine*>;

inline constexpr double never = std::numeric_limits<double>::infinity();

/// Equal for steps that one kernel can serve. It holds no names.
inline std::string key_of(const Step& step) {
  std::string key = step.ir.allows_tf32 ? "tf32;" : "";
  for (const Value& value : step.ir.values) {
    key += value.literal ? text(value.type, *value.literal) : type_and_dims(value);
    if (value.rounds && !value.is_input()) key += '!';
    if (value.is_input() || value.is_output) key += text(value.strides, value.alignment, '>', value.overwrites);
    key += ';';
  }
  for (const Node& node : step.ir.nodes) {
    key += text(node.op.name(), node.op.attributes(), node.inputs, node.outputs, node.compute, ';');
  }
  return key;
}

/// As in "conv_fprop + add + relu -> f16[16,128,56,56]".
inline std::string summary_of(const Step& step) {
  std::vector<std::string> ops;
  for (const Node& node : step.ir.nodes) {
    const bool is_copy = mode_of(node) == PointwiseMode::identity;
    ops.emplace_back(is_copy ? "copy" : node.op.name());
  }
  return text(joined(ops, " + "), " -> ", type_and_dims(step.ir[step.operands.back()]));
}

/// A candidate, and what has become of it.
struct Bid {
  const Engine* engine;
  Candidate candidate;
  std::shared_ptr<const Kernel> kernel = {};
  std::optional<double> microseconds = {};
  std::string failure = {};  ///< Set once it has failed to build or to run, or has given a wrong result.

  bool is_open() const { return failure.empty(); }
  std::string name() const { return text(engine->name(), ' ', candidate.label); }
};

/// A distinct step. Each engine is asked about it at most once, and only when its answer is needed.
class Job {
 public:
  Job(Step step, const Engines& engines)
      : step_(std::move(step)), work_(work_of(step_)), engines_(engines), answers_(engines.size()) {}

  const Step& step() const { return step_; }
  const Work& work() const { return work_; }

  /// Whether the engine with this index has a bid that is better than a last resort.
  bool suits(std::size_t engine) {
    const std::vector<Bid>& offered = answer(engine).bids;
    return std::any_of(offered.begin(), offered.end(),
                       [](const Bid& bid) { return bid.is_open() && bid.candidate.slowdown < last_resort; });
  }

  bool suits_any() {
    for (std::size_t engine = 0; engine < engines_.size(); ++engine) {
      if (suits(engine)) return true;
    }
    return false;
  }

  /// The open bids of all engines, best first: by measured time, and after those by expected time.
  std::vector<Bid*> bids() {
    std::vector<Bid*> open;
    for (std::size_t engine = 0; engine < engines_.size(); ++engine) {
      for (Bid& bid : answer(engine).bids) {
        if (bid.is_open()) open.push_back(&bid);
      }
    }
    const auto rank = [](const Bid* bid) {
      return std::pair(bid->microseconds.value_or(never), bid->candidate.slowdown);
    };
    std::stable_sort(open.begin(), open.end(), [&](const Bid* a, const Bid* b) { return rank(a) < rank(b); });
    return open;
  }

  /// Null if no engine can run the step.
  Bid* best() {
    const std::vector<Bid*> open = bids();
    return open.empty() ? nullptr : open.front();
  }

  double estimate() {
    double slowdown = never;
    for (const Bid* bid : bids()) slowdown = std::min(slowdown, bid->candidate.slowdown);
    // A poor kernel is also slow to get through a small step.
    return slowdown == never
               ? never
               : kernel_microseconds * std::max(1.0, slowdown / last_resort) + work_.microseconds * slowdown;
  }

  /// `never` unless a bid has been timed.
  double measured() {
    const Bid* bid = best();
    return bid != nullptr ? bid->microseconds.value_or(never) : never;
  }

  /// Each engine's reason for having no open bid.
  std::string refusals() {
    std::vector<std::string> reasons;
    for (std::size_t engine = 0; engine < engines_.size(); ++engine) {
      const auto& [offered, reason] = answer(engine);
      if (std::any_of(offered.begin(), offered.end(), [](const Bid& bid) { return bid.is_open(); })) continue;
      reasons.push_back(text(engines_[engine]->name(), ": ", offered.empty() ? reason : offered.front().failure));
    }
    return joined(reasons, "; ");
  }

  void close(Bid& bid, std::string failure) const {
    log_info(summary_of(step_), ": ", bid.name(), " is dropped: ", failure);
    bid.failure = std::move(failure);
    bid.kernel = nullptr;
  }

  /// Builds the bid's kernel, or closes the bid. Threads may do this to different bids at once.
  void build(Bid& bid) const {
    try {
      if (!bid.kernel) bid.kernel = bid.candidate.build();
    } catch (const Error& error) {
      close(bid, error.what());
    }
  }

 private:
  struct Answer {
    std::vector<Bid> bids;
    std::string reason;
  };

  Answer& answer(std::size_t engine) {
    std::optional<Answer>& known = answers_[engine];
    if (!known) {
      Offer offer = engines_[engine]->offer(step_);
      known = Answer{{}, std::move(offer.reason)};
      for (Candidate& candidate : offer.candidates) known->bids.push_back({engines_[engine], std::move(candidate)});
    }
    return *known;
  }

  Step step_;
  Work work_;
  const Engines& engines_;
  std::vector<std::optional<Answer>> answers_;
};

/// Finds the job for a step, so that equal steps are offered, built and tuned once.
class Jobs {
 public:
  explicit Jobs(Engines engines) : engines_(std::move(engines)) {}
  Jobs(const Jobs&) = delete;
  Jobs& operator=(const Jobs&) = delete;

  std::size_t engine_count() const { return engines_.size(); }

  Job& operator[](Step step) {
    std::string key = key_of(step);
    return jobs_.try_emplace(std::move(key), std::move(step), engines_).first->second;
  }

 private:
  Engines engines_;
  std::unordered_map<std::string, Job> jobs_;
};

}  // namespace weft::detail
