// Scaled dot-product attention.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <string>

#include "weft/ops/matmul.hpp"
#include "weft/ops/reduction.hpp"

namespace weft {

struct SdpaOptions {
  /// A number or a one-element tensor; 1 / sqrt(head size) unless given.
  Operand attn_scale = {};
  /// Query i sees the keys 0 to i.
  bool causal = false;
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

struct SdpaResult {
  Tensor o;      ///< [batch..., heads, queries, v's head size]
  Tensor stats;  ///< [batch..., heads, queries, 1]: the natural log-sum-exp of each row of scaled scores
};

namespace detail {

/// In canonical form q, k and v are [batch, heads, length, head], and the scale has rank 0 and is positive,
/// since flash kernels apply it after they have taken a row's maximum.
struct Sdpa {
  static constexpr Role role = Role::contraction;

  enum Input { q, k, v, scale };
  enum Output { o, stats };

  bool causal = false;
  bool scale_is_positive = false;

  static void fields(auto& self, auto&& each) {
    auto& [causal, scale_is_positive] = self;  // that holds for every step, so it tells none apart
    each("causal", causal);
  }

  static Signature signature() { return {"sdpa", {"q", "k", "v", "attn_scale"}, {"O", "stats"}}; }

  static Inference infer(const Operands& in) {
    const Value& query = in.floats(q);
    DataType data = query.type;
    for (const int port : {k, v}) {
      const Value& other = in.floats(port);
      in.require(query.rank() >= 2 && other.rank() == query.rank(), "q, k and v need one rank, of 2 or more");
      const Dims others = folded(other.dims);
      in.require(query.rank() < 3 || std::equal(query.dims.begin(), query.dims.end() - 3, other.dims.begin()),
                 "the batch dims differ");
      in.require(others[1] > 0 && folded(query.dims)[1] % others[1] == 0, "the heads of ", other.name,
                 " must divide those of ", query.name);
      data = promote(data, other.type);
    }
    in.require(query.dim(-1) == in[k].dim(-1), "the head sizes of q and k differ");
    in.require(in[k].dim(-2) == in[v].dim(-2), "the lengths of k and v differ");
    in.require(within_limits(with_last(query.dims, in[k].dim(-2))), "there are too many scores");
    in.require_scalar(scale, "attn_scale");
    const DataType compute = in.float_compute();
    return {{{with_last(query.dims, in[v].dim(-1)), in.float_result(data)}, {with_last(query.dims, 1), compute}},
            compute};
  }

  bool canonicalize(Emitter& e) const {
    if (e[e.input(q)].rank() == 4 && e[e.input(scale)].rank() == 0) return move_sign_to_queries(e) || unify_types(e, 3);
    std::vector<ValueId> inputs = e.node().inputs;
    for (const int port : {q, k, v}) inputs[port] = emit_reshape(e, inputs[port], folded(e[inputs[port]].dims));
    inputs[scale] = emit_reshape(e, inputs[scale], {});
    emit_reshaped(e, *this, inputs, {folded(e[e.output(o)].dims), folded(e[e.output(stats)].dims)});
    return true;
  }

  void expand(Emitter& e) const {
    using enum PointwiseMode;
    constexpr double infinity = std::numeric_limits<double>::infinity();
    const ValueId keys = e.add(Transpose::of_matrices(4), {e.input(k)});
    ValueId scores = emit(e, mul, {grouped_product(e, e.input(q), keys), e.input(scale)});
    if (causal) {
      const ValueId row = e.add(Pointwise{.mode = gen_index, .axis = 2}, {scores});
      const ValueId column = e.add(Pointwise{.mode = gen_index, .axis = 3}, {scores});
      scores = emit(e, binary_select, {scores, e.literal(-infinity), emit(e, cmp_ge, {row, column})});
    }
    // A row with no visible key has no finite peak and a total of 0, where every other total is at least 1.
    const ValueId largest = e.add(Reduce{ReductionMode::max, {3}}, {scores});
    const ValueId peak =
        emit(e, binary_select, {e.literal(0), largest, emit(e, cmp_eq, {largest, e.literal(-infinity)})});
    const ValueId weights = emit(e, exp, {emit(e, sub, {scores, peak})});
    const ValueId total = e.add(Reduce{ReductionMode::sum, {3}}, {weights});
    emit_into(e, e.output(stats), add, {peak, emit(e, log, {total})});
    const ValueId probabilities = emit(e, mul, {weights, emit(e, reciprocal, {emit(e, max, {total, e.literal(1)})})});
    e.define({e.output(o)}, Reshape{e[e.output(o)].dims}, {grouped_product(e, probabilities, e.input(v))});
  }

