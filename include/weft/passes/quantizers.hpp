// Moves a dynamic quantization before the views of its input, so that it can join the step that makes the values.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "weft/ops/dynamic_quantize.hpp"
#include "weft/passes/matcher.hpp"

namespace weft::detail {

struct EarlyQuantizerRule final : Rule {
  static constexpr std::size_t most_views = 4;

  Pattern pattern() const override { return pattern::op(pattern::is<DynamicQuantize>); }

  bool replace(Matcher& m, Emitter& e) const override {
    DynamicQuantize op = *e.node().op.as<DynamicQuantize>();
    const Dims dims = e[e.input(0)].dims;
    if (!op.block.empty() && !op.has_short_runs(dims)) return false;
    if (!op.block.empty()) op.block = {op.block.back()};

    std::vector<Node> views;  // the last first
    ValueId source = e.input(0);
    while (views.size() < most_views && keeps_blocks(m, op, source)) {
      views.push_back(*m.producer(source));
      source = views.back().inputs[0];
    }
    if (views.empty() || e[source].is_input()) return false;

    const auto declared = [&](const Dims& of) {
      return std::vector{e.declare(e[e.output(DynamicQuantize::data)].type, of),
                         e.declare(e[e.output(DynamicQuantize::scales)].type, op.scale_dims(of))};
    };
    std::vector<ValueId> results = declared(Dims(e[source].dims));
    e[results.front()].rounds = true;
    e.define(results, op, {source});
    for (; !views.empty(); views.pop_back()) {
      const Node& view = views.back();
      const std::vector<ValueId> next = views.size() == 1 ? e.node().outputs : declared(Dims(e[view.outputs[0]].dims));
      for (const int port : {DynamicQuantize::data, DynamicQuantize::scales}) {
        const bool reshapes = view.op.as<Reshape>() != nullptr;
        e.define({next[port]}, reshapes ? Op(Reshape{e[next[port]].dims}) : view.op, {results[port]});
      }
      results = next;
    }
    return true;
  }

 private:
  /// Whether `id` is a view in whose source the same elements share a scale.
  static bool keeps_blocks(const Matcher& m, const DynamicQuantize& op, ValueId id) {
    const Node* view = m.producer(id);
    if (view == nullptr || m.ir()[id].rounds) return false;
    const Dims& dims = m.ir()[id].dims;
    if (const auto* transpose = view->op.as<Transpose>()) return transpose->permutation.back() == rank(dims) - 1;
    if (view->op.as<Reshape>() == nullptr) return false;
    const Dims& before = m.ir()[view->inputs[0]].dims;
    return !before.empty() && (op.block.empty() ? before.back() == dims.back() : op.has_short_runs(before));
  }
};

inline void quantize_before_views(Ir& ir) {
  const EarlyQuantizerRule rule;
  if (std::ranges::any_of(ir.nodes, pattern::is<DynamicQuantize>)) Matcher::apply(ir, {&rule});
}

}  // namespace weft::detail
