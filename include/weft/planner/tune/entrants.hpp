// Which candidates a quick plan times: those that the cost model expects to save the most for the time to build them.
//
// The choice depends on no measurement and no clock, so a compilation from the cache finds all of them timed.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "weft/planner/draft.hpp"
#include "weft/planner/tune/indices.hpp"

namespace weft::detail {

/// Whether a short run on made-up data is a fair sample of the step, and takes little time and memory.
inline bool suits_short_timing(Job& job) {
  constexpr double longest = 5000;  // microseconds
  const Step& step = job.step();
  if (!job.can_be_timed() || job.favourite() == nullptr || job.work().microseconds > longest) return false;
  // The exact check of a convolution takes this memory anyway, and without a time no cliff would show.
  // Its copies are timed too, so that its layouts compare.
  const Node& first = step.ir.nodes.front();
  const bool copies_image = step.ir.node_count() == 1 && mode_of(first) == PointwiseMode::identity &&
                            step.ir[first.outputs.front()].rank() > 2;
  const bool convolves = std::ranges::any_of(step.ir.nodes, is_convolution_node);
  std::int64_t room = std::int64_t{convolves || copies_image ? 2048 : 256} << 20;
  for (const ValueId id : step.operands) {
    const Value& value = step.ir[id];
    const bool steers = value.type == i32 || value.type == i64 || (value.type == i8 && tuning_bytes(step, id));
    room -= span_bytes(value);
    if (room < 0 || (value.is_input() && steers)) return false;
  }
  return true;
}

class Entrants {
 public:
  using Lineup = std::vector<std::pair<Job*, std::vector<Tactic*>>>;

  /// Building them all is to take `core_seconds`.
  static Lineup choose(std::span<const Draft> drafts, std::span<const KernelCosts> costs, double core_seconds) {
    Entrants entrants(costs);
    const Draft& leader = drafts[best_of(drafts, /*by_measurement=*/false)];
    const Tiling tasks = leader.tasks_of_run();
    entrants.enter_favourites(tasks);
    entrants.price_ = std::max(least_price, share_price * entrants.forecast(tasks).microseconds);
    entrants.least_gain_ = is_tiny(tasks) ? least_gain_if_tiny : 0;
    // The favourites are built whatever they cost, but leave room for some rivals.
    const double limit = std::max(core_seconds, entrants.spent_ + core_seconds / 8);

    std::vector<Rivalry> rivalries = entrants.rival_tilings(leader);
    for (const Draft& draft : drafts) {
      if (&draft != &leader) add_rivalry(rivalries, tasks, draft.tasks_of_run());
    }
    entrants.enter_rivalries(rivalries, limit);
    entrants.enter_challengers(limit);
    return std::move(entrants.lineup_);
  }

 private:
  // A second of building must be expected to save this much of each run: in microseconds, and as a share of it.
  static constexpr double least_price = 0.1;
  static constexpr double share_price = 0.001;

  /// The run of a tiny graph is all launches, which only another kind of kernel or fewer steps can shorten.
  static constexpr double least_gain_if_tiny = 1;  // microseconds

  /// Kernels of one kind are alike, and their engine lists the best first.
  static constexpr double next_of_kind = 0.6;

  /// The longest steps that are timed even without a rival, so that a cliff shows.
  static constexpr std::size_t most_unrivalled = 128;

  /// Two sets of steps that do the same work, `count` times in a run.
  struct Rivalry {
    Tiling incumbent, rival;
    int count = 1;
  };

  struct Challenger {
    Job* job;
    Tactic* tactic;
    double gain;
    double build_seconds;

    double yield() const { return gain / build_seconds; }
  };

  explicit Entrants(std::span<const KernelCosts> costs) : costs_(costs) {}

