// Follows a float back, through casts and views, to the 8-bit data that it is dequantized from.
#pragma once

#include <algorithm>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/ops/quantize.hpp"

namespace weft::detail {

/// (data - zero point) * scale. Each parameter is left out, or has rank 0, or has the data's rank.
struct Dequantized {
  ValueId data;
  Dims block;  ///< Of the data's rank.
  ValueId scale = none;
  ValueId zero_point = none;

  static constexpr ValueId Dequantized::*parameters[] = {&Dequantized::scale, &Dequantized::zero_point};
};

/// Bounds the search for 8-bit data, which lies a few casts and views before its contraction.
inline constexpr int most_nodes_behind_factor = 32;

/// Whether `id` is left out, or is the same all along `axis`.
inline bool is_uniform(const Ir& ir, ValueId id, int axis) {
  return id == none || ir[id].rank() == 0 || ir[id].dim(axis) == 1;
}

/// The port at which `node` has the data. In a product it is the operand that is not broadcast.
inline int data_port(const Ir& ir, const Node& node) {
  return mode_of(node) == PointwiseMode::mul && ir[node.inputs[0]].dims != ir[node.outputs.front()].dims ? 1 : 0;
}

/// Whether `node` makes a float of 8-bit data, or of what is made so, in a way that a contraction can take over.
inline bool continues_dequantization(const Ir& ir, const Node& node) {
  using enum PointwiseMode;
  const Value& result = ir[node.outputs.front()];
  if (mode_of(node) == identity && is_quantized(ir[node.inputs[0]].type)) return is_wide_float(result.type);  // exact
  if (result.rounds) return false;
  if (mode_of(node) == sub) {
    const Value& data = ir[node.inputs[0]];
    const Value& zero_point = ir[node.inputs[1]];
    return result.type == i32 && result.dims == data.dims && is_zero_point_of(data.type, zero_point);
  }
  if (!is_float(result.type) || node.compute != f32) return false;
  if (mode_of(node) == mul) {
    const int port = data_port(ir, node);
    const Value& scale = ir[node.inputs[1 - port]];
    return ir[node.inputs[port]].dims == result.dims && (scale.literal || is_float(scale.type));
  }
  const auto* quantization = node.op.as<Quantization>();
  return node.op.role() == Role::view || mode_of(node) == identity ||
         (quantization != nullptr && !quantization->target);
}

/// What memory holds of a factor: its 8-bit data if it is dequantized, and else itself.
struct StoredFactor {
  ValueId data = none;
  int last_axis = none;   ///< Which of the data's is the factor's last, if only transposes lie between them.
  std::string kind = {};  ///< Empty unless it is dequantized. It is equal for weights that one kernel can read.
};

inline StoredFactor stored_factor_of(const Ir& ir, ValueId factor) {
  StoredFactor found{factor, ir[factor].rank() - 1};
  for (int step = 0; step < most_nodes_behind_factor; ++step) {
    const Value& value = ir[found.data];
    if (is_quantized(value.type)) return {found.data, found.last_axis, text(found.kind, value.type)};
    if (value.producer == none || !continues_dequantization(ir, ir.nodes[value.producer])) break;
    const Node& node = ir.nodes[value.producer];
    found.data = node.inputs[data_port(ir, node)];
    if (node.op.role() == Role::view) {
      const auto* transpose = node.op.as<Transpose>();
      found.last_axis =
          transpose != nullptr && found.last_axis != none ? transpose->permutation[found.last_axis] : none;
      continue;
    }
    found.kind += node.op.attributes();
    for (const ValueId id : node.inputs) {
      if (id != none && id != found.data) found.kind += ir[id].literal ? ir[id].name + ' ' : "tensor ";
    }
  }
  return {factor, ir[factor].rank() - 1};
}

inline bool is_dequantized(const Ir& ir, ValueId id) { return !stored_factor_of(ir, id).kind.empty(); }

/// Emits the same views of the data and of its parameters.
class DequantizedTracer {
 public:
  explicit DequantizedTracer(Emitter& e) : e_(e) {}

