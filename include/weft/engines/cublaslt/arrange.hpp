// Fits the strides of a product and of its addends to column-major matrices.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/engines/cublaslt/epilogue.hpp"
#include "weft/engines/cublaslt/gemm.hpp"
#include "weft/engines/cublaslt/product.hpp"
#include "weft/engines/step.hpp"

namespace weft::detail::cublaslt {

/// The bound on sizes and leading dims.
inline constexpr std::int64_t max_size = std::numeric_limits<std::int32_t>::max();

/// Kernels put the batch on an axis of their grid, which holds no more.
inline constexpr std::int64_t max_batch = 65535;

struct Translation {
  std::optional<Gemm> gemm;
  std::string reason;  ///< Why there is none.
};

template <class... Parts>
Translation no_gemm(const Parts&... reason) {
  return {std::nullopt, text(reason...)};
}

/// Assigns the axes of a product's result to a GEMM's m, n and batch, and its tensors to the matrices and the bias.
class Arranger {
 public:
  Arranger(const Step& step, const Product& product, const Epilogue& epilogue)
      : step_(step), epilogue_(epilogue), tensors_{product.left.id, product.right.id, epilogue.result} {
    tensors_.insert(tensors_.end(), epilogue.addends.begin(), epilogue.addends.end());
    const Value& output = value(result);
    std::vector<Dims> strides = {product.left.strides, product.right.strides};
    for (std::size_t t = result; t < tensors_.size(); ++t) {
      strides.push_back(broadcast_strides(value(t), output.rank()));
    }

    depth_ = {product.depth, {product.left.depth_stride, product.right.depth_stride}};
    columns_ = {output.dim(product.column_axis), column_of(strides, product.column_axis)};
    Axes others = order_of(output.dims, strides[result]);
    std::erase(others, product.column_axis);
    // Where the right factor is broadcast, this also merges the batch into the rows.
    const LoopNest nest = coalesce(output.dims, strides, others);
    for (int i = 0; i < rank(nest.sizes); ++i) outer_.push_back({nest.sizes[i], column_of(nest.strides, i)});
  }

  Translation arrange() const {
    if (outer_.size() > 2) return no_gemm("the batch dims are not evenly spaced");
    // Any loop that leaves the right factor in place can serve as the rows. The longest makes the best tiles.
    std::vector<Loop> loops = outer_;
    const bool has_rows = std::any_of(loops.begin(), loops.end(), shares_right);
    while (loops.size() < 2) loops.push_back({1, Dims(tensors_.size(), 0)});
    if (loops[0].size < loops[1].size) std::swap(loops[0], loops[1]);

    Translation found = no_gemm("the batch dims are not evenly spaced");
    for (int i = 0; i < 2 && !found.gemm; ++i) {
      if (shares_right(loops[i]) && (loops[i].size > 1 || !has_rows)) found = orient(loops[i], loops[1 - i]);
    }
    return found;
  }

 private:
  /// Positions in `tensors_` and in a loop's strides. The addends follow.
  enum Slot : std::size_t { left, right, result, first_addend };

  struct Loop {
    std::int64_t size = 1;
    Dims strides = {};

    bool is_dense_in(std::size_t t) const { return size == 1 || strides[t] == 1; }
  };

  static bool shares_right(const Loop& loop) { return loop.strides[right] == 0; }

  static Dims column_of(const std::vector<Dims>& table, int index) {
    Dims column;
    for (const Dims& row : table) column.push_back(row[index]);
    return column;
  }

  const Value& value(std::size_t t) const { return step_.ir[tensors_[t]]; }

  /// cuBLASLt has epilogues only for a column-major d, so a row-major result is computed as its transpose, from the
  /// swapped factors. A result with a single row or column is both.
  Translation orient(const Loop& rows, const Loop& batch) const {
    Translation found = no_gemm(value(result).name, " has no unit stride");
    if (columns_.is_dense_in(result)) found = fill(right, left, columns_, rows, batch);
    if (!found.gemm && rows.is_dense_in(result)) found = fill(left, right, rows, columns_, batch);
    return found;
  }

