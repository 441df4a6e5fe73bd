// The graphs whose files in test/data/release_0.1.0 were written by that release, on an H200.
#pragma once

#include <string>
#include <vector>

#include "support/corpus.hpp"
#include "support/exact.hpp"

namespace weft::test {

inline std::string released_file(const std::string& name) { return WEFT_TEST_DATA "/release_0.1.0/" + name; }

/// NAME.graph and NAME.plan hold each, and the folder "cache" what their quick compilation kept.
inline std::vector<Case> released_cases() {
  const auto gated = [](TestGraph& g) {
    const Tensor x = g.tensor("x", {252, 768});
    const Tensor a = g.set_hint(g.tensor("a", {768, 512}), weights_for(768));
    const Tensor b = g.set_hint(g.tensor("b", {768, 512}), weights_for(768));
    const Tensor gate = g.sigmoid(g.matmul(x, a));
    g.mul(gate, g.matmul(x, b)).set_output().set_name("y");
  };
  const auto layer = [](TestGraph& g) {
    const Tensor x = g.tensor("x", {4, 32, 16, 16}, nhwc);
    const Tensor w = g.set_hint(g.tensor("w", {32, 32, 3, 3}), weights_for(288, true));
    const Tensor v = g.set_hint(g.tensor("v", {32, 64}), weights_for(32, true));
    const Tensor pixels = g.transpose(g.relu(g.conv_fprop(x, w, {.padding = {1, 1}})), {0, 2, 3, 1});
    g.softmax(g.matmul(g.reshape(pixels, {-1, 32}), v)).set_output().set_name("y");
  };
  return {{.name = "split_k", .build = ExactMatmul{128, 128, 7681, true}, .options = {f16}, .is_exact = true},
          {"gated", gated, {f16}},
          {"layer", layer, {f16}}};
}

}  // namespace weft::test
