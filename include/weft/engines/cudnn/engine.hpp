// The engine that runs convolutions, matmuls, attention and norms through cuDNN's backend API.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "weft/engines/cudnn/attention.hpp"
#include "weft/engines/cudnn/attention_backward.hpp"
#include "weft/engines/cudnn/convolution.hpp"
#include "weft/engines/cudnn/matmul.hpp"
#include "weft/engines/cudnn/norm.hpp"
#include "weft/engines/cudnn/recurrent.hpp"

namespace weft::detail::cudnn {

class CudnnEngine final : public Engine {
 public:
  /// Building a candidate does not use the handle.
  CudnnEngine(cudnnHandle_t handle, Policy policy, const FaultTable& faults)
      : heuristics_(handle), policy_(std::move(policy)), faults_(faults) {}

  /// For a GPU that need not be present, from the JSON form of its DEVICEPROP descriptor. Nothing can be launched.
  CudnnEngine(const std::string& device_json, Policy policy, const FaultTable& faults)
      : heuristics_(device_json), policy_(std::move(policy)), faults_(faults) {}

  std::string_view name() const override { return "cudnn"; }
  bool compiles(std::string_view label) const override {
    return label.find(", runtime-compiled ") != std::string_view::npos;
  }

  Offer offer(const Step& step) const override {
    if (step.is_ranged()) return decline("it builds a plan for each size");
    const Op& op = step.ir.nodes.front().op;
    if (op.as<PackedRecurrent>() != nullptr) return offer_recurrent(step, heuristics_.handle(), policy_);
    const Family family = family_of(op);
    if (family == nullptr) return decline("the step does not start with a contraction or a norm");
    Shortlist list(step, heuristics_, policy_, faults_);
    list.attempt(std::string(op.name()), [&] {
      require_ordinary(step);
      family(step, list);
    });
    return std::move(list).offer();
  }

  std::unique_ptr<Kernel> revive(std::string_view recipe, std::size_t operand_count) const override {
    if (recipe.starts_with(RnnRecipe::tag)) {
      const auto stored = unarchived<RnnRecipe>(recipe.substr(1));
      require_intact(stored.fits(operand_count));
      return std::make_unique<RnnKernel>(stored);
    }
    require_intact(recipe.starts_with(PlanRecipe::tag));
    const auto stored = unarchived<PlanRecipe>(recipe.substr(1));
    require_intact(stored.fits(operand_count));
    return std::make_unique<PlanKernel>(heuristics_.plan(stored.plan), stored.bindings);
  }

 private:
  using Family = void (*)(const Step&, Shortlist&);

  static Family family_of(const Op& op) {
    if (op.as<Convolution>() != nullptr) return offer_convolution;
    if (op.as<Matmul>() != nullptr) return offer_matmul;
    if (op.as<Sdpa>() != nullptr) return offer_attention;
    if (op.as<SdpaBackward>() != nullptr) return offer_attention_backward;
    if (op.as<Norm>() != nullptr) return offer_norm;
    if (op.as<BatchNorm>() != nullptr) return offer_batchnorm;
    return nullptr;
  }

  /// What every family relies on.
  static void require_ordinary(const Step& step) {
    const Node& first = step.ir.nodes.front();
    const bool checks_types = first.op.role() == Role::contraction;
    for (const ValueId id : step.operands) {
      const Value& value = step.ir[id];
      require(value.elements() > 0, value.name, " is empty");
      require(checks_types || is_wide_float(value.type), value.name, " is ", value.type, ", not a float");
      require(value.overwrites == none, value.name, " is written in place");
    }
    for (const Value& value : step.ir.values) require(value.type != u8, value.name, " is u8");
    for (const Node& node : step.ir.nodes) {
      require(node.op.role() != Role::packing, node.op.name(), " is not fused");
      const DataType own = arithmetic_type(step.ir[first.inputs.front()].type);
      const DataType compute = &node == &first ? own : promote(own, f32);  // integer sums are scaled as floats
      require(node.compute == compute, node.name, " computes in ", node.compute, ", not ", compute);
    }
  }

  Heuristics heuristics_;
  Policy policy_;
  FaultTable faults_;
};

}  // namespace weft::detail::cudnn
