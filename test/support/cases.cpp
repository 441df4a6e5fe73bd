#include "support/cases.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "support/cached_projection.hpp"
#include "support/corpus.hpp"
#include "weft/engines/work.hpp"

namespace weft::test {

using namespace detail;

namespace {

/// Roughly, for a contraction; 0 for any other node.
double multiplications(const Ir& ir, const Node& node) {
  const auto elements = [&](ValueId id) { return static_cast<double>(ir[id].elements()); };
  if (node.op.as<Recurrent>() != nullptr) {
    const ValueId weight = node.inputs[Recurrent::port(0, Recurrent::hidden_weight)];
    return 4 * elements(node.outputs[0]) *
           static_cast<double>(ir[weight].dim(0) * Recurrent::sets_among(std::ssize(node.inputs)));
  }
  if (is_grouped(node.op)) return flops_of(ir, node) / 2;
  if (node.op.role() != Role::contraction && node.op.as<Linear>() == nullptr) return 0;
  if (const Attention* attention = attention_of(node.op)) {
    return 2 * elements(node.inputs[Attention::q]) * static_cast<double>(attention->sizes(ir, node).keys);
  }
  return std::sqrt(elements(node.inputs[0]) * elements(node.inputs[1]) * elements(node.outputs[0]));
}

Size size_of(const Ir& ir) {
  std::int64_t largest = 0;
  for (const Value& value : ir.values) largest = std::max(largest, value.elements());
  double work = 0;
  for (const Node& node : ir.nodes) work += multiplications(ir, node);
  if (largest > 500'000 || work > 3e7) return Size::huge;
  return largest > 20'000 || work > 1e6 ? Size::large : Size::small;
}

}  // namespace

void Corpus::add(const std::string& name, const Types& types, const std::function<void(TestGraph&)>& build) {
  for (const DataType type : types) {
    Case added = {text(name, '/', type), build, {type}};
    added.size = size_of(added.graph().ir());
    cases_.push_back(std::move(added));
  }
}

void Corpus::add_exact(const std::string& name, const Types& types, const std::function<void(TestGraph&)>& build) {
  add(name, types, build);
  for (auto added = cases_.end() - std::ssize(types); added != cases_.end(); ++added) added->is_exact = true;
}

Hint weights_for(std::int64_t fan_in, bool is_constant) {
  const double bound = std::sqrt(3.0 / static_cast<double>(std::max<std::int64_t>(fan_in, 1)));
  return {.low = -bound, .high = bound, .is_constant = is_constant};
}

Tensor weights(TestGraph& g, const Dims& dims, const TensorOptions& options, bool is_constant) {
  return g.input(dims, options, weights_for(element_count({dims.begin() + 1, dims.end()}), is_constant));
}

std::string label(const Dims& dims) {
  std::vector<std::string> sizes;
  for (const std::int64_t size : dims) sizes.push_back(text(size));
  return dims.empty() ? "scalar" : joined(sizes, "x");
}

std::vector<Case> op_cases() {
  Corpus corpus;
  add_pointwise_cases(corpus);
  add_contraction_cases(corpus);
  add_exact_cases(corpus);
  add_reduction_cases(corpus);
  add_training_cases(corpus);
  add_attention_cases(corpus);
  add_flex_cases(corpus);
  add_indexing_cases(corpus);
  add_recurrent_cases(corpus);
  add_expert_cases(corpus);
  add_block_scale_cases(corpus);
  add_sampling_cases(corpus);
  return corpus.take();
}

std::vector<Case> cache_write_cases() {
  Corpus corpus;
  corpus.add("projection_into_two_caches", {f16}, CachedProjection{CachedProjection::dense, 3, 23});
  corpus.add("projection_into_pages", {bf16}, CachedProjection{CachedProjection::paged, 1, 2});
  corpus.add("projection_into_fp8_pages", {bf16}, CachedProjection{CachedProjection::paged_fp8, 2, 1});
  return corpus.take();
}

std::vector<Case> all_cases(Size largest) {
  std::vector<Case> cases;
  for (const auto part : {op_cases, planning_cases, model_cases, hard_cases, precision_cases, cache_write_cases}) {
    for (Case& each : part()) {
      if (each.size <= largest) cases.push_back(std::move(each));
    }
  }
  return cases;
}

}  // namespace weft::test
