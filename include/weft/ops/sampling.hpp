// From a language model's logits to its next token.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "weft/ops/view.hpp"

namespace weft {

/// The filters apply in this order. Each is a number, a tensor of one element, or a tensor with a value for each row.
struct SamplingOptions {
  /// It divides the logits. At 0 the first of the largest is taken.
  Operand temperature = 1.0;
  /// Keeps the k likeliest tokens, and those that tie with the last. 0 and -1 keep all.
  Operand top_k = 0;
  /// Keeps a token if those that are likelier have less than this share of what is left.
  Operand top_p = 1.0;
  /// Keeps a token if its probability is at least this many times the largest.
  Operand min_p = 0.0;
  std::string name = {};
};

namespace detail {

/// reference/sampling.hpp defines the arithmetic. In canonical form a parameter that the rows share has rank 0.
struct TokenSampling {
  static constexpr Role role = Role::selection;

  enum Input { logits, temperature, top_k, top_p, min_p, seed, offset };

  bool draws = true;  ///< Else it gives the probabilities, and has no seed or offset.

  static void fields(auto& /*self*/, auto&& /*each*/) {}  // the signature carries `draws`

  Signature signature() const {
    if (!draws) return {"sampling_probabilities", {"logits", "temperature", "top_k", "top_p", "min_p"}, {"Y"}};
    return {"sample", {"logits", "temperature", "top_k", "top_p", "min_p", "seed", "offset"}, {"Y"}};
  }

  static constexpr bool takes_integers(int port) { return port == top_k || port >= seed; }

  Inference infer(const Operands& in) const {
    const Value& x = in.floats(logits);
    in.require(x.rank() > 0 && x.dims.back() > 0, "the logits need a last axis with at least one token");
    in.require(x.dims.back() < (std::int64_t{1} << 31), "there must be fewer than 2^31 tokens");
    const Dims rows(x.dims.begin(), x.dims.end() - 1);
    for (int port = temperature; port <= (draws ? offset : min_p); ++port) check_parameter(in, port, rows);
    return {{{draws ? rows : x.dims, draws ? i32 : f32}}, f32};
  }

  bool canonicalize(Emitter& e) const {
    std::vector<ValueId> inputs = e.node().inputs;
    for (auto id = inputs.begin() + temperature; id != inputs.end(); ++id) {
      if (e[*id].elements() == 1) *id = emit_reshape(e, *id, {});
    }
    if (inputs == e.node().inputs) return false;
    e.define({e.output()}, *this, inputs);
    return true;
  }

 private:
  void check_parameter(const Operands& in, int port, const Dims& rows) const {
    const Value& value = in[port];
    const std::string_view name = signature().inputs[port];
    in.require(value.elements() == 1 || value.dims == rows, name, " must have one element, or the dims ", rows,
               " of the rows");
    if (takes_integers(port)) {
      in.require(value.type == i32 || value.type == i64, name, " must be an integer, i32 or i64");
    } else {
      in.require(value.literal || is_float(value.type), name, " must have a float type");
    }
    if (!value.literal || port >= seed) return;
    const double number = value.literal->real;
    if (port == top_p || port == min_p) {
      in.require(number >= 0 && number <= 1, name, " must be from 0 to 1, not ", *value.literal);
    } else {
      const int least = port == top_k ? -1 : 0;
      in.require(number >= least, name, " must be at least ", least, ", not ", *value.literal);
    }
  }
};

template <class Graph>
class SamplingOps {
  using Where = SourceLocation;

 public:
  /// Draws a token, as i32, from each row of logits [..., vocabulary]. The seed and the offset are integers, given like
  /// the options. If either has a value for each row, a row's token depends on nothing but that row's own values.
  Tensor sample(const Tensor& logits, const Operand& seed, const Operand& offset, const SamplingOptions& options = {},
                Where where = Where::current()) {
    const std::vector<Operand> operands = {
        logits, options.temperature, options.top_k, options.top_p, options.min_p, seed, offset};
    return build(*this, TokenSampling{}, operands, options, where).front();
  }

  /// The probabilities, as f32, with which `sample` draws each token. They are 0 for those that a filter drops.
  Tensor sampling_probabilities(const Tensor& logits, const SamplingOptions& options = {},
                                Where where = Where::current()) {
    const std::vector<Operand> operands = {logits, options.temperature, options.top_k, options.top_p, options.min_p};
    return build(*this, TokenSampling{.draws = false}, operands, options, where).front();
  }
};

}  // namespace detail
}  // namespace weft
