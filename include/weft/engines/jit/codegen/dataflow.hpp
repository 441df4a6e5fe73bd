// What the kernel families ask about a step.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "weft/engines/jit/codegen/functions.hpp"
#include "weft/engines/jit/codegen/skeleton.hpp"
#include "weft/engines/jit/codegen/space.hpp"
#include "weft/engines/step.hpp"
#include "weft/ops/dynamic_quantize.hpp"
#include "weft/ops/update.hpp"

namespace weft::detail::jit {

using Values = std::vector<ValueId>;

/// A step of simple ops. Only what its non-empty outputs need counts. A `quantizer` at its end stands apart: its
/// results are neither among the `outputs` nor among the `results`. So do the `caches` that a contraction's step
/// writes.
class Dataflow {
 public:
  explicit Dataflow(Step step) : step_(std::move(step)), needs_precision_(step_.ir.values.size()) {
    for (const ValueId id : step_.operands) {
      if ((*this)[id].producer != none && (*this)[id].elements() > 0) outputs_.push_back(id);
    }
    if (quantizer() != nullptr) outputs_ = without(outputs_, quantizer()->outputs);
    if (step_.ir.nodes.front().op.role() == Role::contraction) {
      caches_ = outputs_;
      std::erase_if(caches_, [this](ValueId id) { return producer(id).op.role() != Role::scatter; });
      outputs_ = without(outputs_, caches_);
    }
    Values wanted = outputs_;
    if (quantizer() != nullptr) wanted.push_back(quantized());
    for (const ValueId id : wanted) needs_precision_[id] = !is_half((*this)[id].type);
    std::vector<bool> is_live = marked(wanted);
    for (auto node = step_.ir.nodes.rbegin(); node != step_.ir.nodes.rend(); ++node) {
      for (const ValueId result : node->outputs) {
        if (result == none || !is_live[result]) continue;
        results_.insert(results_.begin(), result);
        if (has_steps(*node, (*this)[result])) needs_precision_[result] = true;
        for (const ValueId id : operands_of(*node)) {
          is_live[id] = true;
          needs_precision_[id] = needs_precision_[id] || needs_precision_[result];
        }
      }
    }
  }

  const Step& step() const { return step_; }
  const Symbols& symbols() const { return step_.symbols(); }
  const Value& operator[](ValueId id) const { return step_.ir[id]; }
  const Node& producer(ValueId id) const { return step_.ir.nodes[(*this)[id].producer]; }

  /// An expression of type f64 or i64 for the literal `id`.
  std::string literal(ValueId id) const {
    const Value& value = (*this)[id];
    if (symbols().is_ranged(value)) {
      return text(is_float(value.type) ? "f64(" : "i64(",
                  symbols()(Symbols::whole(*value.literal)).spell("at.sizes[", "]"), ')');
    }
    return is_float(value.type) ? real_literal(value.literal->real) : integer_literal(value.literal->integer);
  }

  const Values& outputs() const { return outputs_; }
  const Values& caches() const { return caches_; }

  /// The last node if it is a `DynamicQuantize`, and its input. Else null, and `none`.
  const Node* quantizer() const {
    return step_.ir.nodes.back().op.as<DynamicQuantize>() != nullptr ? &step_.ir.nodes.back() : nullptr;
  }
  ValueId quantized() const { return quantizer() != nullptr ? quantizer()->inputs.front() : none; }

  /// The results of the nodes, in their order.
  const Values& results() const { return results_; }

  /// Whether each element comes from single elements of other values.
  bool is_elementwise(ValueId id) const {
    if ((*this)[id].producer == none) return false;
    const Role role = producer(id).op.role();
    return role == Role::pointwise || role == Role::scatter;
  }

  /// The results that are not elementwise. They decide the kernel family.
  Values anchors() const {
    Values found = results_;
    std::erase_if(found, [this](ValueId id) { return is_elementwise(id); });
    return found;
  }

