// The layouts on which contractions run fast. An operand that has another is copied, if that pays.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "weft/engines/work.hpp"
#include "weft/graph/custom.hpp"
#include "weft/passes/shared_weights.hpp"
#include "weft/planner/layout/order.hpp"

namespace weft::detail {

/// Whether the address, and every step along an axis other than `unit_axis`, is a positive multiple of 16 bytes.
inline bool has_aligned_rows(const Value& value, int unit_axis) {
  const Dims strides = strides_of(value);
  for (int axis = 0; axis < value.rank(); ++axis) {
    const std::int64_t bytes = strides[axis] * element_bytes(value.type);
    const bool fits = axis == unit_axis ? strides[axis] == 1 : bytes > 0 && bytes % default_alignment == 0;
    if (value.dims[axis] > 1 && !fits) return false;
  }
  return value.alignment >= default_alignment;
}

/// A custom op is promised dense, aligned tensors, apart from those that it updates.
inline std::optional<Dims> strides_for_custom(const Ir& ir, const Node& node, const Value& value) {
  for (const ValueId id : node.outputs) {
    if (ir[id].overwrites != none && (&value == &ir[id] || &value == &ir[ir[id].overwrites])) return std::nullopt;
  }
  const bool fits = !value.literal && is_dense(value, row_major) && value.alignment >= default_alignment;
  return fits || value.elements() == 0 ? std::nullopt : std::optional(dense_strides(value.dims));
}

/// Whether `node` may write rows of its result `value` that a run does not have. It then needs memory of its own.
inline bool is_written_padded(const Ir& ir, const Node& node, const Value& value) {
  return is_custom(node) && node.op.as<Custom>()->definition().runs_padded && value.overwrites == none &&
         symbols_of(ir).is_ranged(value.dims);
}

/// Judges the operands and results of one contraction.
class Preference {
 public:
  Preference(const Ir& ir, const Node& node, const Residents& residents)
      : ir_(ir), node_(node), layout_(convolution_layout(ir, node)) {
    // Below this, even the slowest kernel is done before a copy would be.
    constexpr double least_flops = 1 << 20;
    const Value& data = ir[node.inputs[0]];
    if (attention_of(node.op) != nullptr) {
      matters_ = is_half(data.type);  // the alternative is a kernel without tensor cores
    } else {
      matters_ = is_quantized(data.type) || (is_float(data.type) && flops_of(ir, node) >= least_flops);
    }
    if (ir.weights) {
      find_prepared(residents);
    } else if (is_dense_matmul(node.op) && !data.is_constant) {
      for (int port = 1; port <= weight_count(node.op); ++port) {
        const Value& weight = ir[node.inputs[port]];
        if (weight.is_constant && has_few_rows(data, weight)) by_columns_.push_back(&weight);
      }
    }
    wants_alignment_ = is_dense_matmul(node.op) && is_half(data.type) && padding_pays(ir, node);
  }

  /// The strides that `value` should have instead of its own, at an aligned address; nothing if it will do.
  std::optional<Dims> strides_for(const Value& value, bool is_result) const {
    if (is_recurrent(node_.op)) return for_recurrent(value);
    if (value.literal || value.elements() <= 1) return std::nullopt;
    if (std::ranges::count(prepared_, &value) > 0)
      return is_dense_matmul(node_.op) ? along_sum(value, true) : for_convolution(value, false);
    if (node_.op.as<PackedMatmul>() != nullptr) return for_packed(value);
    if (!matters_) return std::nullopt;
    if (is_grouped(node_.op)) return is_result ? std::nullopt : for_grouped(value);
    if (node_.op.as<Convolution>() != nullptr) return for_convolution(value, is_result);
    if (is_quantized(ir_[node_.inputs[0]].type)) return is_result ? along_sum(value, false) : for_bytes(value);
    if (std::ranges::count(by_columns_, &value) > 0) return along_sum(value, true);
    if (!is_dense_matmul(node_.op)) return for_attention(value);
    return is_matrix(value) ? for_matmul(value) : std::nullopt;
  }

 private:
  /// With a `Weights`, what is prepared for one size serves all, so its layout must not depend on the sizes.
  void find_prepared(const Residents& residents) {
    const Value& data = ir_[node_.inputs[0]];
    if (data.is_constant || !(is_float(data.type) || is_quantized(data.type))) return;
    const bool is_matmul = is_dense_matmul(node_.op);
    if (!is_matmul && node_.op.as<Convolution>() == nullptr) return;
    for (int port = 1; port <= weight_count(node_.op); ++port) {
      const Value& weight = ir_[node_.inputs[port]];
      if (!weight.is_constant || residents.find(node_.inputs[port]) != nullptr) continue;
      if (!is_matmul || element_count(batch_dims(weight.dims)) == 1) prepared_.push_back(&weight);
    }
  }