  Translation fill(Slot a_slot, Slot b_slot, const Loop& m, const Loop& n, const Loop& batch) const {
    if (std::max({m.size, n.size, depth_.size}) > max_size) return no_gemm("a size is over ", max_size);
    if (batch.size > max_batch) return no_gemm("the batch of ", batch.size, " is over ", max_batch);
    const std::optional<Matrix> a = matrix(a_slot, m, depth_, batch);
    const std::optional<Matrix> b = matrix(b_slot, depth_, n, batch);
    const std::optional<Matrix> d = column_major(result, m, n, batch);
    if (!a || !b || !d) {
      const Slot slot = !a ? a_slot : !b ? b_slot : result;
      return no_gemm(value(slot).name, " with strides ", strides_of(value(slot)), " is no matrix that it can address");
    }

    Gemm gemm{.m = m.size,
              .n = n.size,
              .k = depth_.size,
              .batch = batch.size,
              .a_type = value(a_slot).type,
              .b_type = value(b_slot).type,
              .result_type = value(result).type,
              .alpha = epilogue_.alpha,
              .a = *a,
              .b = *b,
              .d = *d,
              .activation = epilogue_.activation,
              .scales = {step_.operand_index(epilogue_.scales[0]), step_.operand_index(epilogue_.scales[1])},
              .allows_tf32 = step_.ir.allows_tf32};
    for (std::size_t t = first_addend; t < tensors_.size(); ++t) {
      if (gemm.bias == none && is_bias(t, m, n, batch)) {
        gemm.bias = step_.operand_index(tensors_[t]);
        continue;
      }
      if (gemm.c) return no_gemm("it adds at most one bias and one residual");
      gemm.c = column_major(t, m, n, batch);
      if (!gemm.c) return no_gemm(value(t).name, " is neither an aligned bias nor a residual in the result's order");
    }
    if (is_quantized(gemm.a_type) && (!a->transposed || b->transposed || gemm.alignment() < vector_bytes)) {
      return no_gemm("8-bit factors must be contiguous along the inner axis, and all matrices aligned to 16 bytes");
    }
    return {gemm, {}};
  }

  /// The search for algorithms takes no alignment for the bias, and some of them read it in whole vectors.
  bool is_bias(std::size_t t, const Loop& m, const Loop& n, const Loop& batch) const {
    return m.is_dense_in(t) && n.strides[t] == 0 && batch.strides[t] == 0 && alignment_of(value(t)) >= vector_bytes &&
           value(result).overwrites != tensors_[t];
  }

  std::optional<Matrix> matrix(std::size_t t, const Loop& rows, const Loop& columns, const Loop& batch) const {
    if (const std::optional<Matrix> plain = column_major(t, rows, columns, batch)) return plain;
    std::optional<Matrix> flipped = column_major(t, columns, rows, batch);
    if (flipped) flipped->transposed = true;
    return flipped;
  }

  std::optional<Matrix> column_major(std::size_t t, const Loop& rows, const Loop& columns, const Loop& batch) const {
    const std::int64_t leading_dim = columns.size == 1 ? rows.size : columns.strides[t];
    if (!rows.is_dense_in(t) || leading_dim < rows.size || leading_dim > max_size) return std::nullopt;
    const std::int64_t spacing = std::gcd(leading_dim, batch.strides[t]) * element_bytes(value(t).type);
    return Matrix{.operand = step_.operand_index(tensors_[t]),
                  .leading_dim = leading_dim,
                  .batch_stride = batch.strides[t],
                  .alignment = static_cast<int>(std::gcd(spacing, alignment_of(value(t))))};
  }

  const Step& step_;
  const Epilogue& epilogue_;
  std::vector<ValueId> tensors_;
  Loop depth_;  // with strides for the factors alone
  Loop columns_;
  std::vector<Loop> outer_;  // the rows and the batch
};

}  // namespace weft::detail::cublaslt
