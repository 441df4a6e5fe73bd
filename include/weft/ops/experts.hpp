// A mixture-of-experts layer and its gradients, as subgraphs of other ops.
#pragma once

#include <cstdint>
#include <string>

#include "weft/ir/composition.hpp"
#include "weft/ops/reduction.hpp"
#include "weft/ops/routing.hpp"

namespace weft {

enum class ExpertActivation { swiglu, glu, squared_relu };

struct MixtureOfExpertsOptions {
  /// How many experts each token goes to.
  std::int64_t top_k = 1;
  ExpertActivation activation = ExpertActivation::swiglu;
  /// Whether the shares of a token's experts are a softmax over their scores alone, or over those of all experts.
  bool normalize = true;
  /// That of the op which yields the result, or `dx`.
  std::string name = {};
};

struct CombineExpertsOptions {
  /// That of the op which yields the result.
  std::string name = {};
};

/// Each has the shape of its operand.
struct MixtureOfExpertsBackwardResult {
  Tensor dx;  ///< Through the experts alone. The router that made the scores adds its own part.
  Tensor dscores;
  Tensor dup;
  Tensor ddown;
};

namespace detail {

template <class Graph>
class ExpertOps {
  using Activation = ExpertActivation;
  using Mode = PointwiseMode;
  using Options = MixtureOfExpertsOptions;
  using Where = SourceLocation;

 public:
  /// Sends each token of input [tokens, width] through the experts with its highest scores [tokens, experts], and adds
  /// up their results. An expert is two linear layers: `up` is [experts, hidden, width], with twice the rows for a
  /// gated activation, and `down` is [experts, out, hidden].
  Tensor mixture_of_experts(const Tensor& input, const Tensor& scores, const Tensor& up, const Tensor& down,
                            const Options& options = {}, Where where = Where::current()) {
    const Composition call(g(), {"mixture_of_experts", {"input", "scores", "up", "down"}, {}},
                           {input, scores, up, down}, options.name, where);
    check_layer(call, input, scores, options);
    const Pass pass = up_to_hidden(input, scores, up, options, where);
    const Tensor rows = expert_layer(pass.hidden, down, pass.sorted.counts, where);
    return combine_experts(rows, pass.sorted.inverse, pass.shares, {options.name}, where);
  }

  /// The gradients of that layer, from `dy` [tokens, out]. It routes and runs the first linear layer again.
  MixtureOfExpertsBackwardResult mixture_of_experts_backward(const Tensor& dy, const Tensor& input,
                                                             const Tensor& scores, const Tensor& up, const Tensor& down,
                                                             const Options& options = {},
                                                             Where where = Where::current()) {
    const Composition call(g(), {"mixture_of_experts_backward", {"input", "scores", "up", "down", "dy"}, {}},
                           {input, scores, up, down, dy}, options.name, where);
    check_layer(call, input, scores, options);
    const Operands in = call.operands();
    const Shape result = {input.shape()[0], down.shape()[1]};
    in.floats(4);
    in.require(call.has_shape(4, result), "dy must be ", result.dims());

    const Pass pass = up_to_hidden(input, scores, up, options, where);
    const auto& [counts, tokens, permutation, inverse] = pass.sorted;
    const Tensor row_shares = g().gather(g().reshape(pass.shares, {-1, 1}, {}, where), permutation, {}, where);
    const Tensor dy_rows = g().gather(dy, tokens, {}, where);
    // A share is a factor of a whole row, so it can stand on the hidden side of the second layer, which need not run.
    const Tensor dshared = g().grouped_matmul(dy_rows, down, counts, {}, where);
    const Tensor dhidden = g().mul(dshared, row_shares, {}, where);
    const Tensor dwide = options.activation == Activation::swiglu ? g().swiglu_backward(dhidden, pass.wide, {}, where)
                         : options.activation == Activation::glu
                             ? g().glu_backward(dhidden, pass.wide, {}, where)
                             : g().squared_relu_backward(dhidden, pass.wide, {}, where);
    const Tensor drow_shares = sum_over(g().mul(dshared, pass.hidden, {}, where), 1, {}, where);
    return {combine_experts(g().grouped_matmul(dwide, up, counts, {}, where), inverse, {}, {options.name}, where),
            shares_backward(g().gather(drow_shares, inverse, {}, where), pass, scores, options, where)
                .set_data_type(pass.score_type),
            g().grouped_matmul_wgrad(dwide, pass.rows, counts, {}, where),
            g().grouped_matmul_wgrad(dy_rows, g().mul(pass.hidden, row_shares, {}, where), counts, {}, where)};
  }

  /// Y[t] = the sum over j of shares[t, j] * input[inverse[t, j]], for input [rows, width]. Without shares it is the
  /// plain sum, which is the gradient of gathering the tokens into rows.
  Tensor combine_experts(const Tensor& input, const Tensor& inverse, const Tensor& shares = {},
                         const CombineExpertsOptions& options = {}, Where where = Where::current()) {
    const Composition call(g(), {"combine_experts", {"input", "inverse", "shares"}, {}}, {input, inverse, shares},
                           options.name, where);
    const Operands in = call.operands();
    in.require(in.floats(0).rank() == 2, "the input must be [rows, width]");
    in.require(is_index(in[1], 2), "the inverse must be i32 or i64 [tokens, k]");
    in.require(!shares || (is_float(in[2].type) && call.has_shape(2, inverse.shape())),
               "the shares must have the shape of the inverse, and be floats");

    // Gathers side by side are one kernel, which reads each row once. A gather and a reduction are two.
    constexpr std::int64_t most_gathers = 16;
    const Dim tokens = inverse.shape()[0];
    const Dim k = inverse.shape()[1];
    if (k.is_ranged() || k.size() == 0 || k.size() > most_gathers) {
      Tensor terms = g().gather(input, inverse, {}, where);
      if (shares) terms = g().mul(terms, g().reshape(shares, {tokens, k, 1}, {}, where), {}, where);
      return sum_over(terms, 1, options.name, where);
    }
    Tensor total;
    for (std::int64_t j = 0; j < k.size(); ++j) {
      const Tensor rows = g().reshape(g().slice(inverse, 1, j, j + 1, {}, where), {tokens}, {}, where);
      Tensor term = g().gather(input, rows, {}, where);
      if (shares) term = g().mul(term, g().slice(shares, 1, j, j + 1, {}, where), {}, where);
      total = total ? g().add(total, term, {}, where) : term;
    }
    return options.name.empty() ? total : g().identity(total, {.name = options.name}, where);
  }

