// A plan apart from any GPU: its programs, with recipes in place of kernels.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "weft/planner/origin.hpp"
#include "weft/planner/program.hpp"

namespace weft::detail {

struct StoredProgram {
  Program program;                             ///< Its calls have no kernels.
  std::map<std::string, std::string> recipes;  ///< By `Call::step`.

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

struct StoredPlan {
  Origin origin;
  std::map<Sizes, StoredProgram> programs;  ///< Without ranges there is one, for no sizes.
};

}  // namespace weft::detail
