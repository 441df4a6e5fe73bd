// Graphs that reach each path of the generated kernels, and are small enough to simulate in every variant.
#pragma once

#include <string>
#include <vector>

#include "support/case.hpp"

namespace weft::test {

struct KernelCase {
  Case subject;
  /// A part of the label of its one step, so that the case cannot silently stop reaching its path.
  std::string path;
  /// With few, a small tensor gets the shapes that are meant for large ones.
  int multiprocessors = 2;
};

std::vector<KernelCase> kernel_cases();

}  // namespace weft::test