  /// The values whose elements `node` computes with.
  static Values operands_of(const Node& node) {
    if (node.op.as<CacheWrite>() != nullptr) return {node.inputs[CacheWrite::values]};
    if (mode_of(node) == PointwiseMode::gen_index) return {};
    Values present = node.inputs;
    std::erase(present, none);
    return present;
  }

  /// `targets` and what they are computed from, back to inputs and anchors, each after its operands. No literals.
  Values cone(const Values& targets) const {
    std::vector<bool> is_needed = marked(targets);
    for (auto id = results_.rbegin(); id != results_.rend(); ++id) {
      if (!is_needed[*id] || !is_elementwise(*id)) continue;
      for (const ValueId operand : operands_of(producer(*id))) is_needed[operand] = true;
    }
    Values found;
    for (const ValueId id : step_.operands) {
      if (is_needed[id] && (*this)[id].is_input()) found.push_back(id);
    }
    for (const ValueId id : results_) {
      if (is_needed[id]) found.push_back(id);
    }
    return found;
  }

  /// The inputs in the cone of `targets`.
  Values inputs(const Values& targets) const {
    Values found = cone(targets);
    std::erase_if(found, [this](ValueId id) { return !(*this)[id].is_input(); });
    return found;
  }

  /// Those of `ids` that are not broadcast in a tensor of `dims`. They make up a kernel's memory traffic.
  Values streams(Values ids, const Dims& dims) const {
    std::erase_if(ids, [&](ValueId id) { return (*this)[id].elements() < element_count(dims); });
    return ids;
  }

  /// The width at which the widest type among `ids` fills one access.
  int width_limit(const Values& ids) const {
    int width = max_width;
    for (const ValueId id : ids) width = std::min(width, widest_access / element_bytes((*this)[id].type));
    return width;
  }

  bool is_read(ValueId id) const {
    return id == quantized() || std::any_of(results_.begin(), results_.end(),
                                            [&](ValueId result) { return contains(producer(result).inputs, id); });
  }

  /// The last of the additions that `id` goes through, with nothing else looking in between.
  ValueId whole_sum(ValueId id) const {
    const auto reads = [&](ValueId result) { return contains(producer(result).inputs, id); };
    while (std::ranges::count_if(results_, reads) == 1 && !(*this)[id].rounds && !contains(outputs_, id)) {
      const ValueId next = *std::ranges::find_if(results_, reads);
      const Node& node = producer(next);
      const bool adds =
          mode_of(node) == PointwiseMode::add || (mode_of(node) == PointwiseMode::sub && node.inputs[0] == id);
      if (!adds || node.compute != f32 || node.inputs[0] == node.inputs[1] || !is_float((*this)[next].type)) break;
      id = next;
    }
    return id;
  }

  /// The cost of the work in the cone of `targets`, for one element of each value.
  int cost(const Values& targets) const {
    int total = 0;
    for (const ValueId id : cone(targets)) total += is_elementwise(id) ? own_cost(id) : 0;
    return total;
  }

  /// The cost for each element of `dims` of the work in the cone of `targets` that is done on far fewer elements.
  int repeated_cost(const Values& targets, const Dims& dims) const {
    int cost = 0;
    for (const ValueId id : cone(targets)) {
      if (is_elementwise(id) && 4 * (*this)[id].elements() <= element_count(dims)) {
        cost += own_cost(id);
      }
    }
    return cost;
  }

  /// What computes an elementwise result.
  Function function(ValueId id) const {
    const Node& node = producer(id);
    const bool may_be_coarse = !needs_precision_[id] || (has_byte_factors() && is_quantizing_quotient(id));
    return {mode_of(node).value_or(PointwiseMode::identity), node.compute, may_be_coarse, !is_only_summed(id)};
  }

  /// Whether `id` is the quotient of a `quantize`, and so of no use but to be rounded to 8 bits.
  bool is_quantizing_quotient(ValueId id) const {
    if (mode_of(producer(id)) != PointwiseMode::div || producer(id).compute != f32) return false;
    ValueId code = only_result_of(id);
    if (code == none) return false;
    if (mode_of(producer(code)) != PointwiseMode::round)
      return mode_of(producer(code)) == PointwiseMode::identity && is_fp8((*this)[code].type);
    if (!is_quantized((*this)[code].type)) code = only_result_of(code);
    return code != none && is_nearest_byte(code);
  }

