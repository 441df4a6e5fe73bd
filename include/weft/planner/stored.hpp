// A plan apart from any GPU: its programs, with recipes in place of kernels.
#pragma once

#include <algorithm>
#include <map>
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
  /// False for a program of version 1, which has no barriers and whose kernels had no check. Only its choices count.
  bool is_verified = true;

  static StoredProgram of(Program program) {
    std::map<std::string, std::string> recipes;
    for (std::vector<Call>* calls : {&program.setup, &program.calls}) {
      for (Call& call : *calls) {
        try {
          if (!recipes.contains(call.step)) recipes.emplace(call.step, call.kernel->recipe());
        } catch (const Error& error) {
          fail(error.code(), "cannot save ", call.label, ": ", error.what());
        }
        call.kernel = nullptr;
      }
    }
    return {std::move(program), std::move(recipes)};
  }
};

/// The candidate that each step of a run took.
inline std::vector<CandidateInfo> choices_of(const Program& program) {
  std::vector<CandidateInfo> choices;
  for (std::size_t index = 0; index < program.steps.size(); ++index) {
    choices.push_back({program.calls[index].step, program.steps[index].engine, program.steps[index].variant});
  }
  return choices;
}

/// Logs each choice of `stored` that none of `steps` has kept, and why.
inline void log_replaced_choices(const Program& stored, const std::vector<StepInfo>& steps) {
  std::map<std::string, const StepInfo*> by_digest;
  for (const StepInfo& step : steps) by_digest[step.candidates.front().step] = &step;
  const std::vector<CandidateInfo> choices = choices_of(stored);
  for (std::size_t index = 0; index < choices.size(); ++index) {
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
};

}  // namespace weft::detail
