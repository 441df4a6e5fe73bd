// Named ops as models write them out in plain ones, and graphs that only look so.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "support/corpus.hpp"

namespace weft::test {

struct Spelling {
  enum Verdict {
    same_plan,   ///< `build` gives one plan, whether it uses the named op or not.
    recognized,  ///< The plan has the op, and may have more than the named op would.
    left_alone,  ///< The plan does not have the op.
  };

  std::string name;
  std::string op;
  Verdict verdict;
  Types types;
  /// Returns the output. Only for `same_plan` is it ever asked for the `named` op.
  std::function<Tensor(TestGraph&, bool named)> build;
};

std::vector<Spelling> spellings();

}  // namespace weft::test
