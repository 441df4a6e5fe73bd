// From a graph to a plan with one program.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/cache/store.hpp"
#include "weft/engines/fitted_costs.hpp"
#include "weft/planner/planner.hpp"
#include "weft/planner/stand_ins.hpp"
#include "weft/planner/stored.hpp"
#include "weft/planner/tune/quick_tuning.hpp"
#include "weft/runtime/access.hpp"
#include "weft/runtime/constants.hpp"
#include "weft/runtime/engine_set.hpp"
#include "weft/runtime/executable.hpp"
#include "weft/runtime/gpu_timer.hpp"
#include "weft/runtime/gpu_verifier.hpp"
#include "weft/runtime/warmup.hpp"

namespace weft::detail {

/// Makes a plan of one graph on the current GPU: anew, or from a stored program.
class Compiler {
 public:
  Compiler(std::shared_ptr<const GraphState> graph, const Constants& constants, cudnnHandle_t handle,
           const CompileOptions& options, const StoredProgram* stored = nullptr)
      : graph_(std::move(graph)),
        interface_(*graph_),
        constants_(constants),
        options_(options),
        stored_(stored),
        gpu_(current_gpu()),
        side_(handle),
        engine_set_(handle, gpu_, options, stored != nullptr && graph_->ranges().empty(), known_faults,
                    is_timed_briefly()),
        warmup_(engine_set_.engines(), side_, gpu_.ordinal, options.allocator) {
    interface_.make_optional(constants.given());
  }

  Plan compile() {
    if (stored_ == nullptr) return plan_anew();
    if (stored_->is_verified && stored_->has_addresses && !constants_.layout() && !stand_ins_) return restore(*stored_);
    if (stored_->is_verified) {
      for (const Call& call : stored_->program.calls) require_engine(call);
    }
    Plan plan = plan_anew();
    log_replaced_choices(stored_->program, plan.steps());
    return plan;
  }

  /// For all sizes of `symbolic`, whose graph is this one's. The result runs only with an instance.
  Plan compile_general(const SymbolicGraph& symbolic) {
    stand_ins_ = trusted_stand_ins(symbolic, interface_.ids_with(constants_.given()), constants_.layout());
    return compile();
  }

 private:
  /// Two timings may choose different kernels, and so give different bits. That must not happen to a deterministic
  /// plan, nor to ranks that work out the same tensor each for itself, and any custom op may be a collective.
  bool is_timed_briefly() const {
    return options_.effort == Effort::quick && options_.time_budget.count() > 0 && !options_.deterministic &&
           stored_ == nullptr && graph_->ranges().empty() && std::ranges::none_of(graph_->ir().nodes, is_custom);
  }

  /// What a quick plan may spend on building candidates.
  static double core_seconds() {
    constexpr double on_each = 1.6;
    return on_each * std::clamp(usable_cores(), 4, 32);
  }

  Plan plan_anew() {
    log_listing("compiling for ", gpu_.name, " with cuDNN ", cudnnGetVersion(), ":\n", graph_->ir());
    Names unscaled;
    for (const auto& [layer, scale] : constants_.cancelling_in(graph_->ir(), side_)) {
      log_info(scale, " is not folded into ", layer, ": its shift cancels a large mean");
      unscaled.insert(layer);
    }
    for (;;) {
      Program program = plan(unscaled);
      ConstantMemory memory = constants_.computed_for(program, side_);
      const std::vector<std::string> layers = badly_scaled(program, memory, side_);
      if (layers.empty()) return finish(std::move(program), std::move(memory));
      log_info("the scales after ", layers, " are not folded: the weights would leave the range of f16");
      unscaled.insert(layers.begin(), layers.end());
    }
  }

  Plan restore(const StoredProgram& stored) {
    for (const auto& [layer, scale] : constants_.cancelling_in(graph_->ir(), side_)) {
      if (runs_op(stored.program, scale)) continue;
      log_info("the saved plan is replaced: it folds ", scale, " into ", layer, ", which cancels a large mean");
      return plan_anew();
    }
    Program program = stored.program;
    std::map<std::string, Call*> first_calls;  // by step
    std::vector<Call*> distinct;
    for (std::vector<Call>* calls : {&program.setup, &program.calls}) {
      for (Call& call : *calls) {
        if (first_calls.try_emplace(call.step, &call).second) distinct.push_back(&call);
      }
    }
    parallel_for(std::ssize(distinct), [&](std::int64_t index) {
      distinct[index]->kernel = revive(*distinct[index], stored.recipes.at(distinct[index]->step));
    });
    for (std::vector<Call>* calls : {&program.setup, &program.calls}) {
      for (Call& call : *calls) call.kernel = first_calls[call.step]->kernel;
    }
    ConstantMemory memory = constants_.computed_for(program, side_);
    if (const std::vector<std::string> layers = badly_scaled(program, memory, side_); !layers.empty()) {
      fail(ErrorCode::mismatch, "the saved plan folds scales into the weights of ", layers,
           ", and with these constants they would leave the range of f16");
    }
    return finish(std::move(program), std::move(memory));
  }

