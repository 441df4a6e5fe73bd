// The pieces of the graphs that cuDNN recognises as attention. It matches their order and their types exactly.
#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "weft/engines/cudnn/attention_step.hpp"

namespace weft::detail::cudnn {

class AttentionPattern {
 public:
  AttentionPattern(const AttentionStep& step, Lowering& graph) : step_(step), op_(step.op), graph_(graph) {
    if (!step.has_lengths()) return;
    query_lengths = dense_input(Attention::seq_len_q, {step.size.batch, 1, 1, 1});
    key_lengths = dense_input(Attention::seq_len_kv, {step.size.batch, 1, 1, 1});
  }

  Wire bind(const Rows& rows) { return graph_.operand(rows.id, rows.view, offsets(rows)); }

  /// A tensor and its gradient share theirs.
  OptionalWire offsets(const Rows& rows) {
    if (!rows.starts) return {};
    OptionalWire& wire = offsets_[*rows.starts - Attention::q_starts];
    if (!wire) wire = dense_input(*rows.starts, {step_.size.batch + 1, 1, 1, 1});
    return wire;
  }

  Wire scale() {
    const std::optional<Number>& number = step_.input(Attention::scale).literal;
    return number ? graph_.scalar(number->real, 4) : dense_input(Attention::scale, {1, 1, 1, 1});
  }

  Wire page_table() {
    return dense_input(Attention::page_table, {step_.size.batch, 1, step_.input(Attention::page_table).dim(1), 1});
  }

  /// a b for the dims of the scores, where `b` is transposed k or v.
  Wire pairs(const Wire& a, const Wire& b) {
    const Dims dims = {a.dims[0], a.dims[1], a.dims[2], b.dims[3]};
    return graph_.multiply(a, b, graph_.intermediate(dims), {.m = query_lengths, .n = key_lengths});
  }

  /// The scores, before `hide_outside_bounds`. `k` is transposed.
  Wire scores(const Wire& q, const Wire& k, const Wire& factor) {
    Wire s = graph_.apply(CUDNN_POINTWISE_MUL, pairs(q, k), factor);
    if (op_.soft_cap != 0) {
      s = graph_.apply(CUDNN_POINTWISE_TANH_FWD, graph_.apply(CUDNN_POINTWISE_DIV, s, op_.soft_cap));
      s = graph_.apply(CUDNN_POINTWISE_MUL, s, op_.soft_cap);
    }
    if (step_.has(Attention::bias)) {
      s = graph_.apply(CUDNN_POINTWISE_ADD, s, graph_.operand(step_.node.inputs[Attention::bias], step_.bias));
    }
    if (step_.has(Attention::alibi_slopes)) s = add_alibi(s);
    return step_.has_lengths() ? hide_padding(s) : s;
  }

  Wire hide_outside_bounds(Wire s) {
    if (op_.right) s = hide_right(s);
    return op_.left ? hide_left(s) : s;
  }

  /// 1 where dropout keeps a score, and 0 elsewhere.
  Wire dropout_mask() {
    const Descriptor distribution = Descriptor(CUDNN_BACKEND_RNG_DESCRIPTOR)
                                        .set(CUDNN_ATTR_RNG_DISTRIBUTION, CUDNN_RNG_DISTRIBUTION_BERNOULLI)
                                        .set(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY, 1 - op_.dropout)
                                        .finalize();
    Wire mask = graph_.intermediate(step_.size.scores());
    graph_.add(Descriptor(CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR)
                   .set(CUDNN_ATTR_OPERATION_RNG_DESC, distribution)
                   .set(CUDNN_ATTR_OPERATION_RNG_SEED, dense_input(Attention::dropout_seed, {1, 1, 1, 1}))
                   .set(CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC, dense_input(Attention::dropout_offset, {1, 1, 1, 1}))
                   .set(CUDNN_ATTR_OPERATION_RNG_YDESC, mask));
    return mask;
  }

