// A Weft plan for one description, under one set of assumptions about the variant pack.
#pragma once

#include <cmath>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/frontend/handles.hpp"
#include "weft/frontend/lower.hpp"
#include "weft/frontend/options.hpp"
#include "weft/runtime/known_addresses.hpp"
#include "weft/saved_plan.hpp"

namespace weft::frontend {

/// The scalars' own values, and guesses at those that programs nearly always pass: 1 / sqrt(head size) for attention,
/// and 1e-5 as epsilon. As numbers they cost nothing at run time.
inline std::vector<Assumptions::Value> expected_values(const Description& description) {
  std::vector<Assumptions::Value> values = Assumptions::own_to(description).values;
  const auto guess = [&](Id id, double number) {
    if (id == no_tensor || std::ranges::find(values, id, &Assumptions::Value::tensor) != values.end()) return;
    const TensorRecord& tensor = description.tensors[id];
    if (!tensor.is_on_host || (tensor.type != Type::FLOAT && tensor.type != Type::DOUBLE)) return;
    detail::store(tensor.type == Type::FLOAT ? f32 : f64, &values.emplace_back(Assumptions::Value{id}).bits, 0, number);
  };
  for (const NodeRecord& node : description.nodes) {
    guess(node.tensor("epsilon"), 1e-5);
    const Id q = node.tensor("q");
    if (q != no_tensor)
      guess(node.tensor("attn_scale"), 1 / std::sqrt(static_cast<double>(description.tensors[q].dims.back())));
  }
  return values;
}

struct Variant {
  Plan plan;
  std::vector<Tensor> memory;  ///< By id: the key in its variant pack, or empty.
  bool has_ragged_data = false;
  std::string slowness = {};                               ///< Why it is far slower than a fused kernel, if it is.
  std::vector<std::pair<Id, VariantPack::Key>> keys = {};  ///< Of `memory`, ready for a run.
  std::shared_ptr<detail::KnownAddresses> known_addresses = std::make_shared<detail::KnownAddresses>();

  /// `saved` is the JSON of an equal plan, or empty.
  static Variant build(const Description& description, Assumptions assumptions, const Requirements& required,
                       std::int64_t engine, const std::string& saved = {}) {
    CompileOptions options = compile_options(required, engine);
    require_gpu(required);
    assumptions.has_unknown_tokens = true;
    assumptions.uses_tensor_cores = allows_tensor_cores(required);
    Lowering lowering = lower(description, std::move(assumptions));
    const bool has_ragged_data = std::ranges::any_of(description.tensors, &TensorRecord::is_ragged);
    if (has_ragged_data) options.effort = Effort::quick;  // tuning would allocate tensors whose length is unknown
    options.deterministic |= lowering.is_deterministic;

    const BuildHandle handle;
    std::optional<Plan> plan = saved.empty() ? std::nullopt : restored(saved, handle, options, lowering.memory);
    Variant variant = {plan ? *plan : compile(lowering.graph, handle.get(), options), lowering.memory, has_ragged_data,
                       lowering.slowness};
    for (Id id = 0; id < description.size(); ++id) {
      if (variant.memory[id]) variant.keys.emplace_back(id, variant.memory[id]);
    }
    for (const StepInfo& step : variant.plan.steps()) {
      if (!step.is_last_resort) continue;
      require_support(required.with_numerics.empty() || step.flops == 0, "no kernel on tensor cores takes ",
                      step.summary);
      if (is_long(step)) variant.slowness = text("no fast kernel takes ", step.summary);
    }
    return variant;
  }

 private:
  /// Below this, even a slow kernel takes about as long as its launch.
  static bool is_long(const StepInfo& step) { return step.flops > 0x1p26; }

  /// Nothing if it was saved for another GPU or other libraries.
  static std::optional<Plan> restored(const std::string& json, const BuildHandle& handle, const CompileOptions& options,
                                      std::vector<Tensor>& memory) {
    const SavedPlan saved = plan_from_json(json);
    if (!saved.differences().empty()) return std::nullopt;
    const Graph graph = saved.graph();
    for (Tensor& key : memory) {
      if (key) key = graph.find(key.name());
    }
    return saved.restore(handle.get(), options);
  }
};

}  // namespace weft::frontend