  /// Whether it is a factor or a product of the matmul, and no other operand of a fused one.
  bool is_matrix(const Value& value) const {
    bool found = &value == &ir_[node_.inputs[0]];
    for (int set = 0; set < weight_count(node_.op); ++set) {
      found = found || &value == &ir_[node_.inputs[1 + set]] || &value == &ir_[node_.outputs[set]];
    }
    return found;
  }

  /// Strides in `order`, with the innermost axis padded to a multiple of 16 bytes. A ranged one cannot be.
  std::optional<Dims> padded_strides(const Value& value, const Axes& order) const {
    Dims dims = value.dims;
    const std::int64_t padded = round_up(dims[order.back()], default_alignment / element_bytes(value.type));
    if (padded != dims[order.back()] && symbols_of(ir_).is_ranged(dims[order.back()])) {
      return is_dense_matmul(node_.op) && !is_blas(value) ? std::optional(dense_strides(dims, order)) : std::nullopt;
    }
    dims[order.back()] = padded;
    return dense_strides(dims, order);
  }

  /// The axis along which a matrix is contiguous, or would best be.
  static int unit_axis(const Value& matrix) {
    const Dims strides = strides_of(matrix);
    const int rows = matrix.rank() - 2;
    const bool by_columns = matrix.dim(-2) > 1 && strides[rows] == 1 && (matrix.dim(-1) == 1 || strides[rows + 1] != 1);
    return by_columns ? rows : rows + 1;
  }

  /// Whether it is a batch of matrices as BLAS describes them.
  static bool is_blas(const Value& matrix) {
    const Dims strides = strides_of(matrix);
    const int unit = unit_axis(matrix);
    const int other = 2 * matrix.rank() - 3 - unit;
    return (matrix.dims[unit] == 1 || strides[unit] == 1) &&
           (matrix.dims[other] == 1 || strides[other] >= matrix.dims[unit]) &&
           coalesce(matrix.dims, {strides}, axis_range(0, matrix.rank() - 2)).sizes.size() <= 1;
  }

  /// Misaligned rows cost a tensor-core matmul several times its time.
  static bool padding_pays(const Ir& ir, const Node& node) {
    constexpr double misaligned_penalty = 4;
    double copies = 0;
    for (const ValueId id : {node.inputs[0], node.inputs[1], node.outputs[0]}) {
      const Value& matrix = ir[id];
      if (matrix.is_constant || has_aligned_rows(matrix, unit_axis(matrix))) continue;
      copies += kernel_microseconds + 2 * bytes_of(matrix) / memory_bytes;
    }
    return copies < misaligned_penalty * arithmetic_microseconds(ir, node);
  }

  std::optional<Dims> for_matmul(const Value& matrix) const {
    if (is_blas(matrix) && (!wants_alignment_ || has_aligned_rows(matrix, unit_axis(matrix)))) return std::nullopt;
    const int last = matrix.rank() - 1;
    const Axes order =
        unit_axis(matrix) == last ? axis_range(0, last + 1) : Transpose::of_matrices(last + 1).permutation;
    return wants_alignment_ ? padded_strides(matrix, order) : std::optional(dense_strides(matrix.dims, order));
  }

  /// Only a weight may lie by columns, since a group of rows starts anywhere.
  std::optional<Dims> for_grouped(const Value& value) const {
    if (!is_half(value.type)) return std::nullopt;
    const bool is_weight = node_.op.as<GroupedMatmul>() != nullptr && &value != &ir_[node_.inputs[Grouped::input]];
    const int last = value.rank() - 1;
    const int unit = is_weight ? unit_axis(value) : last;
    if (has_aligned_rows(value, unit)) return std::nullopt;
    return padded_strides(value, unit == last ? axis_range(0, last + 1) : Transpose::of_matrices(last + 1).permutation);
  }

  /// Scales, zero points and the result may have any strides.
  std::optional<Dims> for_packed(const Value& value) const {
    const auto is_at = [&](int port) { return &value == &ir_[node_.inputs[port]]; };
    const bool is_factor = is_at(PackedMatmul::input) || is_at(PackedMatmul::data) ||
                           (node_.op.as<PackedMatmul>()->is_paired && is_at(PackedMatmul::data2));
    if (!is_factor || has_aligned_rows(value, value.rank() - 1)) return std::nullopt;
    return padded_strides(value, axis_range(0, value.rank()));
  }

  /// Scales and the like are read as they lie.
  std::optional<Dims> for_bytes(const Value& value) const {
    for (const int port : factor_ports(bare_product(node_).op)) {
      if (&value == &ir_[node_.inputs[port]]) return along_sum(value, port > 0);
    }
    return std::nullopt;
  }