  Program plan(const Names& unscaled) {
    std::optional<ScopedCache> scoped;
    if (Store& store = Store::of(options_.cache); !store.is_off()) scoped.emplace(store, engine_set_.scope());
    StepCache* cache = scoped ? &*scoped : nullptr;
    Scratch scratch(side_, options_.allocator);
    GpuVerifier verifier(scratch, warmup_);
    GpuTimer timer(scratch, options_.effort == Effort::tuned ? Pace::steady : Pace::brief);
    const auto preferred = stored_ != nullptr ? choices_of(stored_->program) : std::vector<CandidateInfo>{};
    const std::size_t limit = options_.workspace_limit.value_or(std::numeric_limits<std::size_t>::max());
    const bool is_decided = stored_ != nullptr && stored_->is_verified;
    QuickTuner quick(timer, fitted_costs, core_seconds(), options_.time_budget, cache);
    Tuner full(timer, options_.time_budget, options_.progress, cache, &quick);
    Search* search = is_timed_briefly() ? &quick : nullptr;
    if (options_.effort == Effort::tuned && !is_decided) search = &full;
    return Planner(stand_ins_ ? *stand_ins_ : with_weights(graph_->ir(), constants_.layout()), interface_,
                   constants_.given(),
                   {warmup_.engines(), cache, options_.forced, preferred, &verifier,
                    is_decided ? &stored_->recipes : nullptr, fitted_costs},
                   unscaled)
        .plan(search, limit - std::min(limit, Executable::most_overhead(interface_)));
  }

  const Engine& require_engine(const Call& call) const {
    if (call.engine == custom_.name()) return custom_;
    for (const Engine* engine : warmup_.engines()) {
      if (engine->name() == call.engine) return *engine;
    }
    fail(ErrorCode::mismatch, "the saved plan runs ", call.label, " on the engine \"", call.engine,
         "\", which the options do not allow");
  }

  std::unique_ptr<Kernel> revive(const Call& call, const std::string& recipe) const {
    const Engine& engine = require_engine(call);
    try {
      return engine.revive(recipe, call.operands.size());
    } catch (const Error& error) {
      fail(error.code(), "cannot restore ", call.label, ": ", error.what());
    }
  }

  /// A step whose kernels never start early is its own barrier, and so is one that is known to wait first. Only a plan
  /// that cuDNN has compiled is asked: other engines may choose their kernels at each launch.
  void drop_needless_barriers(Program& program) {
    std::map<const Kernel*, bool> starts_early;
    for (Call& call : program.calls) {
      if (!call.has_barrier() || call.engine != "cudnn" || !require_engine(call).compiles(call.variant)) continue;
      if (cudnn::waits_for_every_operand(call.variant, cudnnGetVersion())) {
        call.barrier = {};
        continue;
      }
      const auto [known, is_new] = starts_early.try_emplace(call.kernel.get());
      if (is_new) {
        known->second = warmup_.may_start_early(*call.kernel, call.operands.size());
        log_info(call.label, known->second ? " may start early, and keeps its barrier" : " never starts early");
      }
      if (!known->second) call.barrier = {};
    }
  }

  Plan finish(Program program, ConstantMemory memory) {
    drop_needless_barriers(program);
    auto steps = std::make_shared<const std::vector<StepInfo>>(std::move(program.steps));
    const Instance instance{program.memory.workspace};
    Origin origin{graph_, constants_.names(), platform_of(gpu_), options_.deterministic};
    Plan plan = PlanAccess::fixed(std::make_shared<Executable>(std::move(program), interface_, gpu_.ordinal,
                                                               std::move(memory), std::move(origin)),
                                  instance, std::move(steps));
    if (options_.workspace_limit && plan.workspace_size() > *options_.workspace_limit) {
      fail(ErrorCode::invalid_argument, "the workspace limit is too low: the plan takes ", plan.workspace_size(),
           " bytes");
    }
    log_listing(plan);
    return plan;
  }

  std::shared_ptr<const GraphState> graph_;
  std::optional<Ir> stand_ins_;
  Interface interface_;
  const Constants& constants_;
  const CompileOptions& options_;
  const StoredProgram* stored_;
  Gpu gpu_;
  CaptureStream side_;
  EngineSet engine_set_;
  Warmup warmup_;
  CustomEngine custom_{graph_->custom_ops()};
};

/// For a graph without ranges. A program that was made on a `Weights` gets one again, so that its steps are the same.
inline Plan compile_fixed(std::shared_ptr<const GraphState> graph, Constants& constants, cudnnHandle_t handle,
                          const CompileOptions& options, const StoredProgram* stored = nullptr) {
  constants.settle(handle, options.cache, stored != nullptr && !stored->has_addresses);
  return Compiler(std::move(graph), constants, handle, options, stored).compile();
}

}  // namespace weft::detail
