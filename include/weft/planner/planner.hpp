// The planner's passes, in order. It knows no engine by name, and calls no CUDA function.
#pragma once

#include <algorithm>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "weft/ops/attention.hpp"
#include "weft/passes/pipeline.hpp"
#include "weft/passes/widen.hpp"
#include "weft/planner/assemble.hpp"
#include "weft/planner/tune/build.hpp"
#include "weft/planner/tune/tuning.hpp"

namespace weft::detail {

class Planner {
 public:
  /// `constants` has an address for each slot that is known at compile time, and null for the others.
  /// The layers named in `unscaled` keep their weights as they are.
  Planner(Ir graph, const Interface& interface, const std::vector<void*>& constants, Selection selection,
          const Names& unscaled = {})
      : interface_(interface), jobs_(std::move(selection)) {
    for (std::size_t index = 0; index < constants.size(); ++index) {
      graph[interface.slots()[index].id].is_constant = constants[index] != nullptr;
    }
    forms_ = run_passes(graph, unscaled);
    const auto is_network = [](const Node& node) { return node.op.as<Recurrent>() != nullptr; };
    if (std::any_of(graph.nodes.begin(), graph.nodes.end(), is_network)) {
      // In this form a library can run each recurrent network whole.
      if (Ir packed = graph; rewrite(packed, emit_packed))
        forms_.push_back(run_passes(std::move(packed), unscaled).front());
    }
    given_ = std::move(graph);
  }

  struct Draft {
    Flow flow;
    std::vector<Task> tasks;
    Names scaled;
  };

  /// Places and cuts each form of the graph, and returns the fastest: by measurement with a tuner, and without one by
  /// estimates, building nothing.
  Draft draft(Tuner* tuner) {
    Draft best = draft(forms_.front(), tuner);
    for (std::size_t index = 1; index < forms_.size(); ++index) {
      Draft rival = draft(forms_[index], tuner);
      const auto pins = rank_by_pins(rival.tasks);
      const auto best_pins = rank_by_pins(best.tasks);
      if (pins != best_pins ? pins < best_pins : is_faster(rival, best)) best = std::move(rival);
    }
    return best;
  }

  /// An engine may offer what it then fails to build, tuning or a check may drop a tactic, and a kernel may need too
  /// much scratch. Without that tactic other cuts may be better, so drafting repeats until its choices hold. Every
  /// round closes or times a tactic, or gives up waves or rewrites, so there are few.
  Program plan(Tuner* tuner, std::size_t workspace_limit = std::numeric_limits<std::size_t>::max()) {
    bool allows_waves = true;
    const Overlap overlap = [&](const std::vector<Job*>& wave) {
      return allows_waves && (tuner != nullptr ? tuner->gains_side_by_side(wave) : leaves_gpu_idle(wave));
    };
    for (;;) {
      const std::size_t progress = tuner != nullptr ? tuner->progress() : 0;
      const auto [flow, tasks, scaled] = draft(tuner);
      if (tuner != nullptr && tuner->progress() != progress) continue;
      const auto is_stuck = [&graph = flow](const Task& task) { return has_no_way(graph, task); };
      if (std::any_of(tasks.begin(), tasks.end(), is_stuck) && undo_rewrites()) continue;
      if (!build(flow, tasks)) continue;
      Program program = assemble(flow, jobs_, tasks, interface_, scaled, overlap);
      if (program.memory.workspace <= workspace_limit) {
        require_forced(tasks);
        write_records(tasks);
        return program;
      }
      if (std::exchange(allows_waves, false)) continue;
      if (program.memory.intermediates > workspace_limit && undo_rewrites()) continue;
      shed_scratch(program, tasks, workspace_limit);
    }
  }

  /// Whether fast kernels take the op with this name as it is, or every op if the name is empty. It builds nothing.
  Support support(std::string_view op) {
    const Flow flow(Placer::place(forms_.front().ir));
    Support found{true};
    for (NodeId index = 0; index < flow.ir().node_count(); ++index) {
      const Node& node = flow.node(index);
      if (!flow.does_work(index) || (!op.empty() && node.name != op)) continue;
      Job& job = jobs_[flow.extract({index}).step];
      if (!job.suits_any()) return {false, "", text(node.op.name(), " \"", node.name, "\": ", job.refusals())};
      const bool may_follow_copies = node.op.role() == Role::contraction || is_custom(node);
      if (found.engine.empty() || may_follow_copies) found.engine = job.best()->engine->name();
    }
    return found;
  }

 private:
  /// Goes on without the rewrites for speed, and returns whether that is new.
  bool undo_rewrites() {
    if (!given_) return false;
    forms_ = run_passes(*std::exchange(given_, std::nullopt), {}, false);
    return true;
  }

  /// Whether no engine takes `task`, and it can be neither cut nor expanded.
  static bool has_no_way(const Flow& flow, const Task& task) {
    return task.job->best() == nullptr && task.group.size() == 1 && !flow.node(task.group.front()).op.is_compound();
  }

