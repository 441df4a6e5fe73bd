// Quantization that finds its own scales, as activations need.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/ops/pad.hpp"
#include "weft/ops/quantize.hpp"

namespace weft {

struct DynamicQuantizeOptions {
  /// The sizes, on the last axes, of the blocks that share a scale. Unless it is given, a block is a whole last axis.
  Dims block = {};
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

struct DynamicQuantizeResult {
  Tensor data;
  Tensor scales;  ///< Of the input's rank, with an entry for each block.
};

namespace detail {

/// In canonical form it `has_short_runs`, and each result has its natural type.
struct DynamicQuantize {
  static constexpr Role role = Role::packing;
  static constexpr double least_scale = 0x1p-126;  ///< Its reciprocal is finite.

  enum Output { data, scales };

  DataType type = f8_e4m3;
  Dims block = {};

  static void fields(auto& self, auto&& each) {
    auto& [type, block] = self;
    each("type", type);
    each("block", block, !block.empty());
  }

  static Signature signature() { return {"dynamic_quantize", {"input"}, {"data", "scales"}}; }

  double largest() const { return type == f8_e4m3 ? 448 : type == f8_e5m2 ? 57344 : 127; }

  Dims scale_dims(const Dims& dims) const {
    return block.empty() ? reduced_dims(dims, {rank(dims) - 1}) : block_counts(dims, block);
  }

  /// Whether each block is a run of the last axis that the threads of a warp can hold.
  bool has_short_runs(const Dims& dims) const {
    const std::int64_t run = element_count(block);
    return !block.empty() && run == block.back() && run >= 32 && run <= 256 &&
           std::has_single_bit(static_cast<std::uint64_t>(run)) && dims.back() % run == 0;
  }

  Inference infer(const Operands& in) const {
    const Value& x = in.floats(0);
    in.require(is_fp8(type) || type == i8, "the type must be f8_e4m3, f8_e5m2 or i8");
    in.require(x.rank() > 0, "the input needs rank 1 or more");
    check_block(in, x, block);
    in.require(within_limits(block), "the block ", block, " is too large");
    const DataType compute = in.float_compute();
    return {{{x.dims, type, in.id(0)}, {scale_dims(x.dims), compute}}, compute};
  }

  bool canonicalize(Emitter& e) const {
    const bool is_natural =
        e.node().compute == f32 && e[e.output(data)].type == type && e[e.output(scales)].type == f32;
    if (is_natural && has_short_runs(e[e.input(0)].dims)) return false;
    expand(e);
    return true;
  }

  void expand(Emitter& e) const {
    using enum PointwiseMode;
    const auto rounded = [&](PointwiseMode mode, std::vector<ValueId> inputs) {
      const ValueId id = emit(e, mode, std::move(inputs));
      e[id].rounds = true;
      return id;
    };
    const ValueId x = e.input(0);
    const Dims dims = e[x].dims;
    const BlockSplit split(dims, block);
    const ValueId scale = rounded(max, {emit(e, div, {emit_amax(e), e.literal(largest())}), e.literal(least_scale)});
    emit_into(e, e.output(scales), identity, {scale});
    const ValueId inverse = rounded(reciprocal, {scale});
    const ValueId factor = block.empty() ? inverse : split.emit_parameter(e, inverse);
    const ValueId steps = rounded(mul, {emit_reshape(e, x, split.dims()), factor});
    if (split.dims() == dims) return emit_nearest(e, e.output(data), type, steps);
    const ValueId codes = e.declare(e[e.output(data)].type, split.dims());
    emit_nearest(e, codes, type, steps);
    e.define({e.output(data)}, Reshape{dims}, {codes});
  }

 private:
  /// Axis by axis, from the last.
  ValueId emit_amax(Emitter& e) const {
    ValueId amax = e.input(0);
    const int last = e[amax].rank() - 1;
    if (block.empty()) return e.add(Reduce{ReductionMode::amax, {last}}, {amax});
    const Dims sizes = with_rank(block, last + 1);
    for (int axis = last; axis >= 0; --axis) {
      if (sizes[axis] == 1 && axis < last) continue;
      Dims dims = e[amax].dims;
      const std::int64_t count = ceil_div(dims[axis], sizes[axis]);
      const std::int64_t length = std::min(sizes[axis], dims[axis]);
      if (count * length > dims[axis]) amax = e.add(Pad{{0}, {count * length - dims[axis]}, {axis}}, {amax});
      const ValueId runs = emit_reshape(e, amax, in_runs(dims, axis, count, length));
      dims[axis] = count;
      amax = emit_reshape(e, e.add(Reduce{ReductionMode::amax, {2}}, {runs}), dims);
    }
    return amax;
  }
};

template <class Graph>
class DynamicQuantizeOps {
  using Where = SourceLocation;

 public:
  /// Gives each row, or each block, the scale that takes its largest magnitude to the largest value of `type`, and
  /// multiplies by that scale's reciprocal. `dequantize` with the same block undoes it.
  DynamicQuantizeResult dynamic_quantize(const Tensor& input, DataType type, const DynamicQuantizeOptions& options = {},
                                         Where where = Where::current()) {
    const auto results = build(*this, DynamicQuantize{type, options.block}, {input}, options, where);
    return {results[DynamicQuantize::data].set_data_type(type, where), results[DynamicQuantize::scales]};
  }
};

}  // namespace detail
}  // namespace weft
