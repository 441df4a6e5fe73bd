// The corpus: named cases that every runner has to pass.
#pragma once

#include <vector>

#include "support/case.hpp"

namespace weft::test {

/// Every op, mode, type and option, at awkward sizes and at those that reach the fast kernels.
std::vector<Case> op_cases();

/// Views, in-place updates and constants: what the planner resolves by itself.
std::vector<Case> planning_cases();

/// Blocks of real networks.
std::vector<Case> model_cases();

/// Inputs of the kinds on which programs built on cuDNN have failed.
std::vector<Case> hard_cases();

/// The 8-bit types, quantizing, and TF32.
std::vector<Case> precision_cases();

/// Projections whose keys and values go into caches.
std::vector<Case> cache_write_cases();

/// All of the above, up to the size `largest`. Their names are distinct.
std::vector<Case> all_cases(Size largest = Size::large);

}  // namespace weft::test