  /// Reduces `x` along the axes on which `y` has size 1.
  Wire reduce(cudnnReduceTensorOp_t mode, const Wire& x, const Wire& y) {
    const Descriptor function = Descriptor(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
                                    .set(CUDNN_ATTR_REDUCTION_OPERATOR, mode)
                                    .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_DATA_FLOAT)
                                    .finalize();
    graph_.add(Descriptor(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
                   .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x)
                   .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, y)
                   .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, function));
    return y;
  }

  Wire reduce_rows(cudnnReduceTensorOp_t mode, const Wire& x) {
    return reduce(mode, x, graph_.intermediate(reduced_dims(x.dims, {3})));
  }

  OptionalWire query_lengths, key_lengths;

 private:
  static constexpr std::int64_t row_axis = 2;
  static constexpr std::int64_t column_axis = 3;

  Wire dense_input(Attention::Input port, const Dims& dims) {
    const Value& value = step_.input(port);
    require(is_dense(value, row_major), value.name, " is not dense");
    return graph_.operand(step_.node.inputs[port], View::dense(dims));
  }

  Wire index(const Wire& s, std::int64_t axis, DataType math) {
    return graph_.apply(pointwise_function(CUDNN_POINTWISE_GEN_INDEX, math).set(CUDNN_ATTR_POINTWISE_AXIS, axis), {s},
                        graph_.intermediate_like(s, i32));
  }

  /// Computes in `type`, which is also the result's.
  Wire apply_in(DataType type, cudnnPointwiseMode_t mode, const Wire& x, const Wire& b) {
    return graph_.apply(pointwise_function(mode, type), {x, b}, graph_.intermediate_like(x, type));
  }

  Wire integer(std::int64_t number) { return graph_.scalar(static_cast<double>(number), 4, i32); }

  Wire hide_unless(const Wire& s, const Wire& keep) {
    const Wire hidden = graph_.scalar(-std::numeric_limits<double>::infinity(), 4);
    return graph_.apply(pointwise_function(CUDNN_POINTWISE_BINARY_SELECT), {s, hidden, keep},
                        graph_.intermediate_like(s));
  }

  Wire add_alibi(const Wire& s) {
    const Wire row = index(s, row_axis, i32);
    const Wire distance = apply_in(i32, CUDNN_POINTWISE_SUB, index(s, column_axis, i32), row);
    const Wire slopes = dense_input(Attention::alibi_slopes, {1, step_.size.heads, 1, 1});
    return graph_.apply(CUDNN_POINTWISE_ADD, s, graph_.apply(CUDNN_POINTWISE_MUL, distance, slopes));
  }

  Wire hide_padding(const Wire& s) {
    const Wire is_query = apply_in(boolean, CUDNN_POINTWISE_CMP_LT, index(s, row_axis, i32), *query_lengths);
    const Wire is_key = apply_in(boolean, CUDNN_POINTWISE_CMP_LT, index(s, column_axis, i32), *key_lengths);
    return hide_unless(s, apply_in(boolean, CUDNN_POINTWISE_LOGICAL_AND, is_query, is_key));
  }

  Wire hide_right(const Wire& s) {
    Wire last = index(s, row_axis, f32);
    const Wire column = index(s, column_axis, f32);
    if (op_.bottom_right) {
      last = apply_in(i32, CUDNN_POINTWISE_ADD, last, key_lengths ? *key_lengths : integer(step_.size.keys));
      last = apply_in(i32, CUDNN_POINTWISE_SUB, last, query_lengths ? *query_lengths : integer(step_.size.queries));
    }
    if (*op_.right > 0) last = apply_in(i32, CUDNN_POINTWISE_ADD, last, integer(*op_.right));
    return hide_unless(s, apply_in(boolean, CUDNN_POINTWISE_CMP_GE, last, column));
  }

  /// `end` is the first query that is too late to see a key.
  Wire hide_left(const Wire& s) {
    const Wire row = index(s, row_axis, f32);
    Wire end = index(s, column_axis, f32);
    const std::int64_t width = *op_.left + 1;
    if (op_.bottom_right && step_.has_lengths()) {
      end = apply_in(i32, CUDNN_POINTWISE_ADD, end, integer(width));
      end = apply_in(i32, CUDNN_POINTWISE_ADD, apply_in(i32, CUDNN_POINTWISE_SUB, end, *key_lengths), *query_lengths);
    } else {
      const std::int64_t shift = op_.bottom_right ? step_.size.keys - step_.size.queries : 0;
      end = graph_.apply(CUDNN_POINTWISE_ADD, end, static_cast<double>(width - shift));
    }
    return hide_unless(s, apply_in(boolean, CUDNN_POINTWISE_CMP_GT, end, row));
  }

  const AttentionStep& step_;
  const Attention& op_;
  Lowering& graph_;
  std::array<OptionalWire, Attention::stats_starts - Attention::q_starts + 1> offsets_;
};

}  // namespace weft::detail::cudnn
