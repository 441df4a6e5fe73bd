// An engine's candidates for a step with what has become of them, whether it offers them now or the cache recalls them.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/engines/chain.hpp"
#include "weft/engines/engine.hpp"
#include "weft/planner/report.hpp"
#include "weft/planner/tune/step_cache.hpp"

namespace weft::detail {

/// A candidate, and what has become of it.
struct Tactic {
  /// The failure of one that lost the vote of a race.
  static constexpr std::string_view outvoted = "its output disagrees with that of the other candidates";

  const Engine* engine;
  Candidate candidate;
  std::optional<double> microseconds = {};
  std::string failure = {};  ///< Set once it has failed to build or to run, has given a wrong result, or is ruled out.
  std::string recipe = {};
  bool fails_for_good = true;  ///< False if the failure says nothing about the next compilation.
  std::shared_ptr<const Kernel> kernel = {};
  bool is_verified = false;
  double build_seconds = 0;
  double forecast_microseconds = 0;  ///< Only of a convolution.

  bool is_open() const { return failure.empty(); }
  bool is(const CandidateInfo& info) const { return engine->name() == info.engine && candidate.label == info.variant; }
  std::string name() const { return text(engine->name(), ' ', candidate.label); }
};

struct TacticList {
  std::vector<Tactic> tactics;
  std::string reason;  ///< Why there are none.
  bool is_lasting = true;

  /// The failure of a recalled tactic that the engine, as it is now, does not make.
  static constexpr std::string_view withdrawn = "it is no longer offered";

  static TacticList ask(const Engine& engine, const Step& step) {
    Offer offer =
        is_chain(step) && !engine.takes_chains() ? decline("it takes no chain of layers") : engine.offer(step);
    TacticList list{{}, std::move(offer.reason), offer.is_lasting};
    for (Candidate& candidate : offer.candidates) {
      std::string fault = candidate.fault;
      list.tactics.push_back({&engine, std::move(candidate), {}, std::move(fault)});
    }
    return list;
  }

  /// The engine is asked after all if a tactic has to be built without a recipe. It and `step` must outlive the list.
  static TacticList recall(const Engine& engine, const Step& step, const EngineRecord& record) {
    TacticList list{{}, record.reason};
    for (const TacticRecord& tactic : record.tactics) {
      const auto build = [&engine, &step, label = tactic.label] { return build_anew(engine, step, label); };
      list.tactics.push_back({&engine,
                              {tactic.label, tactic.expected_microseconds, build},
                              tactic.microseconds,
                              tactic.failure,
                              tactic.recipe});
    }
    return list;
  }

  void take_times_from(const EngineRecord& record) {
    for (Tactic& tactic : tactics) {
      for (const TacticRecord& kept : record.tactics) {
        if (tactic.is_open() && kept.label == tactic.candidate.label) tactic.microseconds = kept.microseconds;
      }
    }
  }

  EngineRecord record(const Engine& engine) const {
    EngineRecord kept{std::string(engine.name()), reason, {}};
    for (const Tactic& tactic : tactics) {
      kept.tactics.push_back({tactic.candidate.label, tactic.candidate.expected_microseconds, tactic.microseconds,
                              tactic.fails_for_good ? tactic.failure : "", tactic.recipe});
    }
    return kept;
  }

  /// Of a list that has no good open tactic.
  std::string shortcoming() const {
    if (std::any_of(tactics.begin(), tactics.end(), [](const Tactic& tactic) { return tactic.is_open(); }))
      return "only a slow kernel";
    return tactics.empty() ? reason : tactics.front().failure;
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
