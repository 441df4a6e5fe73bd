// The planner's passes, in order. It knows no engine by name, and calls no CUDA function.
#pragma once

#include <atomic>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "weft/ops/attention.hpp"
#include "weft/planner/assemble.hpp"
#include "weft/planner/isolate.hpp"
#include "weft/planner/merge.hpp"
#include "weft/planner/scales.hpp"
#include "weft/planner/tuning.hpp"
#include "weft/planner/widen.hpp"

namespace weft::detail {

class Planner {
 public:
  /// `constants` has an address for each slot that is known at compile time, and null for the others.
  /// The layers named in `unscaled` keep their weights as they are.
  Planner(Ir graph, const Interface& interface, const std::vector<void*>& constants, Engines engines,
          const Names& unscaled = {})
      : ir_(std::move(graph)), interface_(interface), jobs_(std::move(engines)) {
    for (std::size_t index = 0; index < constants.size(); ++index) {
      const Slot& slot = interface.slots()[index];
      if (constants[index] != nullptr && slot.is_written) slot.reject("it is written, so it cannot be a constant");
      ir_[slot.id].is_constant = constants[index] != nullptr;
    }
    canonicalize(ir_);
    move_scales(ir_);
    propagate_constants(ir_);
    scaled_ = fold_channel_terms(ir_, unscaled);
    merge_projections(ir_, scaled_);
    isolate_updates(ir_);
  }

  struct Draft {
    Flow flow;
    std::vector<Task> tasks;
  };

  /// Places and cuts the graph: by measurement with a tuner, and without one by estimates, building nothing.
  Draft draft(Tuner* tuner) {
    Flow flow = place();
    std::vector<Region> regions = rival_cuts(flow, jobs_);
    if (tuner != nullptr) tuner->tune(flow, regions);
    std::vector<Task> tasks = favoured_tasks(regions);
    return {std::move(flow), std::move(tasks)};
  }

  /// An engine may offer what it then fails to build, and without that bid other cuts may be better.
  /// So drafting repeats until its choices hold. Every round closes a bid, so there are few.
  Program plan(Tuner* tuner) {
    for (;;) {
      const auto [flow, tasks] = draft(tuner);
      if (build(tasks)) return assemble(flow, jobs_, tasks, interface_, scaled_, tuner);
    }
  }

 private:
  /// Lays the graph out, after expanding the compound ops and widening the contractions that no engine takes.
  Flow place() {
    for (;;) {
      Flow flow(Placer::place(ir_));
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
      widen_factors(ir_, is_declined);
      expand(ir_, is_declined);
      propagate_constants(ir_);
    }
  }

  /// Builds the best working kernel of each job. Returns whether each is from the engine that the draft counted on.
  static bool build(const std::vector<Task>& tasks) {
    std::unordered_set<const Job*> met;
    std::vector<Job*> distinct;
    std::atomic<bool> holds = true;
    for (const Task& task : tasks) {
      const Node& first = task.job->step().ir.nodes.front();
      if (task.job->best() != nullptr) {
        if (met.insert(task.job).second) distinct.push_back(task.job);
      } else if (task.group.size() == 1 && !first.op.is_compound()) {
        fail(ErrorCode::unsupported, first.op.name(), " \"", first.name,
             "\": no engine can run it: ", task.job->refusals());
      } else {
        holds = false;
      }
    }
    parallel_for(std::ssize(distinct), [&](std::int64_t index) {
      Job& job = *distinct[index];
      const Engine* expected = job.best()->engine;
      Bid* bid = job.best();
      for (; bid != nullptr && bid->engine == expected && !bid->kernel; bid = job.best()) job.build(*bid);
      if (bid == nullptr || !bid->kernel) holds = false;
    });
    return holds;
  }

  Ir ir_;
  const Interface& interface_;
  Jobs jobs_;
  Names scaled_;
};

}  // namespace weft::detail