  /// With the kernels that are forecast to be best. The time to build is that of the favourites not entered yet.
  Forecast forecast(const Tiling& tasks) const {
    Forecast sum;
    for (const auto& [job, count] : uses_in(tasks)) {
      if (job->favourite() == nullptr) continue;
      const auto [least, is_new] = least_times_.try_emplace(job, never);
      for (const Tactic* tactic : is_new ? std::span(job->tactics()) : std::span<Tactic* const>()) {
        if (tactic == job->favourite() || !job->is_last_resort(*tactic))
          least->second = std::min(least->second, job->forecast(*tactic, costs_).microseconds);
      }
      sum.microseconds += count * least->second;
      if (!positions_.contains(job)) sum.build_seconds += job->forecast(*job->favourite(), costs_).build_seconds;
    }
    return sum;
  }

  /// Two cuts of the same kernels err alike. The doubt is greater where one side has a class of step to itself.
  double gain_of(const Rivalry& rivalry) const {
    const auto classes = [](const Tiling& tasks) {
      std::set<std::string_view> found = {"pointwise"};
      for (const Task& task : tasks) found.insert(class_of(task.job->step()));
      return found;
    };
    const double spread = classes(rivalry.incumbent) == classes(rivalry.rival) ? 0.15 : 0.3;
    return rivalry.count * expected_improvement({forecast(rivalry.incumbent).microseconds, spread},
                                                {forecast(rivalry.rival).microseconds});
  }

  std::vector<Tactic*>& enter(Job* job) {
    const auto [entry, is_new] = positions_.try_emplace(job, lineup_.size());
    if (is_new) lineup_.emplace_back(job, std::vector{job->favourite()});
    return lineup_[entry->second].second;
  }

  void add_weight(Job* job, double runs) {
    const auto [entry, is_new] = weights_.try_emplace(job, 0);
    if (is_new) contested_.push_back(job);
    entry->second += runs;
  }

  void enter_favourites(const Tiling& tasks) {
    spent_ = forecast(tasks).build_seconds;
    std::vector<Use> uses = uses_in(tasks);
    std::erase_if(uses, [](const Use& use) { return !suits_short_timing(*use.job); });
    sort_by(uses, [](const Use& use) { return -use.count * use.job->estimate(); });
    for (const auto& [job, count] : uses) add_weight(job, count);
    if (std::ranges::all_of(uses, [](const Use& use) { return class_of(use.job->step()) == "pointwise"; })) return;
    for (std::size_t index = 0; index < std::min(uses.size(), most_unrivalled); ++index) enter(uses[index].job);
  }

  static void add_rivalry(std::vector<Rivalry>& rivalries, const Tiling& incumbent, const Tiling& rival) {
    Rivalry added{difference(incumbent, rival), difference(rival, incumbent)};
    for (const Tiling* tasks : {&added.incumbent, &added.rival}) {
      if (tasks->empty() ||
          !std::ranges::all_of(*tasks, [](const Task& each) { return suits_short_timing(*each.job); }))
        return;
    }
    const auto is_same = [&](const Rivalry& other) {
      return std::ranges::equal(other.incumbent, added.incumbent, {}, &Task::job, &Task::job) &&
             std::ranges::equal(other.rival, added.rival, {}, &Task::job, &Task::job);
    };
    if (const auto same = std::ranges::find_if(rivalries, is_same); same != rivalries.end()) {
      ++same->count;
    } else {
      rivalries.push_back(std::move(added));
    }
  }

  static std::vector<Rivalry> rival_tilings(const Draft& draft) {
    std::vector<Rivalry> rivalries;
    for (const Region& region : draft.regions) {
      if (draft.runs_once(region)) continue;
      std::vector<Tiling> met;  // several tilings may offer the same exchange
      for (const auto& [incumbent, rival] : exchanges(region)) {
        const auto is_same = [&own = rival](const Tiling& other) {
          return std::ranges::equal(own, other, {}, &Task::group, &Task::group);
        };
        if (std::ranges::none_of(met, is_same)) add_rivalry(rivalries, incumbent, met.emplace_back(rival));
      }
    }
    return rivalries;
  }