 private:
  /// q times -1, 0 or 1 is exact, where q times the whole scale would round.
  bool move_sign_to_queries(Emitter& e) const {
    using enum PointwiseMode;
    const ValueId given = e.input(scale);
    const std::optional<Number> number = e[given].literal;
    if (scale_is_positive || (number && !(number->real <= 0))) return false;
    std::vector<ValueId> inputs = e.node().inputs;
    ValueId sign = none;
    if (number) {
      sign = e.literal(number->real == 0 ? 0 : -1);
      inputs[scale] = e.literal(number->real == 0 ? 1 : -number->real);
    } else {
      inputs[scale] = e.declare(e.node().compute, {});
      const ValueId real = emit_cast(e, given, e.node().compute);
      emit_into(e, inputs[scale], binary_select,
                {e.literal(1), emit(e, abs, {real}), emit(e, cmp_eq, {real, e.literal(0)})});
      sign = emit(e, binary_select,
                  {e.literal(-1), emit(e, cmp_gt, {real, e.literal(0)}), emit(e, cmp_lt, {real, e.literal(0)})});
    }
    inputs[q] = e.declare(e[e.input(q)].type, e[e.input(q)].dims);
    emit_into(e, inputs[q], mul, {e.input(q), sign});
    e.define(e.node().outputs, Sdpa{causal, true}, inputs);
    return true;
  }

  static Dims with_last(Dims dims, std::int64_t size) {
    dims.back() = size;
    return dims;
  }

  /// `dims` as [batch, heads, length, head].
  static Dims folded(Dims dims) {
    dims = with_rank(dims, std::max(rank(dims), 4));
    const auto heads = dims.end() - 3;
    return {element_count({dims.begin(), heads}), heads[0], heads[1], heads[2]};
  }

  /// [batch, heads, m, k] times [batch, groups, k, n]: the heads of a group are stacked into one taller matrix.
  static ValueId grouped_product(Emitter& e, ValueId left, ValueId right) {
    const Dims& a = e[left].dims;
    const Dims& b = e[right].dims;
    const ValueId stacked = emit_reshape(e, left, {a[0], b[1], a[1] / b[1] * a[2], a[3]});
    return emit_reshape(e, e.add(Matmul{}, {stacked, right}), with_last(a, b[3]));
  }
};

template <class Graph>
class AttentionOps {
  using Where = SourceLocation;

 public:
  /// softmax(attn_scale * q k^T) v, on [batch..., heads, length, head]. k and v may have fewer heads than q:
  /// each then serves that many neighbouring heads of q.
  SdpaResult sdpa(const Tensor& q, const Tensor& k, const Tensor& v, const SdpaOptions& options = {},
                  Where where = Where::current()) {
    const std::int64_t head = q && q.rank() > 0 ? std::max<std::int64_t>(q.dim(-1), 1) : 1;
    const Operand scale = options.attn_scale ? options.attn_scale : 1 / std::sqrt(static_cast<double>(head));
    const auto results = build(*this, Sdpa{options.causal}, {q, k, v, scale}, options, where);
    return {results[Sdpa::o], results[Sdpa::stats]};
  }
};

}  // namespace detail
}  // namespace weft
