#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/ops/view.hpp"

namespace weft {

struct DropoutOptions {
  /// That an element becomes 0.
  double probability = 0.5;
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

namespace detail {

/// The factor on the elements that are kept.
constexpr double dropout_scale(double probability) { return probability < 1 ? 1 / (1 - probability) : 0; }

inline void check_dropout(const Operands& in, int seed, int offset, double probability) {
  in.require(probability >= 0 && probability <= 1, "the dropout probability must be from 0 to 1, not ", probability);
  in.require_scalar(seed, "the seed");
  in.require_scalar(offset, "the offset");
  in.require(is_integer(in[seed].type) && is_integer(in[offset].type), "the seed and the offset must be i32 or i64");
}

/// Keeps the elements that `keeps` picks by their row-major index. In canonical form the seed and offset have rank 0.
struct Dropout {
  static constexpr Role role = Role::pointwise;

  enum Input { input, seed, offset };

  double probability = 0.5;

  static void fields(auto& self, auto&& each) {
    auto& [probability] = self;
    each("probability", probability);
  }

  static Signature signature() { return {"dropout", {"input", "seed", "offset"}, {"Y"}}; }

  Inference infer(const Operands& in) const {
    const Value& x = in.floats(input);
    check_dropout(in, seed, offset, probability);
    return {{{x.dims, in.float_result(x.type), in.id(input)}}, in.float_compute()};
  }

  bool canonicalize(Emitter& e) const {
    if (probability == 0) {
      emit_into(e, e.output(), PointwiseMode::identity, {e.input(input)});
      return true;
    }
    std::vector<ValueId> inputs = e.node().inputs;
    for (const int port : {seed, offset}) inputs[port] = emit_reshape(e, inputs[port], {});
    if (inputs == e.node().inputs) return false;
    e.define({e.output()}, *this, inputs);
    return true;
  }
};

template <class Graph>
class DropoutOps {
 public:
  /// Zeroes elements at random, and divides the others by 1 - probability. The seed and the offset are each an integer
  /// or a one-element tensor, and with an element's row-major index they decide its fate. So the same call on the
  /// result's gradient is the backward pass.
  Tensor dropout(const Tensor& input, const Operand& seed, const Operand& offset, const DropoutOptions& options = {},
                 SourceLocation where = SourceLocation::current()) {
    return build(*this, Dropout{options.probability}, {input, seed, offset}, options, where).front();
  }
};

}  // namespace detail
}  // namespace weft