  std::optional<Dequantized> trace(ValueId id, int nodes_left = most_nodes_behind_factor, bool may_join = true) {
    if (is_quantized(e_[id].type)) return Dequantized{id, Dims(e_[id].dims.size(), 1)};
    if (nodes_left == 0 || e_[id].producer == none) return std::nullopt;
    const Node node = e_.ir().nodes[e_[id].producer];  // a copy, since emitting moves the nodes
    if (!continues_dequantization(e_.ir(), node)) return std::nullopt;
    const auto* concat = node.op.as<Concat>();
    if (concat != nullptr && !may_join) return std::nullopt;

    std::vector<Dequantized> sources;
    for (const ValueId part : concat != nullptr ? node.inputs : std::vector{node.inputs[data_port(e_.ir(), node)]}) {
      std::optional<Dequantized> source = trace(part, nodes_left - 1, may_join && concat == nullptr);
      if (!source) return std::nullopt;
      sources.push_back(*std::move(source));
    }
    if (concat != nullptr) return joined(sources, concat->axis);
    Dequantized& found = sources.front();
    const bool follows = node.op.role() == Role::view ? view(found, node.op) : take_parameters(found, node);
    return follows ? std::optional(found) : std::nullopt;
  }

 private:
  bool varies(ValueId id) { return id != none && e_[id].rank() > 0; }

  bool take_parameters(Dequantized& found, const Node& node) {
    if (mode_of(node) == PointwiseMode::identity) return true;
    if (found.scale != none) return false;
    const int axes = rank(found.block);
    const auto ranked = [&](ValueId id) {
      return id == none ? id : emit_reshape(e_, id, e_[id].elements() == 1 ? Dims{} : with_rank(e_[id].dims, axes));
    };
    (mode_of(node) == PointwiseMode::sub ? found.zero_point : found.scale) =
        ranked(node.inputs[1 - data_port(e_.ir(), node)]);
    if (const auto* quantization = node.op.as<Quantization>()) {
      if (varies(found.zero_point) && element_count(quantization->block) > 1) return false;  // it is in no blocks
      if (found.zero_point == none) found.zero_point = ranked(node.inputs[Quantization::zero_point]);
      found.block = with_rank(quantization->block, axes);
    }
    return true;
  }

  bool view(Dequantized& found, const Op& op) {
    const Dims before = e_[found.data].dims;
    found.data = e_.add(op, {found.data});
    if (const auto* transpose = op.as<Transpose>()) {
      for (const auto parameter : Dequantized::parameters) {
        if (varies(found.*parameter)) found.*parameter = e_.add(op, {found.*parameter});
      }
      found.block = select(found.block, transpose->permutation);
    }
    if (const auto* slice = op.as<Slice>()) take_slice(found, *slice, before[slice->axis]);
    return op.as<Reshape>() == nullptr || merge_axes(found, before) || reshape(found, before);
  }

  void take_slice(Dequantized& found, const Slice& slice, std::int64_t size) {
    const std::int64_t block = found.block[slice.axis];
    const std::int64_t finer = slice.step == 1 ? std::gcd(block, slice.start) : 1;
    for (const auto parameter : Dequantized::parameters) {
      if (is_uniform(e_.ir(), found.*parameter, slice.axis)) continue;
      const ValueId refined = emit_refined(e_, found.*parameter, slice.axis, block, finer, size);
      found.*parameter =
          e_.add(Slice{slice.axis, slice.start / finer, ceil_div(slice.stop, finer), slice.step}, {refined});
      found.block[slice.axis] = finer;
    }
  }

