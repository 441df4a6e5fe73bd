// The one place that knows the engines.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "weft/engines/cublaslt/engine.hpp"
#include "weft/engines/cudnn/engine.hpp"
#include "weft/engines/generated/engine.hpp"
#include "weft/planner/planner.hpp"
#include "weft/runtime/executable.hpp"
#include "weft/runtime/race.hpp"
#include "weft/runtime/rehearsal.hpp"

namespace weft {
namespace detail {

inline Program plan_program(const Ir& graph, const Interface& interface, const std::vector<void*>& constants,
                            const Names& unscaled, const Sidetrack& side, const Gpu& gpu,
                            const CompileOptions& options) {
  const bool tunes = options.effort == Effort::tuned;
  const cublaslt::CublasLtEngine cublaslt(gpu, tunes);
  const cudnn::CudnnEngine cudnn(side.handle(), {.thorough = tunes});
  const generated::GeneratedEngine generated(gpu, tunes);
  Stage stage(side, gpu.ordinal, options.allocator);
  const Rehearsed engines[] = {{cublaslt, stage}, {cudnn, stage}, {generated, stage}};

  Racetrack track(side, options.allocator);
  Tuner tuner(track, options.time_budget, options.progress);
  return Planner(graph, interface, constants, {&engines[0], &engines[1], &engines[2]}, unscaled)
      .plan(tunes ? &tuner : nullptr);
}

/// Copies the caller's constants and runs the steps that depend on them alone. Returns what runs will read.
inline DeviceMemory compute_constants(Program& program, const Interface& interface, const std::vector<void*>& given,
                                      const Sidetrack& side, const Allocator& allocator) {
  DeviceMemory constants = allocate(allocator, program.memory.constants);
  const DeviceMemory setup = side.borrow(allocator, program.setup_bytes);
  const Bases bases{.constants = constants.get(), .setup = setup.get()};
  if (!program.given.empty()) side.wait_for_caller();
  if (constants)
    check(cudaMemsetAsync(constants.get(), 0, program.memory.constants, side.stream()), "clear the constants");
  for (const auto& [index, address] : program.given) {
    const Slot& slot = interface.slots()[index];
    check(cudaMemcpyAsync(bases[address], given[index], slot.bytes, cudaMemcpyDefault, side.stream()),
          text("copy the constant \"", slot.value.name, '"'));
  }
  for (const Call& call : program.setup) call.launch(bases, side.handle(), side.stream());
  side.finish("compute the constants");
  program.setup.clear();
  return constants;
}

/// Adds the layers whose scaled weights have left f16's range to `unscaled`, and returns whether there were none.
inline bool scaling_holds(const Program& program, void* constants, const Sidetrack& side, Names& unscaled) {
  const std::size_t before = unscaled.size();
  const Bases bases{.constants = constants};
  std::vector<std::uint16_t> weights;
  for (const auto& [layer, address, elements] : program.scaled) {
    weights.resize(elements);
    check(cudaMemcpyAsync(weights.data(), bases[address], elements * sizeof(std::uint16_t), cudaMemcpyDefault,
                          side.stream()),
          "read scaled weights");
    side.finish("read scaled weights");
    if (ScaledWeights::are_in_range(weights)) continue;
    log_info("the scale after \"", layer, "\" is not folded: the weights would leave the range of f16");
    unscaled.insert(layer);
  }
  return unscaled.size() == before;
}

}  // namespace detail

WEFT_ENTRY Plan compile(const Graph& graph, cudnnHandle_t handle, const CompileOptions& options) {
  using namespace detail;
  graph.validate();
  if (static_cast<bool>(options.allocator.allocate) != static_cast<bool>(options.allocator.deallocate)) {
    fail(ErrorCode::invalid_argument, "the allocator needs both allocate and deallocate");
  }
  const Gpu gpu = current_gpu();
  const Sidetrack side(handle);
  log_info("compiling for ", gpu.name, " with cuDNN ", cudnnGetVersion(), ":\n", graph);

  const GraphState& state = *Access::state(graph);
  Interface interface(state);
  const std::vector<void*> given = interface.addresses_in(options.constants, Interface::anywhere);
  interface.make_optional(given);
  Names unscaled;
  Program program;
  DeviceMemory constants;
  do {
    constants = nullptr;
    program = plan_program(state.ir(), interface, given, unscaled, side, gpu, options);
    constants = compute_constants(program, interface, given, side, options.allocator);
  } while (!scaling_holds(program, constants.get(), side, unscaled));

  std::vector<StepInfo> steps = std::move(program.steps);
  Plan plan(std::make_shared<Executable>(std::move(program), std::move(interface), gpu.ordinal, std::move(constants)),
            std::move(steps));
  log_info(plan);
  return plan;
}

}  // namespace weft
