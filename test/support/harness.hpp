// A test is a small graph, and this does the rest:
//
//   const Case softmax = {"softmax", [](TestGraph& g) { g.softmax(g.input({3, 33})).set_output(); }, {f16}};
//   const Outcome outcome = check(softmax, [&](const Graph& graph, const Memory& memory) {
//     run_planned(graph, memory.pack(), engines, memory.constants());
//   });
//   CHECK(outcome);
#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <map>
#include <string>

#include "support/case.hpp"
#include "support/memory.hpp"
#include "support/tolerance.hpp"

namespace weft::test {

/// Runs a graph, and leaves its results in the host buffers.
using Runner = std::function<void(const Graph&, const Memory&)>;

/// The `Runner` that every other is compared with.
void run_reference(const Graph& graph, const Memory& memory);

struct Outcome {
  std::string failure = {};  ///< The case, its seed, what is wrong with each tensor, and the graph. Empty if it passed.
  double tolerance = 0;      ///< The widest `Tolerance::relative` among the results.
  double used = 0;           ///< The largest share of its tolerance that an element's error took.

  bool passed() const { return failure.empty(); }

  /// With these two, `CHECK(outcome)` prints the failure.
  explicit operator bool() const { return passed(); }
  friend std::ostream& operator<<(std::ostream& stream, const Outcome& outcome);
};

/// A case with the reference's answers, against which any number of runs can be judged. It is for one thread.
class Trial {
 public:
  /// A random case is drawn again until it keeps within the ceiling on tolerances. Any other is held to the ceiling.
  explicit Trial(const Case& subject);

  const TestGraph& graph() const { return graph_; }
  const Memory& expected() const { return answer(0).after; }

  /// Filled and poisoned, for one run.
  Memory fresh_memory(int round = 0) const { return answer(round).before; }

  /// Every result must match, and every other byte, of inputs, stride gaps and guards, must be as it was.
  Outcome judge(const Memory& actual) const;

  /// Judges a run on fresh memory. An exception from `runner` is a failure.
  Outcome check(const Runner& runner, int round = 0) const;

  /// The failure that has these lines, with the case's name and graph.
  Outcome failure(const std::string& problems) const;

 private:
  struct Answer {
    Memory before, after;
  };

  const Answer& answer(int round) const;
  Outcome judge(const Memory& actual, const Tolerances& allowed) const;

  std::string name_;
  std::uint64_t seed_;
  TestGraph graph_;
  mutable std::map<int, Answer> answers_;  // by round, as they are needed
  Tolerances tolerances_;                  // of round 0; none if the case is exact
};

/// Like `Trial::check`, but a case that throws while it is built is a failure too.
Outcome check(const Case& subject, const Runner& runner);

}  // namespace weft::test
