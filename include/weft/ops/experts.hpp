// A mixture-of-experts layer and its parts, as subgraphs of other ops.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "weft/graph/composition.hpp"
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
};

namespace detail {

template <class Graph>
class ExpertOps {
  using Where = SourceLocation;
  using Mode = PointwiseMode;

 public:
  /// Sends each token of input [tokens, width] through the experts with its highest scores [tokens, experts], and adds
  /// up their results. An expert is two linear layers: `up` is [experts, hidden, width], with twice the rows for a
  /// gated activation, and `down` is [experts, out, hidden].
  Tensor mixture_of_experts(const Tensor& input, const Tensor& scores, const Tensor& up, const Tensor& down,
                            const MixtureOfExpertsOptions& options, Where where = Where::current()) {
    const Composition call(g(), {"mixture_of_experts", {"input", "scores", "up", "down"}, {}},
                           {input, scores, up, down}, where);
    check_layer(call.operands(), options);
    const auto [best, choices] = g().top_k(scores, options.top_k, {}, where);
    const Tensor shares = options.normalize ? g().softmax(best, {}, where) : shares_among_all(best, scores, where);
    shares.set_data_type(promote(shares.data_type(), f32));

    const SortByExpertResult sorted = g().sort_by_expert(choices, scores.shape()[1], {}, where);
    const auto layer = [&](const Tensor& rows, const Tensor& weight) {
      return g().grouped_matmul(rows, g().transpose(weight, {0, 2, 1}, {}, where), sorted.counts, {}, where);
    };
    const Tensor wide = layer(g().gather(input, sorted.tokens, {}, where), up);
    const Tensor hidden = options.activation == ExpertActivation::swiglu ? g().swiglu(wide, where)
                          : options.activation == ExpertActivation::glu  ? g().glu(wide, where)
                                                                         : g().squared_relu(wide, where);
    return combine_experts(layer(hidden, down), sorted.inverse, shares, where);
  }

  /// Y[t] = the sum over j of shares[t, j] * input[inverse[t, j]], for input [rows, width].
  Tensor combine_experts(const Tensor& input, const Tensor& inverse, const Tensor& shares,
                         Where where = Where::current()) {
    const Composition call(g(), {"combine_experts", {"input", "inverse", "shares"}, {}}, {input, inverse, shares},
                           where);
    const Operands in = call.operands();
    in.require(in.floats(0).rank() == 2, "the input must be [rows, width]");
    in.require(is_index(in[1], 2), "the inverse must be i32 or i64 [tokens, k]");
    in.require(in.floats(2).dims == in[1].dims, "the shares must have the shape of the inverse");

    // Gathers side by side are one kernel, which reads each row once. A gather and a reduction are two.
    constexpr std::int64_t most_gathers = 16;
    const Dim tokens = inverse.shape()[0];
    const Dim k = inverse.shape()[1];
    if (k.is_ranged() || k.size() == 0 || k.size() > most_gathers) {
      const Tensor factors = g().reshape(shares, {tokens, k, 1}, {}, where);
      const Tensor terms = g().mul(g().gather(input, inverse, {}, where), factors, {}, where);
      return g().reduce(ReductionMode::sum, terms, {.axes = {1}, .keep_dims = false}, where);
    }
    Tensor sum;
    for (std::int64_t j = 0; j < k.size(); ++j) {
      const Tensor rows = g().reshape(g().slice(inverse, 1, j, j + 1, {}, where), {tokens}, {}, where);
      const Tensor share = g().slice(shares, 1, j, j + 1, {}, where);
      const Tensor term = g().mul(g().gather(input, rows, {}, where), share, {}, where);
      sum = sum ? g().add(sum, term, {}, where) : term;
    }
    return sum;
  }

  /// Multiplies each run of `size` elements of the last axis by Sylvester's Hadamard matrix over sqrt(size). That is
  /// its own inverse, and its own gradient.
  Tensor hadamard(const Tensor& input, std::int64_t size, Where where = Where::current()) {
    const Composition call(g(), {"hadamard", {"input"}, {}}, {input}, where);
    const Operands in = call.operands();
    in.require(size > 0 && size <= 1024 && std::has_single_bit(static_cast<std::uint64_t>(size)),
               "the size must be a power of two up to 1024, not ", size);
    in.require(in.floats(0).rank() > 0 && in[0].dim(-1) % size == 0, "the last dim must be a multiple of ", size);
    if (in[0].elements() == 0) return g().identity(input, {}, where);

    // The sign at (i, j) is that of the parity of the bits which i and j share.
    const Tensor runs = g().reshape(input, {-1, size}, {}, where);
    const Tensor j = g().pointwise(Mode::gen_index, g().slice(runs, 0, 0, 1, {}, where), {}, where);
    const Tensor i = g().transpose(j, {1, 0}, {}, where);
    Tensor shared = g().mul(i, j, {}, where);
    for (std::int64_t bit = 2; bit < size; bit *= 2) {
      const Tensor both = g().mul(g().div(i, bit, {}, where), g().div(j, bit, {}, where), {}, where);
      shared = g().add(shared, both, {}, where);
    }
    const Tensor parity = g().pointwise(Mode::mod, shared, 2, {}, where);
    const Tensor signs = g().sub(1, g().mul(parity, 2, {}, where), {}, where).set_data_type(input.data_type());
    const Tensor sums = g().matmul(runs, signs, {}, where);
    return g().reshape(g().mul(sums, 1 / std::sqrt(static_cast<double>(size)), {}, where), input.shape(), {}, where);
  }