  Draft draft(Rewritten& form, Tuner* tuner) {
    Flow flow = place(form.ir);
    std::vector<Region> regions = rival_cuts(flow, jobs_);
    if (tuner != nullptr) tuner->tune(flow, regions);
    std::vector<Task> tasks = favoured_tasks(regions);
    return {std::move(flow), std::move(tasks), form.scaled};
  }

  /// Whether `a` can run, and is faster than `b`: by measurement if all steps of both were timed.
  static bool is_faster(const Draft& a, const Draft& b) {
    const auto of_run = [](const Draft& draft, double (Job::*time)()) {
      Tiling tasks = draft.tasks;
      std::erase_if(tasks, [&](const Task& task) { return draft.flow.result(task.group.front()).is_constant; });
      return total(tasks, time);
    };
    const auto time = of_run(a, &Job::measured) + of_run(b, &Job::measured) != never ? &Job::measured : &Job::estimate;
    return total(a.tasks, &Job::estimate) != never && of_run(a, time) < of_run(b, time);
  }

  /// Lays the graph out, after expanding the compound ops and widening the contractions that no engine takes.
  Flow place(Ir& ir) {
    for (;;) {
      Flow flow(Placer::place(ir));
      Names declined;
      for (NodeId index = 0; index < flow.ir().node_count(); ++index) {
        const Node& node = flow.node(index);
        if (!(node.op.is_compound() || wider_factors(flow.ir(), node)) || !flow.does_work(index)) continue;
        Job& job = jobs_[flow.extract({index}).step];
        // Even a last resort is better than an expansion that holds all of attention's scores.
        if (attention_of(node.op) != nullptr ? job.best() != nullptr : job.suits_any()) continue;
        log_info(node.op.name(), " \"", node.name, "\" is expanded: ", job.refusals());
        declined.insert(node.name);
      }
      if (declined.empty()) return flow;
      const auto is_declined = [&](const Node& node) { return declined.contains(node.name); };
      widen_factors(ir, is_declined);
      expand(ir, is_declined);
      propagate_constants(ir);
    }
  }

  /// Builds and checks the best kernel of each job. Returns whether each is the one that the draft counted on.
  static bool build(const Flow& flow, const std::vector<Task>& tasks) {
    std::unordered_set<const Job*> met;
    std::vector<Job*> distinct;
    bool holds = true;
    for (const Task& task : tasks) {
      if (task.job->best() != nullptr) {
        if (met.insert(task.job).second) distinct.push_back(task.job);
      } else if (const CandidateInfo* forced = task.job->forced()) {
        reject(*forced, text("it cannot run ", summary_of(task.job->step())));
      } else if (has_no_way(flow, task)) {
        const Node& first = flow.node(task.group.front());
        fail(ErrorCode::unsupported, first.op.name(), " \"", first.name,
             "\": no engine can run it: ", task.job->refusals());
      } else {
        holds = false;
      }
    }
    holds = build_and_check(distinct) && holds;
    for (Job* job : distinct) {
      if (job->forget_stale_tactics()) holds = false;
    }
    return holds;
  }

  /// Closes the tactics whose scratch reaches past the limit.
  static void shed_scratch(const Program& program, const std::vector<Task>& tasks, std::size_t limit) {
    if (program.memory.intermediates > limit) {
      fail(ErrorCode::invalid_argument, "the workspace limit is too low: the tensors between steps alone take ",
           program.memory.intermediates, " bytes");
    }
    std::unordered_set<const Kernel*> greedy;
    for (const Call& call : program.calls) {
      const std::size_t bytes = round_up(std::max<std::size_t>(call.kernel->workspace_size(), 1), workspace_alignment);
      if (call.scratch.space != Space::nowhere && call.scratch.offset.most() + bytes > limit)
        greedy.insert(call.kernel.get());
    }
    for (const Task& task : tasks) {
      Tactic* tactic = task.job->best();
      if (tactic == nullptr || greedy.erase(tactic->kernel.get()) == 0) continue;
      task.job->close(
          *tactic, text("its ", tactic->kernel->workspace_size(), " bytes of scratch pass the workspace limit"), false);
    }
  }

  [[noreturn]] static void reject(const CandidateInfo& forced, const std::string& cause) {
    fail(ErrorCode::invalid_argument, "the forced candidate ", forced.engine, " \"", forced.variant, "\": ", cause);
  }

  void require_forced(const std::vector<Task>& tasks) const {
    for (const CandidateInfo& forced : jobs_.selection().forced) {
      const auto takes_it = [&](const Task& task) {
        const CandidateInfo* taken = task.job->forced();
        return taken != nullptr && taken->step == forced.step && taken->engine == forced.engine &&
               taken->variant == forced.variant;
      };
      if (std::none_of(tasks.begin(), tasks.end(), takes_it)) {
        reject(forced, "the plan has no such step, or another candidate is forced on it");
      }
    }
  }

  void write_records(const std::vector<Task>& tasks) {
    if (jobs_.selection().cache == nullptr) return;
    for (const Task& task : tasks) task.job->keep_recipe();
    jobs_.write_records();
  }

  std::vector<Rewritten> forms_;  // which all compute the same
  std::optional<Ir> given_;       // as it was before any rewrite
  const Interface& interface_;
  Jobs jobs_;
};

}  // namespace weft::detail
