// Which matmuls by a block-scaled weight the kernels take, and the weight as device/gemm/packed_weight.cuh wants it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "weft/engines/jit/codegen/operand.hpp"
#include "weft/engines/jit/families/gemm_shape.hpp"
#include "weft/ops/packed_matmul.hpp"

namespace weft::detail::jit {

/// The elements of k in the deepest stage.
inline constexpr int most_packed_depth = 256;

/// The weight of a step's `PackedMatmul`, or its pair of them.
class PackedWeight {
 public:
  explicit PackedWeight(const Dataflow& flow)
      : flow_(flow), node_(flow.producer(flow.anchors().front())), op_(*node_.op.as<PackedMatmul>()) {}

  BlockFormat format() const { return op_.weight.format; }
  std::int64_t block_size() const { return op_.weight.block_size(first(PackedMatmul::data), scales()); }

  /// One for each set, or none.
  Values tensors(PackedMatmul::Input part) const {
    Values ids;
    for (int set = 0; set < op_.sets(); ++set) ids.push_back(node_.inputs[PackedMatmul::port(part, set)]);
    return without(ids, {none});
  }

  Space byte_space() const {
    Space space = matrix_space(first(PackedMatmul::data).dims, "n", "byte");
    space.width = widest_access;
    return space;
  }

  /// Whether its sizes are fixed, its rows are aligned vectors, and one piece of code can read either set.
  bool is_regular() const {
    for (const PackedMatmul::Input part : PackedMatmul::weight_ports) {
      for (const ValueId id : tensors(part)) {
        const Value& value = flow_[id];
        if (flow_.symbols().is_ranged(value) || !same_strides(value.dims, strides_of(value), strides_of(first(part))))
          return false;
        const Space widest = part == PackedMatmul::data ? byte_space() : block_space(most_packed_depth);
        const int needed = part == PackedMatmul::data ? widest_access : widest.access(first(part)).bytes;
        if (widest.access(value).bytes != needed) return false;
      }
    }
    return true;
  }

  /// How many hold the scales and zero points for `depth` elements of a row.
  int registers(int depth) const {
    int count = 0;
    for (const PackedMatmul::Input part : {PackedMatmul::scales, PackedMatmul::zero_points}) {
      if (tensors(part).empty()) continue;
      const bool is_packed = block_space(depth).access(first(part)).kind == Access::packed;
      count += depth / span(depth) * std::max(element_bytes(first(part).type), is_packed ? 1 : 4) / 4;
    }
    return count;
  }

  /// How many it takes to dequantize two elements into `half`.
  double instructions(DataType half) const {
    const bool is_int4 = format() == BlockFormat::int4;
    const bool needs_f32 = is_int4 ? scales().type != half : format() == BlockFormat::mxfp4 && half == f16;
    const double for_block = tensors(PackedMatmul::zero_points).empty() && is_int4 ? 1 : 5;
    return (is_int4 ? 4 : 6) + (needs_f32 ? 4 : 0) + 8 * for_block / static_cast<double>(block_size());
  }

  /// Defines its operands, for a kernel that loads the scales of `depth` elements at a time.
  Struct definition(Program& program, int depth) const {
    const auto operands = [&](const std::string& name, PackedMatmul::Input part, const Space& space, Caching caching) {
      std::vector<std::string> names;
      for (const ValueId id : tensors(part))
        names.push_back(
            program.define(operand_struct(text(name, names.size()), flow_, id, space, space.indices(), caching)));
      return names.empty() ? "NoZeroPoints" : template_id("OperandSets", joined(names, ", "));
    };
    const Space blocks = block_space(depth);
    return Struct("Weight")
        .constant("BlockFormat", "format", text("BlockFormat::", format()))
        .constant("block_size", block_size())
        .constant("blocks", scales().dim(-1))
        .constant("span", span(depth))
        .type("Data", operands("Data", PackedMatmul::data, byte_space(), Caching::bypass_l1))
        .type("Scales", operands("Scales", PackedMatmul::scales, blocks, Caching::normal))
        .type("ZeroPoints", operands("ZeroPoints", PackedMatmul::zero_points, blocks, Caching::normal));
  }

 private:
  const Value& first(PackedMatmul::Input part) const { return flow_[node_.inputs[part]]; }
  const Value& scales() const { return first(PackedMatmul::scales); }
  int span(int depth) const { return static_cast<int>(std::gcd(block_size(), depth)); }

  Space block_space(int depth) const {
    Space space = matrix_space(scales().dims, "n", "block");
    space.width = span(depth) == block_size() ? depth / span(depth) : 1;
    return space;
  }

  const Dataflow& flow_;
  const Node& node_;
  const PackedMatmul& op_;
};

/// The right factor is the weight's data. Nothing unless both factors can be copied 16 bytes at a time.
inline std::optional<GemmForm> packed_form(const Dataflow& flow, const Gpu& gpu) {
  const Node& node = flow.producer(flow.anchors().front());
  const auto by_rows = [&](ValueId id, const std::string& last) {
    Space space = row_space(flow[id].dims, last);
    space.groups.insert(space.groups.begin(), {"batch", {}});
    return space;
  };
  const PackedWeight weight(flow);
  const ValueId x = node.inputs[PackedMatmul::input];
  const Space result = by_rows(node.outputs[0], "n");
  ImplicitGemm product{
      .m = result.size(result.groups[1].axes), .n = result.length(), .k = flow[x].dim(-1), .result = result};
  if (const ValueId counts = node.inputs[PackedMatmul::counts]; counts != none) {
    group_by(product, ImplicitGemm::groups_m, flow, counts);
  }
  GemmForm form{.product = product,
                .extents = {product, flow.symbols()},
                .left = {"m", by_rows(x, "k"), true, {x}, node.inputs[PackedMatmul::rows]},
                .right = {"n", weight.byte_space(), true, weight.tensors(PackedMatmul::data)},
                .sets = static_cast<int>(node.outputs.size()),
                .is_hopper = gpu.architecture == 90,
                .epilogue = epilogue_cost(flow, node)};
  if (!weight.is_regular() || !has_vectors(flow[x], form.left.space, "k")) return std::nullopt;
  const std::size_t words = flow.step().operands.size() + size_words(flow.symbols().list().size());
  if (form.is_hopper && words + most_gemm_parameters <= max_operands) {
    if (form.left.rows == none) form.left.map = matrix_map(flow, x, form.left.space, "k");
    form.right.map = matrix_map(flow, form.right.tensors.front(), form.right.space, "byte");
  }
  return form;
}

/// Defines the weight for the transposed form of the tensor-core kernel, and returns its loader.
inline std::string packed_loader(Program& program, const Dataflow& flow, const GemmForm& form, const GemmShape& shape) {
  program.include("gemm/packed_product.cuh");
  Struct weight = PackedWeight(flow).definition(program, shape.depth);
  weight.constant("has_maps", form.right.map.has_value());
  if (std::optional<TensorMap> map = form.right.map) {
    map->swizzle_bytes = map->axes[0].box = shape.depth * shape.packed_bits / 8;
    map->axes[1].box = shape.width / form.sets;
    define_maps(weight, program, flow, *map, form.right.tensors);
  }
  return template_id("PackedLoader", "Config", program.define(weight));
}

}  // namespace weft::detail::jit
