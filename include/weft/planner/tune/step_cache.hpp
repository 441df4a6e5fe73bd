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

  /// `subject` tells people what the note is about.
  virtual void keep(const std::string& key, const std::string& subject, const std::string& bytes) = 0;
};

struct BidNote {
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

/// One engine's answer about a step.
struct AnswerNote {
  std::string engine;
  std::string reason;
  std::vector<BidNote> bids;

  static void fields(auto& self, auto&& each) {
    auto& [engine, reason, bids] = self;
    each("engine", engine);
    each("reason", reason);
    each("bids", bids);
  }
};

using StepNote = std::vector<AnswerNote>;

/// Nothing if the bytes make no sense.
inline StepNote read_step_note(const std::string& bytes) {
  try {
    auto note = unarchived<StepNote>(bytes);
    for (const AnswerNote& answer : note) {
      for (const BidNote& bid : answer.bids)
        require_intact(bid.expected_microseconds > 0 && bid.microseconds.value_or(0) >= 0);
    }
    return note;
  } catch (const Error&) {
    return {};
  }
}

}  // namespace weft::detail