  /// The largest magnitude in each group of the rows of input [rows, width], or 0 in an empty one. The groups are
  /// those of `grouped_matmul`.
  Tensor grouped_amax(const Tensor& input, const Tensor& counts, Where where = Where::current()) {
    const Composition call(g(), {"grouped_amax", {"input", "counts"}, {}}, {input, counts}, where);
    const Operands in = call.operands();
    in.require(in.floats(0).rank() == 2, "the input must be [rows, width]");
    in.require(is_index(in[1], 1), "the counts must be i32 or i64 [groups]");
    const auto is_below = [&](const Tensor& a, const Tensor& b) {
      return g().pointwise(Mode::cmp_lt, a, b, {}, where);
    };
    const auto kept = [&](const Tensor& a, const Tensor& mask) {
      return g().pointwise(Mode::binary_select, a, 0, mask, {}, where);
    };
    const Shape column = {counts.shape()[0], 1};
    const Tensor sizes = g().min(g().max(counts, 0, {}, where), input.dim(0), {}, where).set_data_type(i64);
    const Tensor group = g().pointwise(Mode::gen_index, counts, {}, where);
    const Tensor is_earlier = is_below(g().reshape(group, column, {}, where), group);  // [groups, groups]
    const Tensor earlier = kept(g().reshape(sizes, column, {}, where), is_earlier);
    const Tensor starts = g().reduce(ReductionMode::sum, earlier, {.axes = {0}}, where);

    const Tensor by_row = g().reduce(ReductionMode::amax, input, {.axes = {1}}, where);
    const Tensor place = g().sub(g().pointwise(Mode::gen_index, by_row, {.axis = 0}, where), starts, {}, where);
    const Tensor has_begun = g().pointwise(Mode::cmp_ge, place, 0, {}, where);  // [rows, groups]
    const Tensor members = kept(kept(by_row, has_begun), is_below(place, sizes));
    return g().reduce(ReductionMode::amax, members, {.axes = {0}, .keep_dims = false}, where);
  }

 private:
  Graph& g() { return static_cast<Graph&>(*this); }

  static bool is_index(const Value& value, int rank) {
    return value.rank() == rank && (value.type == i32 || value.type == i64);
  }

  static void check_layer(const Operands& in, const MixtureOfExpertsOptions& options) {
    const Value& input = in.floats(0);
    const Value& scores = in.floats(1);
    const Value& down = in.floats(3);
    in.require(input.rank() == 2 && scores.rank() == 2 && input.dim(0) == scores.dim(0),
               "it takes an input [tokens, width] and scores [tokens, experts]");
    const std::int64_t experts = scores.dim(1);
    in.require(experts <= SortByExpert::most_experts, "it takes at most ", SortByExpert::most_experts, " experts");
    in.require(options.top_k > 0 && options.top_k <= experts, "top_k must be 1 to ", experts, ", not ", options.top_k);
    in.require(down.rank() == 3 && down.dim(0) == experts, down.name, " must be [", experts, ", out, hidden]");
    const int parts = options.activation == ExpertActivation::squared_relu ? 1 : 2;
    const Dims up = {experts, parts * down.dim(2), input.dim(1)};
    in.require(in.floats(2).dims == up, in[2].name, " must be ", up);
  }

  /// The softmax of `scores`, at the places of its `best`, which begin with the largest.
  Tensor shares_among_all(const Tensor& best, const Tensor& scores, Where where) {
    const Tensor largest = g().slice(best, 1, 0, 1, {}, where);
    const auto raised = [&](const Tensor& x) { return g().exp(g().sub(x, largest, {}, where), {}, where); };
    const Tensor total = g().reduce(ReductionMode::sum, raised(scores), {.axes = {1}}, where);
    return g().div(raised(best), total, {}, where);
  }
};

}  // namespace detail
}  // namespace weft