 private:
  /// What the layer and its gradients both compute.
  struct Pass {
    Tensor choices, shares;  ///< [tokens, k]
    DataType score_type;     ///< That of any result of the scores. The shares are kept wider.
    SortByExpertResult sorted;
    Tensor rows, wide, hidden;  ///< Before the first linear layer, after it, and after the activation.
  };

  Graph& g() { return static_cast<Graph&>(*this); }

  static void check_layer(const Composition& call, const Tensor& input, const Tensor& scores, const Options& options) {
    const Operands in = call.operands();
    const Value& down = in.floats(3);
    in.require(in.floats(0).rank() == 2 && in.floats(1).rank() == 2 &&
                   call.has_shape(0, {scores.shape()[0], input.shape()[1]}),
               "it takes an input [tokens, width] and scores [tokens, experts]");
    const std::int64_t experts = scores.dim(1);
    in.require(experts <= SortByExpert::most_experts, "it takes at most ", SortByExpert::most_experts, " experts");
    in.require(options.top_k > 0 && options.top_k <= experts, "top_k must be 1 to ", experts, ", not ", options.top_k);
    in.require(options.activation >= Activation::swiglu && options.activation <= Activation::squared_relu,
               "there is no such activation");
    in.require(down.rank() == 3 && down.dim(0) == experts, down.name, " must be [", experts, ", out, hidden]");
    const int parts = options.activation == Activation::squared_relu ? 1 : 2;
    const Dims up = {experts, parts * down.dim(2), input.dim(1)};
    in.require(in.floats(2).dims == up, in[2].name, " must be ", up);
  }

  Tensor sum_over(const Tensor& terms, int axis, const std::string& name, Where where) {
    return g().reduce(ReductionMode::sum, terms, {.axes = {axis}, .keep_dims = false, .name = name}, where);
  }

  Tensor expert_layer(const Tensor& rows, const Tensor& weight, const Tensor& counts, Where where) {
    return g().grouped_matmul(rows, g().transpose(weight, {0, 2, 1}, {}, where), counts, {}, where);
  }

  Pass up_to_hidden(const Tensor& input, const Tensor& scores, const Tensor& up, const Options& options, Where where) {
    const auto [best, choices] = g().top_k(scores, options.top_k, {}, where);
    const Tensor shares = options.normalize ? g().softmax(best, {}, where) : shares_among_all(best, scores, where);
    const DataType score_type = shares.data_type();
    shares.set_data_type(promote(score_type, f32));
    const SortByExpertResult sorted = g().sort_by_expert(choices, scores.shape()[1], {}, where);
    const Tensor rows = g().gather(input, sorted.tokens, {}, where);
    const Tensor wide = expert_layer(rows, up, sorted.counts, where);
    const Tensor hidden = options.activation == Activation::swiglu ? g().swiglu(wide, {}, where)
                          : options.activation == Activation::glu  ? g().glu(wide, {}, where)
                                                                   : g().squared_relu(wide, {}, where);
    return {choices, shares, score_type, sorted, rows, wide, hidden};
  }

  /// The softmax of `scores`, at the places of its `best`, which begin with the largest.
  Tensor shares_among_all(const Tensor& best, const Tensor& scores, Where where) {
    const Tensor largest = g().slice(best, 1, 0, 1, {}, where);
    const auto raised = [&](const Tensor& x) { return g().exp(g().sub(x, largest, {}, where), {}, where); };
    const Tensor total = g().reduce(ReductionMode::sum, raised(scores), {.axes = {1}}, where);
    return g().div(raised(best), total, {}, where);
  }

  /// The gradient of the scores, from that of the shares.
  Tensor shares_backward(const Tensor& dshares, const Pass& pass, const Tensor& scores, const Options& options,
                         Where where) {
    const Shape by_choice = {scores.shape()[0], options.top_k, 1};
    const Tensor row = g().reshape(scores, {scores.shape()[0], 1, scores.shape()[1]}, {}, where);
    const Tensor is_chosen = g().pointwise(Mode::cmp_eq, g().reshape(pass.choices, by_choice, {}, where),
                                           g().pointwise(Mode::gen_index, row, {.axis = 2}, where), {}, where);
    const auto by_expert = [&](const Tensor& x) {
      const Tensor column = g().reshape(x, by_choice, {}, where);
      return sum_over(g().pointwise(Mode::binary_select, column, 0, is_chosen, {}, where), 1, {}, where);
    };
    if (options.normalize) return by_expert(g().softmax_backward(dshares, pass.shares, {}, where));
    return g().softmax_backward(by_expert(dshares), g().softmax(scores, {}, where), {}, where);
  }
};

}  // namespace detail
}  // namespace weft
