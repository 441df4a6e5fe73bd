// The planner's passes, in order. It knows no engine by name, and calls no CUDA function.
#pragma once

#include <algorithm>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "weft/ops/attention.hpp"
#include "weft/passes/pipeline.hpp"
#include "weft/passes/widen.hpp"
#include "weft/planner/assemble.hpp"
#include "weft/planner/relayout.hpp"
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

  /// Places and cuts each form of the graph, and returns the fastest: by measurement with a search, and without one by
  /// estimates, building nothing.
  Draft draft(Search* search) {
    std::vector<Draft> drafts;
    drafts.reserve(forms_.size() + 2);
    for (Rewritten& form : forms_) drafts.push_back(draft_of(form));
    const std::size_t forms = drafts.size();
    if (search != nullptr) {
      add_relaid(drafts, 0, lone_convolutions_with_copies(drafts.front().flow));
      search->tune(drafts);
    }
    // Only the usual layouts are asked what is amiss, so that the answer is the same once the others have been timed.
    const std::size_t usual = best_of(std::span(drafts).first(forms));
    if (add_relaid(drafts, usual, misplaced_convolutions(drafts[usual], search != nullptr)) && search != nullptr)
      search->tune(std::span(drafts).last(1));
    return std::move(drafts[best_of(drafts)]);
  }

  /// An engine may offer what it then fails to build, tuning or a check may drop a tactic, and a kernel may need too
  /// much scratch. Without that tactic other cuts may be better, so drafting repeats until its choices hold. Every
  /// round closes or times a tactic, or gives up waves or rewrites, so there are few.
  Program plan(Search* search, std::size_t workspace_limit = std::numeric_limits<std::size_t>::max()) {
    bool allows_waves = true;
    const Overlap overlap = [&](const std::vector<Job*>& wave) {
      return allows_waves && (search != nullptr ? search->gains_side_by_side(wave) : leaves_gpu_idle(wave));
    };
    for (;;) {
      const std::size_t progress = search != nullptr ? search->progress() : 0;
      const Draft chosen = draft(search);
      if (search != nullptr && search->progress() != progress) continue;
      const Flow& flow = chosen.flow;
      const std::vector<Task> tasks = chosen.tasks();
      const auto is_stuck = [&](const Task& task) { return has_no_way(flow, task); };
      if (std::any_of(tasks.begin(), tasks.end(), is_stuck) && undo_rewrites()) continue;
      if (!build(flow, tasks)) continue;
      Program program = assemble(flow, jobs_, tasks, interface_, chosen.scaled, overlap);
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

  Draft draft_of(Rewritten& form) {
    Flow flow = place(form.ir);
    std::vector<Region> regions = rival_cuts(flow, jobs_);
    Draft made{std::move(flow), std::move(regions), form.scaled};
    made.favour(&Job::estimate);
    return made;
  }

  /// Adds the draft of a form with the other layout for the convolutions `named`. Returns whether that is a new one.
  bool add_relaid(std::vector<Draft>& drafts, std::size_t form, Names named) {
    if (named.empty() || (form == 0 && drafts.back().flow.ir().relaid == named)) return false;
    Rewritten relaid = forms_[form];
    relaid.ir.relaid = std::move(named);
    drafts.push_back(draft_of(relaid));
    return true;
  }

  /// Those that may belong in the other layout: since a pinned step is missing, or since they were timed as cliffs.
  Names misplaced_convolutions(const Draft& draft, bool is_timed) const {
    std::unordered_set<std::string> steps;
    for (const Task& task : draft.tasks()) steps.insert(task.job->digest());
    const auto is_missing = [&](const CandidateInfo& pin) { return !steps.contains(pin.step); };
    const Selection& selection = jobs_.selection();
    if (std::ranges::any_of(selection.preferred, is_missing) || std::ranges::any_of(selection.forced, is_missing))
      return convolutions_in(draft, [](const Job& job) { return !job.is_pinned(); });
    if (!is_timed) return {};
    const std::vector<Job*> cliffs = cliffs_in(draft);
    return convolutions_in(draft, [&](const Job& job) { return std::ranges::count(cliffs, &job) > 0; });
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