  /// The kernels for 8 bits read both factors along the axis that is summed over, in whole 16 bytes. For a few
  /// rows, a weight that lies so can be shared out by columns with no sum across blocks, and a constant's copy is free.
  std::optional<Dims> along_sum(const Value& matrix, bool by_columns) const {
    const Axes order = by_columns ? Transpose::of_matrices(matrix.rank()).permutation : axis_range(0, matrix.rank());
    if (is_blas(matrix) && has_aligned_rows(matrix, order.back())) return std::nullopt;
    return padded_strides(matrix, order);
  }

  std::optional<Dims> for_convolution(const Value& value, bool is_result) const {
    if (is_dense(value, layout_) && value.alignment >= default_alignment) return std::nullopt;
    if (is_result && is_half(value.type) && is_channel_slice(value)) return std::nullopt;
    return dense_strides(value.dims, layout_);
  }

  static bool is_channel_slice(const Value& value) {
    const Dims strides = strides_of(value);
    Dims whole = value.dims;
    whole[1] = strides.back();
    return whole[1] >= value.dims[1] && has_aligned_rows(value, 1) &&
           same_strides(value.dims, strides, dense_strides(whole, channels_last));
  }

  /// A library takes only dense tensors. A generated kernel takes any, but reads aligned weights in vectors.
  std::optional<Dims> for_recurrent(const Value& value) const {
    if (node_.op.as<PackedRecurrent>() != nullptr) {
      if (is_dense(value, row_major) && value.alignment >= default_alignment) return std::nullopt;
      return dense_strides(value.dims);
    }
    if (!matters_ || value.rank() != 2 || has_aligned_rows(value, 1)) return std::nullopt;
    return padded_strides(value, {0, 1});
  }

  /// Whether `value` has a row for each token that the attention's `offsets` divide `data` into.
  bool is_ragged(const Value& value, int offsets, int data) const {
    return node_.inputs[offsets] != none && value.rank() == 4 && value.dim(0) == 1 &&
           value.dim(2) == ir_[node_.inputs[data]].dim(2);
  }

  /// Whether kernels read `value` only element by element: a block mask, what a score function loads, or the
  /// indices of an attention that no library takes.
  bool is_table(const Value& value) const {
    bool found = false;
    const int first = Attention::first_table(node_);
    for (int port = 0; port < std::ssize(node_.inputs); ++port) {
      if (node_.inputs[port] == none || &ir_[node_.inputs[port]] != &value) continue;
      const bool is_index =
          (port >= Attention::seq_len_q && port <= Attention::page_table) || port == Attention::v_page_table;
      if (port != Attention::block_mask && port < first && !(is_index && attention_of(node_.op)->guards_itself))
        return false;
      found = true;
    }
    return found;
  }

  /// Whether `value` has offsets of its own, or is those. Its count of tokens may be only a bound, too large to copy.
  bool has_or_is_offsets(const Value& value) const {
    const auto is_at = [&](int port) { return &ir_[node_.inputs[port]] == &value; };
    for (int part = 0; part < Attention::parts; ++part) {
      if (!attention_of(node_.op)->has_offsets(part)) continue;
      if (is_at(Attention::data_port(part)) || is_at(Attention::offsets_port(part))) return true;
    }
    return value.overwrites != none;
  }

  std::optional<Dims> for_attention(const Value& value) const {
    if (is_table(value) || has_or_is_offsets(value)) return std::nullopt;
    if (const ValueId bias = node_.inputs[Attention::bias]; bias != none && &value == &ir_[bias]) {
      if (value.dim(3) == 1 || has_aligned_rows(value, 3) || attention_of(node_.op)->guards_itself) return std::nullopt;
      return padded_strides(value, order_of(row_major, 4));
    }
    if (!attention_of(node_.op)->guards_itself && (is_ragged(value, Attention::ragged_offsets_q, Attention::q) ||
                                                   is_ragged(value, Attention::ragged_offsets_kv, Attention::k))) {
      const Dims by_token = dense_strides(value.dims, {0, 2, 1, 3});
      const bool fits = same_strides(value.dims, strides_of(value), by_token) && value.alignment >= default_alignment;
      return fits ? std::nullopt : std::optional(by_token);
    }
    // Statistics, and heads that no layout can align, just have to be dense.
    const bool can_align = value.dim(-1) * element_bytes(value.type) % default_alignment == 0;
    const bool fits = can_align ? has_aligned_rows(value, value.rank() - 1)
                                : is_dense(value, row_major) && value.alignment >= default_alignment;
    return fits ? std::nullopt : std::optional(dense_strides(value.dims));
  }

  const Ir& ir_;
  const Node& node_;
  Layout layout_;
  std::vector<const Value*> by_columns_;  // the weights that should be contiguous along the sum
  std::vector<const Value*> prepared_;    // the weights that are not read in place
  bool matters_ = false;
  bool wants_alignment_ = false;
};

}  // namespace weft::detail
