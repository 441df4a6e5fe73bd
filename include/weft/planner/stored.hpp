// A plan apart from any GPU: its programs, with recipes in place of kernels.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/core/log.hpp"
#include "weft/planner/origin.hpp"
#include "weft/planner/program.hpp"

namespace weft::detail {

struct StoredProgram {
  Program program;                             ///< Its calls have no kernels.
  std::map<std::string, std::string> recipes;  ///< By `Call::step`.
  /// False for an earlier version, whose kernels had no check or another layout. Only its choices count.
  bool is_verified = true;
  /// False if they depend on a `Weights` or on the sizes. It is then planned again around its choices.
  bool has_addresses = true;

  /// A general program gets no recipes, since the kernels of ranged steps have none.
  static StoredProgram of(Program program) {
    const bool has_addresses = !program.derivations && !program.ranged;
    for (const Derivation& each : program.derivations.value_or(std::vector<Derivation>{}))
      program.setup.insert(program.setup.end(), each.calls.begin(), each.calls.end());
    program.derivations.reset();
    std::map<std::string, std::string> recipes;
    for (std::vector<Call>* calls : {&program.setup, &program.calls}) {
      for (Call& call : *calls) {
        try {
          if (!program.ranged && !recipes.contains(call.step)) recipes.emplace(call.step, call.kernel->recipe());
        } catch (const Error& error) {
          fail(error.code(), "cannot save ", call.label, ": ", error.what());
        }
        call.kernel = nullptr;
      }
    }
    return {std::move(program), std::move(recipes), true, has_addresses};
  }
};

/// The candidate that each step took, those of a run first.
inline std::vector<CandidateInfo> choices_of(const Program& program) {
  std::vector<CandidateInfo> choices;
  for (const std::vector<Call>* calls : {&program.calls, &program.setup}) {
    for (const Call& call : *calls) {
      if (calls == &program.calls || !call.variant.empty()) choices.push_back({call.step, call.engine, call.variant});
    }
  }
  return choices;
}

/// Logs each choice of `stored` that none of `steps` has kept, and why.
inline void log_replaced_choices(const Program& stored, const std::vector<StepInfo>& steps) {
  std::map<std::string, const StepInfo*> by_digest;
  for (const StepInfo& step : steps) by_digest[step.candidates.front().step] = &step;
  const std::vector<CandidateInfo> choices = choices_of(stored);
  for (std::size_t index = 0; index < stored.calls.size(); ++index) {
    const CandidateInfo& choice = choices[index];
    const auto is_choice = [&](const auto& each) {
      return each.engine == choice.engine && each.variant == choice.variant;
    };
    std::string reason = "the graph is now cut in another way";
    if (const auto found = by_digest.find(choice.step); found != by_digest.end()) {
      if (is_choice(*found->second)) continue;
      const std::vector<CandidateInfo>& rivals = found->second->candidates;
      const auto listed = std::find_if(rivals.begin(), rivals.end(), is_choice);
      reason = listed != rivals.end() ? listed->failure : "it is no longer offered";
    }
    log_info(stored.calls[index].label, ": the saved choice ", choice.engine, ' ', choice.variant,
             " is replaced: ", reason);
  }
}

struct StoredPlan {
  Origin origin;
  std::map<Sizes, StoredProgram> programs;  ///< Without ranges there is one, for no sizes.
  std::optional<StoredProgram> general = {};
  std::map<std::string, std::string> cache = {};  ///< The entries that the general program was made from.
};

}  // namespace weft::detail