  /// Each must yield more than the challengers whose place in the budget it takes.
  void enter_rivalries(const std::vector<Rivalry>& rivalries, double limit) {
    std::vector<std::pair<double, const Rivalry*>> ranked;  // by gain for each second
    ranked.reserve(rivalries.size());
    for (const Rivalry& each : rivalries) {
      if (const double gain = gain_of(each); gain >= least_gain_)
        ranked.emplace_back(gain / std::max(forecast(each.rival).build_seconds, 0.01), &each);
    }
    sort_by(ranked, [](const auto& each) { return -each.first; });
    const std::vector<Challenger> others = challengers();
    auto better = others.begin();
    double reserved = 0;
    for (const auto& [yield, each] : ranked) {
      for (; better != others.end() && better->yield() > yield; ++better) reserved += better->build_seconds;
      const Forecast rival = forecast(each->rival);
      if (yield < price_ || spent_ + reserved + rival.build_seconds > limit) continue;
      spent_ += rival.build_seconds;
      const double ratio = rival.microseconds / forecast(each->incumbent).microseconds;
      const double chance = 1 / (1 + std::pow(ratio, 4));  // that the rival's steps are the ones to run
      for (const Task& task : each->incumbent) enter(task.job);
      for (const Task& task : each->rival) {
        enter(task.job);
        add_weight(task.job, chance * each->count);
      }
    }
  }

  /// Each lowers the time that the next has to beat. Closed tactics take their turn too, so that one which has failed
  /// makes room for no other in the next compilation.
  void list_challengers(Job* job, std::vector<Challenger>& found) const {
    struct Waiting {
      Tactic* tactic;
      Forecast forecast;
      double share;
    };
    const Tactic* favourite = job->favourite();
    std::map<std::string, double> shares = {{job->kind(*favourite), next_of_kind}};
    std::vector<Waiting> waiting;
    for (Tactic* tactic : job->tactics()) {
      if (tactic == favourite) continue;
      double& share = shares.try_emplace(job->kind(*tactic), 1).first->second;
      waiting.push_back({tactic, job->forecast(*tactic, costs_), share});
      share *= next_of_kind;
    }
    Forecast to_beat = job->forecast(*favourite, costs_);
    const auto gain = [&](const Waiting& each) { return each.share * expected_improvement(to_beat, each.forecast); };
    const auto surplus = [&](const Waiting& each) {
      return weights_.at(job) * gain(each) - std::max(least_gain_, price_ * each.forecast.build_seconds);
    };
    while (!waiting.empty()) {
      const auto next = std::ranges::max_element(waiting, {}, surplus);
      if (surplus(*next) <= 0) break;
      found.push_back({job, next->tactic, weights_.at(job) * gain(*next), next->forecast.build_seconds});
      to_beat.microseconds -= gain(*next);
      waiting.erase(next);
    }
  }

  /// By their yield.
  std::vector<Challenger> challengers() const {
    std::vector<Challenger> found;
    for (Job* job : contested_) {
      if (!job->is_pinned()) list_challengers(job, found);
    }
    sort_by(found, [](const Challenger& each) { return -each.yield(); });
    return found;
  }

  void enter_challengers(double limit) {
    for (const Challenger& each : challengers()) {
      if (spent_ + each.build_seconds > limit) continue;
      spent_ += each.build_seconds;
      enter(each.job).push_back(each.tactic);
    }
  }

  std::span<const KernelCosts> costs_;
  double price_ = 0;  // microseconds for each second of building
  double least_gain_ = 0;
  double spent_ = 0;
  Lineup lineup_;
  std::unordered_map<const Job*, std::size_t> positions_;  // in the lineup
  mutable std::unordered_map<const Job*, double> least_times_;
  std::vector<Job*> contested_;                     // that may get challengers
  std::unordered_map<const Job*, double> weights_;  // of those: how often a run is expected to take each
};

}  // namespace weft::detail