  /// A reshape that only merges neighbouring axes, as after a product of [n, 128, k, 128] and [n, 1, k, 1]. The inner
  /// ones along which the scale stays the same become blocks.
  bool merge_axes(Dequantized& found, const Dims& before) {
    const Dims after = e_[found.data].dims;
    if (!varies(found.scale) || varies(found.zero_point) || element_count(found.block) > 1 ||
        element_count(before) == 0)
      return false;
    Dims counts(after.size(), 1);
    Dims block(after.size(), 1);
    for (int axis = 0, source = 0; axis < rank(after); ++axis) {
      std::int64_t size = 1;
      for (; size < after[axis]; size *= before[source++]) {
        const bool stays = is_uniform(e_.ir(), found.scale, source);
        if (!stays && block[axis] > 1) return false;
        (stays ? block : counts)[axis] *= before[source];
      }
      if (counts[axis] == 1) block[axis] = 1;
      if (size != after[axis] || (block[axis] > 1 && symbols_of(e_.ir()).is_ranged(size))) return false;
    }
    found.scale = emit_reshape(e_, found.scale, counts);
    found.block = block;
    return true;
  }

  /// Parameters that vary follow any other reshape only if it is of the axes before the last.
  bool reshape(Dequantized& found, const Dims& before) {
    const Dims after = e_[found.data].dims;
    const Dims block = std::exchange(found.block, Dims(after.size(), 1));
    for (const auto parameter : Dequantized::parameters) {
      if (!varies(found.*parameter)) continue;
      const Value& own = e_[found.*parameter];
      const bool is_by_row = std::equal(before.begin(), before.end() - 1, own.dims.begin());
      if (after.empty() || after.back() != before.back() || (!is_by_row && own.elements() != own.dim(-1))) return false;
      Dims dims = is_by_row ? after : Dims(after.size(), 1);
      dims.back() = own.dim(-1);
      found.*parameter = emit_reshape(e_, found.*parameter, dims);
      found.block.back() = block.back();
    }
    return true;
  }

  std::optional<Dequantized> joined(const std::vector<Dequantized>& parts, int axis) {
    const Dequantized& first = parts.front();
    Dequantized whole = first;
    std::vector<ValueId> data;
    for (const Dequantized& part : parts) {
      if (e_[part.data].type != e_[first.data].type || part.block != first.block) return std::nullopt;
      if (&part != &parts.back()) whole.block[axis] = std::gcd(whole.block[axis], e_[part.data].dims[axis]);
      data.push_back(part.data);
    }
    whole.data = e_.add(Concat{axis}, data);
    for (const auto parameter : Dequantized::parameters) {
      const auto is_the_first = [&](const Dequantized& part) {
        const ValueId a = part.*parameter;
        const ValueId b = first.*parameter;
        if (a == none || b == none) return a == b;
        return e_[a].literal && e_[b].literal && e_[a].literal->real == e_[b].literal->real;
      };
      const auto is_tensor = [&](const Dequantized& part) {
        return part.*parameter != none && !e_[part.*parameter].literal;
      };
      if (std::ranges::all_of(parts, is_the_first)) continue;
      if (!std::ranges::all_of(parts, is_tensor)) return std::nullopt;
      whole.*parameter = joined_parameter(parts, parameter, axis, whole.block[axis]);
    }
    return whole;
  }

  ValueId joined_parameter(const std::vector<Dequantized>& parts, ValueId Dequantized::*parameter, int axis,
                           std::int64_t finer) {
    const int axes = rank(parts.front().block);
    Dims dims(axes, 1);
    for (const Dequantized& part : parts)
      std::ranges::transform(dims, with_rank(e_[part.*parameter].dims, axes), dims.begin(), std::ranges::max);
    std::vector<ValueId> pieces;
    for (const Dequantized& part : parts) {
      const std::int64_t size = e_[part.data].dims[axis];
      const ValueId ranked = emit_reshape(e_, part.*parameter, with_rank(e_[part.*parameter].dims, axes));
      const ValueId piece = emit_refined(e_, ranked, axis, part.block[axis], finer, size);
      dims[axis] = ceil_div(size, finer);
      pieces.push_back(e_[piece].dims == dims ? piece : e_.add(Broadcast{dims}, {piece}));
    }
    return e_.add(Concat{axis}, pieces);
  }

  Emitter& e_;
};

}  // namespace weft::detail
