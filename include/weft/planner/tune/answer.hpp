// An engine's answer about a step, whether it is given now or recalled.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/engines/engine.hpp"
#include "weft/planner/report.hpp"
#include "weft/planner/tune/step_cache.hpp"

namespace weft::detail {

/// A candidate, and what has become of it.
struct Bid {
  const Engine* engine;
  Candidate candidate;
  std::optional<double> microseconds = {};
  std::string failure = {};  ///< Set once it has failed to build or to run, has given a wrong result, or is ruled out.
  std::string recipe = {};
  bool fails_for_good = true;  ///< False if the failure says nothing about the next compilation.
  std::shared_ptr<const Kernel> kernel = {};
  bool is_verified = false;

  bool is_open() const { return failure.empty(); }
  bool is(const CandidateInfo& info) const { return engine->name() == info.engine && candidate.label == info.variant; }
  std::string name() const { return text(engine->name(), ' ', candidate.label); }
};

struct Answer {
  std::vector<Bid> bids;
  std::string reason;  ///< Why there are none.
  bool is_lasting = true;

  /// The failure of a recalled bid that the engine, as it is now, does not make.
  static constexpr std::string_view withdrawn = "it is no longer offered";

  static Answer ask(const Engine& engine, const Step& step) {
    Offer offer = engine.offer(step);
    Answer answer{{}, std::move(offer.reason), offer.is_lasting};
    for (Candidate& candidate : offer.candidates) {
      std::string fault = candidate.fault;
      answer.bids.push_back({&engine, std::move(candidate), {}, std::move(fault)});
    }
    return answer;
  }

  /// The engine is asked after all if a bid has to be built without a recipe. It and `step` must outlive the answer.
  static Answer recall(const Engine& engine, const Step& step, const AnswerNote& note) {
    Answer answer{{}, note.reason};
    for (const BidNote& bid : note.bids) {
      const auto build = [&engine, &step, label = bid.label] { return build_anew(engine, step, label); };
      answer.bids.push_back(
          {&engine, {bid.label, bid.expected_microseconds, build}, bid.microseconds, bid.failure, bid.recipe});
    }
    return answer;
  }

  void take_times_from(const AnswerNote& note) {
    for (Bid& bid : bids) {
      for (const BidNote& noted : note.bids) {
        if (bid.is_open() && noted.label == bid.candidate.label) bid.microseconds = noted.microseconds;
      }
    }
  }

  AnswerNote note(const Engine& engine) const {
    AnswerNote noted{std::string(engine.name()), reason, {}};
    for (const Bid& bid : bids) {
      noted.bids.push_back({bid.candidate.label, bid.candidate.expected_microseconds, bid.microseconds,
                            bid.fails_for_good ? bid.failure : "", bid.recipe});
    }
    return noted;
  }

  /// Of an answer that has no good open bid.
  std::string shortcoming() const {
    if (std::any_of(bids.begin(), bids.end(), [](const Bid& bid) { return bid.is_open(); }))
      return "only a slow kernel";
    return bids.empty() ? reason : bids.front().failure;
  }

 private:
  static std::unique_ptr<Kernel> build_anew(const Engine& engine, const Step& step, const std::string& label) {
    const Offer offer = engine.offer(step);
    for (const Candidate& candidate : offer.candidates) {
      if (candidate.label == label) return candidate.build();
    }
    fail(offer.is_lasting ? ErrorCode::unsupported : ErrorCode::backend, withdrawn);
  }
};

}  // namespace weft::detail
