#include "support/host_plan.hpp"

#include <algorithm>
#include <cstring>
#include <memory>

#include "weft/passes/cancellation.hpp"
#include "weft/planner/instance.hpp"
#include "weft/planner/planner.hpp"
#include "weft/planner/stand_ins.hpp"
#include "weft/reference/run.hpp"

namespace weft::test {
namespace {

using namespace detail;

class ReferenceKernel : public Kernel {
 public:
  explicit ReferenceKernel(Step step) : step_(std::move(step)) {
    // The reference has no fused matmuls.
    expand(step_.ir, pattern::is<ScaledMatmul>);
    expand(step_.ir, pattern::is<NormedMatmul>);
    expand(step_.ir, [](const Node& node) { return is_dense_matmul(node.op); });
  }

  bool reads_live_sizes() const override { return true; }

  void launch(const Launch& launch) const override {
    if (step_.is_ranged()) {
      const auto& [values, live, least] = launch.sizes;
      return ReferenceKernel(step_.at_sizes({live != nullptr ? live : values.data(), values.size()})).launch(launch);
    }
    for (std::size_t index = 0; index < step_.operands.size(); ++index) {
      const Value& operand = step_.ir[step_.operands[index]];
      if (reinterpret_cast<std::uintptr_t>(launch.operands[index]) % alignment_of(operand) != 0) {
        fail(ErrorCode::backend, "operand \"", operand.name, "\" is less aligned than its step says");
      }
    }
    cpu::run(step_.ir, [&](ValueId id) { return launch.operands[step_.operand_index(id)]; });
  }

 private:
  Step step_;
};

/// Memory of exactly the planned size, whose contents read as NaN until they are written.
class PoisonedBlock {
 public:
  explicit PoisonedBlock(std::size_t bytes) : data_(::operator new(bytes, alignment)) {
    std::memset(data_, 0xff, bytes);
  }
  PoisonedBlock(const PoisonedBlock&) = delete;
  PoisonedBlock& operator=(const PoisonedBlock&) = delete;
  ~PoisonedBlock() { ::operator delete(data_, alignment); }

  void* data() const { return data_; }

 private:
  static constexpr std::align_val_t alignment{workspace_alignment};

  void* data_;
};

}  // namespace

Offer ReferenceEngine::offer(const Step& step) const {
  const double factor = rule_(step);
  if (factor == 0) return decline("its rule declines the step");
  return {{{"loops", factor * detail::roofline_microseconds(step),
            [step] { return std::make_unique<ReferenceKernel>(step); }}},
          {}};
}

std::vector<PlannedStep> planned_steps(const Graph& graph, const Engines& engines) {
  graph.validate();
  const GraphState& state = *Access::state(graph);
  const Interface interface(state);
  Planner planner(state.ir(), interface, {}, {engines});
  std::vector<PlannedStep> steps;
  for (const Task& task : planner.draft(nullptr).tasks()) {
    const Tactic* tactic = task.job->best();
    if (tactic == nullptr) fail(ErrorCode::unsupported, summary_of(task.job->step()), ": ", task.job->refusals());
    steps.push_back({task.job->step(), std::string(tactic->engine->name()), tactic->candidate.label});
  }
  return steps;
}

std::vector<void*> operands_of(const Step& step, const Ir& ir,
                               const std::function<void*(const std::string&)>& address_of) {
  const auto ports = [](const Node& node) {
    std::vector<ValueId> ids = node.inputs;
    ids.insert(ids.end(), node.outputs.begin(), node.outputs.end());
    return ids;
  };
  const std::vector<ValueId> own = ports(step.ir.nodes.front());
  const std::vector<ValueId> described = ports(ir.nodes.front());
  std::vector<void*> operands;
  operands.reserve(step.operands.size());
  for (const ValueId id : step.operands) {
    operands.push_back(address_of(ir[described.at(std::ranges::find(own, id) - own.begin())].name));
  }
  return operands;
}

Program planned_program(const Graph& graph, const Engines& engines, const VariantPack& constants,
                        const Names& unscaled) {
  graph.validate();
  const GraphState& state = *Access::state(graph);
  const Interface interface(state);
  const std::vector<void*> given = interface.constants_in(constants);
  const Ir ir = state.ranges().empty()
                    ? state.ir()
                    : trusted_stand_ins(SymbolicGraph(Access::state(graph)), interface.ids_with(given));
  return Planner(ir, interface, given, {engines}, unscaled).plan(nullptr);
}

void run_planned(const Graph& graph, const VariantPack& pack, const Engines& engines, const VariantPack& constants,
                 Names unscaled, const RunAt& at) {
  Interface interface(*Access::state(graph));
  const std::vector<void*> given = interface.constants_in(constants);
  interface.make_optional(given);
  const std::vector<ValueId> ids = interface.ids_with(given);
  const auto read = [&](ValueId id) {
    const auto* first = static_cast<const std::byte*>(given[interface.slot_of(id)]);
    return std::vector(first, first + interface.slots()[interface.slot_of(id)].bytes);
  };
  for (const auto& [layer, scale] : cancelling_layers(Access::state(graph)->ir(), ids, read)) unscaled.insert(layer);
  const Program program = planned_program(graph, engines, constants, unscaled);

  const PoisonedBlock owned(program.memory.constants);
  std::memset(owned.data(), 0, program.memory.constants);
  {
    const PoisonedBlock setup(program.setup_bytes);
    const Bases bases{.constants = owned.data(), .setup = setup.data()};
    for (const auto& [slot, address] : program.given) {
      std::memcpy(bases[address], given[slot], interface.slots()[slot].bytes);
    }
    for (const Call& call : program.setup) call.launch(bases, nullptr, nullptr);
    for (const auto& [layer, address, elements] : program.scaled) {
      const auto* weights = static_cast<const std::uint16_t*>(bases[address]);
      if (ScaledWeights::are_in_range({weights, elements})) continue;
      unscaled.insert(layer);
      return run_planned(graph, pack, engines, constants, unscaled, at);
    }
  }
  run_program(graph, interface, program, {.constants = owned.data()}, pack, at);
}

void run_program(const Graph& graph, const Interface& interface, const Program& program, Bases bases,
                 const VariantPack& pack, const RunAt& at) {
  Instance instance{program.memory.workspace};
  Dims symbols;
  if (program.ranged) {
    symbols = SymbolicGraph(Access::state(graph)).symbols_at(at.sizes);
    instance = instance_of(program, interface, at.is_live ? program.ranged->symbols->most() : symbols);
  }
  const PoisonedBlock workspace(instance.workspace);
  bases.slots = interface.resolve(pack, Interface::host, instance.slots);
  bases.workspace = workspace.data();
  instance.apply_to(bases);
  if (at.is_live) bases.sizes = {instance.symbols, symbols.data(), symbols};
  std::vector<Call> calls(program.calls.rbegin(), program.calls.rend());
  std::erase_if(calls, [&](const Call& call) { return call.is_idle(bases); });
  std::stable_sort(calls.begin(), calls.end(), [](const Call& a, const Call& b) { return a.wave < b.wave; });
  for (const Call& call : calls) call.launch(bases, nullptr, nullptr);
}

}  // namespace weft::test