  /// Whether `id` is an f32 that is rounded to an 8-bit integer, perhaps with a zero point.
  bool is_nearest_byte(ValueId id) const {
    const auto is_rounded = [this](ValueId each) {
      return is_elementwise(each) && mode_of(producer(each)) == PointwiseMode::round && producer(each).compute == f32;
    };
    if (!is_byte_integer((*this)[id].type) || !is_elementwise(id)) return false;
    const Node& node = producer(id);
    if (mode_of(node) != PointwiseMode::add || node.compute != f32) return is_rounded(id);
    const Value& offset = (*this)[node.inputs[1]];
    const bool is_byte = offset.literal ? offset.literal->is_integer && std::abs(offset.literal->real) < 256
                                        : is_byte_integer(offset.type);
    return is_byte && is_rounded(node.inputs[0]) && register_type(node.inputs[0]) == f32;
  }

  /// The port of a sum or a difference whose operand is a product with no other use, or `none`. The two are one FMA.
  int fused_product(const Node& node) const {
    const bool is_sum = mode_of(node) == PointwiseMode::add || mode_of(node) == PointwiseMode::sub;
    if (!is_sum || !is_float(node.compute) || node.inputs[0] == node.inputs[1]) return none;
    for (const int port : {0, 1}) {
      const ValueId id = node.inputs[port];
      if (only_reader_of_product(id) != nullptr && register_type(id) == node.compute &&
          producer(id).compute == node.compute)
        return port;
    }
    return none;
  }

  /// The type in which readers see a value. They see one that is stored as later steps do.
  DataType register_type(ValueId id) const {
    const Value& value = (*this)[id];
    if (value.producer == none || value.rounds || !is_float(value.type)) return value.type;
    if (contains(outputs_, id) && is_read(id)) return value.type;
    return is_float(producer(id).compute) ? producer(id).compute : value.type;
  }

 private:
  /// After 8-bit factors, quantizing takes one product and one conversion.
  int own_cost(ValueId id) const {
    const bool quantizes = mode_of(producer(id)) == PointwiseMode::round || is_quantizing_quotient(id);
    return quantizes && has_byte_factors() ? 1 : formula(function(id).mode).cost;
  }

  bool has_byte_factors() const {
    const Node& first = step_.ir.nodes.front();
    return first.op.role() == Role::contraction && is_quantized((*this)[first.inputs.front()].type);
  }

  /// The one result that is computed from `id`, unless the step stores `id`. Else `none`.
  ValueId only_result_of(ValueId id) const {
    const auto reads = [&](ValueId result) { return contains(producer(result).inputs, id); };
    if (contains(outputs_, id) || std::count_if(results_.begin(), results_.end(), reads) != 1) return none;
    return *std::find_if(results_.begin(), results_.end(), reads);
  }

  /// The one node that reads `id`, if that is a product which the step computes and does not store.
  const Node* only_reader_of_product(ValueId id) const {
    if ((*this)[id].producer == none || mode_of(producer(id)) != PointwiseMode::mul) return nullptr;
    const ValueId result = only_result_of(id);
    return result != none ? &producer(result) : nullptr;
  }

  /// Whether `id` is a product whose one use is a term of a reduction, as the squares of a norm are.
  bool is_only_summed(ValueId id) const {
    const Node* reader = only_reader_of_product(id);
    return reader != nullptr && reader->op.as<Reduce>() != nullptr;
  }

  std::vector<bool> marked(const Values& ids) const {
    std::vector<bool> marks(step_.ir.values.size());
    for (const ValueId id : ids) marks[id] = true;
    return marks;
  }

  Step step_;
  Values outputs_;
  Values caches_;
  Values results_;
  std::vector<bool> needs_precision_;  // by value: whether it leads to a step, or to a wider result than 16 bits
};

inline Values concatenated(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace weft::detail::jit
