// Runs the steps of custom ops. Planning never launches one, so it has no rivals to race and nothing to cache.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/core/archive.hpp"
#include "weft/engines/engine.hpp"
#include "weft/graph/custom.hpp"

namespace weft::detail {

/// A custom step's tensors, and where a launch has their addresses.
struct CustomRecipe {
  struct Port {
    DataType type = f32;
    Dims dims;
    Dims strides;
    int operand = none;  ///< `none` for a result with no elements.

    static void fields(auto& self, auto&& each) {
      auto& [type, dims, strides, operand] = self;
      each("type", type);
      each("dims", dims);
      each("strides", strides);
      each("operand", operand);
    }
  };

  std::string op;
  std::vector<Port> inputs;
  std::vector<Port> results;
  std::size_t workspace_size = 0;
  std::vector<int> updates;

  static void fields(auto& self, auto&& each) {
    auto& [op, inputs, results, workspace_size, updates] = self;
    each("op", op);
    each("inputs", inputs);
    each("results", results);
    each("workspace_size", workspace_size);
    each("updates", updates);
  }
};

class CustomKernel final : public Kernel {
 public:
  /// The recipe's numbers may include stand-ins of `symbols`.
  CustomKernel(const CustomOp& op, CustomRecipe recipe, Symbols symbols = {})
      : op_(op), recipe_(std::move(recipe)), symbols_(std::move(symbols)) {}

  std::size_t workspace_size() const override { return scratch_bytes().most(); }
  SymInt scratch_bytes() const override { return symbols_(static_cast<std::int64_t>(recipe_.workspace_size)); }
  std::string recipe() const override { return archived(recipe_); }

  void launch(const Launch& launch) const override {
    const SymbolValues values = launch.sizes.values;
    const auto bound = [&](const std::vector<CustomRecipe::Port>& ports) {
      std::vector<CustomTensor> tensors;
      tensors.reserve(ports.size());
      for (const auto& [type, dims, strides, operand] : ports) {
        CustomTensor& tensor =
            tensors.emplace_back(CustomTensor{{type, symbols_(dims, values)}, symbols_(strides, values)});
        tensor.data = operand != none && element_count(tensor.dims) > 0 ? launch.operands[operand] : nullptr;
      }
      return tensors;
    };
    const CustomCall call{bound(recipe_.inputs), bound(recipe_.results), launch.workspace, launch.stream};
    if (!symbols_.list().empty()) require_as_planned(call, scratch_bytes()(values));
    call_custom(op_, op_.definition().enqueue, call);
  }

 private:
  /// Planning has asked `infer` about some sizes only.
  void require_as_planned(const CustomCall& planned, std::size_t workspace) const {
    const auto check = [&](const CustomCall& call) {
      if (!op_.definition().infer) return;
      const CustomResults wanted = op_.definition().infer({call.inputs.begin(), call.inputs.end()});
      const std::vector<TensorType> results(call.results.begin(), call.results.end());
      if (wanted.results == results && wanted.workspace_size <= workspace) return;
      fail(ErrorCode::unsupported, "it follows the ranges irregularly at these sizes: call specialize for them");
    };
    call_custom(op_, check, planned);
  }

  CustomOp op_;
  CustomRecipe recipe_;
  Symbols symbols_;
};

class CustomEngine final : public Engine {
 public:
  static constexpr std::string_view engine_name = "custom";

  /// Recipes name one of `ops`.
  explicit CustomEngine(std::vector<CustomOp> ops = {}) : ops_(std::move(ops)) {}

  std::string_view name() const override { return engine_name; }
  bool is_library() const override { return false; }

  Offer offer(const Step& step) const override {
    const Node& node = step.ir.nodes.front();
    const Custom& custom = *node.op.as<Custom>();
    if (!custom.definition().enqueue) return decline(custom.name, " has no enqueue function");
    CustomRecipe recipe{
        custom.name, {}, {}, static_cast<std::size_t>(custom.workspace_size), custom.definition().updates};
    for (const ValueId id : node.inputs) recipe.inputs.push_back(port_of(step, id));
    for (const ValueId id : node.outputs) {
      if (step.ir[id].overwrites == none) recipe.results.push_back(port_of(step, id));
    }
    const auto build = [op = *custom.op, recipe, symbols = step.symbols()] {
      return std::make_unique<CustomKernel>(op, recipe, symbols);
    };
    return {{{custom.name, roofline_microseconds(step), build}}, {}};
  }

  /// The op may have been changed since the plan was saved, and its memory planned.
  std::unique_ptr<Kernel> revive(std::string_view bytes, std::size_t operand_count) const override {
    auto recipe = unarchived<CustomRecipe>(bytes);
    const CustomOp* op = find_custom_op(ops_, recipe.op);
    require_intact(op != nullptr);
    const CustomOpDefinition& definition = op->definition();
    if (!definition.enqueue) fail(ErrorCode::unsupported, recipe.op, " has no enqueue function");
    const std::vector<TensorType> inputs = types_of(recipe.inputs, operand_count);
    const CustomResults now = definition.infer ? definition.infer(inputs) : CustomResults{};
    if (now.results != types_of(recipe.results, operand_count) || now.workspace_size > recipe.workspace_size) {
      fail(ErrorCode::mismatch, recipe.op, " has other results, or needs more workspace, than when the plan was saved");
    }
    if (definition.updates != recipe.updates) {
      fail(ErrorCode::mismatch, recipe.op, " updates other inputs than when the plan was saved");
    }
    return std::make_unique<CustomKernel>(*op, std::move(recipe));
  }

 private:
  static CustomRecipe::Port port_of(const Step& step, ValueId id) {
    const Value& value = step.ir[id];
    const Dims strides = is_dense(value, row_major) ? dense_strides(value.dims) : strides_of(value);
    return {value.type, value.dims, strides, step.operand_index(id)};
  }

  static std::vector<TensorType> types_of(const std::vector<CustomRecipe::Port>& ports, std::size_t operand_count) {
    std::vector<TensorType> types;
    for (const CustomRecipe::Port& port : ports) {
      require_intact(static_cast<std::size_t>(port.type) < std::size(type_table) && within_limits(port.dims));
      require_intact(port.operand == none || static_cast<std::size_t>(port.operand) < operand_count);
      types.push_back({port.type, port.dims});
    }
    return types;
  }

  std::vector<CustomOp> ops_;
};

}  // namespace weft::detail
