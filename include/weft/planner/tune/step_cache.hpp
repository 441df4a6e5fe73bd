// What planning learns that is worth keeping for the next time.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/core/archive.hpp"

namespace weft::detail {

/// Keeps bytes by key, for one machine and one set of options. It may forget anything, and never fails.
class StepCache {
 public:
  virtual ~StepCache() = default;

  virtual std::optional<std::string> find(const std::string& key) = 0;

  /// What an earlier release kept. Only its measurements still hold.
  virtual std::optional<std::string> find_earlier(const std::string& key) = 0;

  /// `subject` tells people what the record is about.
  virtual void keep(const std::string& key, const std::string& subject, const std::string& bytes) = 0;
};

struct TacticRecord {
  std::string label;
  double expected_microseconds = 0;
  std::optional<double> microseconds = {};
  std::string failure = {};
  std::string recipe = {};  ///< Only of a library's kernel that has passed its check, and that a plan has used.

  static void fields(auto& self, auto&& each) {
    auto& [label, expected_microseconds, microseconds, failure, recipe] = self;
    each("label", label);
    each("expected_microseconds", expected_microseconds);
    each("microseconds", microseconds);
    each("failure", failure);
    each("recipe", recipe);
  }
};

/// One engine's tactics for a step.
struct EngineRecord {
  std::string engine;
  std::string reason;
  std::vector<TacticRecord> tactics;

  static void fields(auto& self, auto&& each) {
    auto& [engine, reason, tactics] = self;
    each("engine", engine);
    each("reason", reason);
    each("tactics", tactics);
  }
};

using StepRecord = std::vector<EngineRecord>;

/// Nothing if the bytes make no sense.
inline StepRecord read_step_record(const std::string& bytes) {
  try {
    auto record = unarchived<StepRecord>(bytes);
    for (const EngineRecord& list : record) {
      for (const TacticRecord& tactic : list.tactics)
        require_intact(tactic.expected_microseconds > 0 && tactic.microseconds.value_or(0) >= 0);
    }
    return record;
  } catch (const Error&) {
    return {};
  }
}

}  // namespace weft::detail
