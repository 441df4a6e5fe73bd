// Which candidates a quick plan times: those that the cost model expects to save the most for the time to build them.
//
// The choice depends on no measurement and no clock, so a compilation from the cache finds all of them timed.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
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
  const bool convolves = std::ranges::any_of(step.ir.nodes, is_convolution_node);
  std::int64_t room = std::int64_t{convolves ? 2048 : 256} << 20;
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

  /// Building them all is to take `core_seconds`. Jobs in `settled` get no more than their favourite.
  static Lineup choose(std::span<const Draft> drafts, std::span<const KernelCosts> costs, double core_seconds,
                       const std::unordered_set<const Job*>& settled) {
    Entrants entrants(costs, settled);
    const Draft& leader = drafts[best_of(drafts, /*by_measurement=*/false)];
    const Tiling tasks = leader.tasks_of_run();
    entrants.enter_favourites(tasks);
    entrants.price_ = std::max(least_price, share_price * entrants.forecast(tasks).microseconds);
    // The favourites are built whatever they cost, but leave room for some rivals.
    const double spare = std::max(core_seconds - entrants.spent_, core_seconds / 4);
    const double limit = entrants.spent_ + spare;

    std::vector<Rivalry> rivalries = entrants.rival_tilings(leader);
    for (const Draft& draft : drafts) {
      if (&draft != &leader) entrants.add_rivalry(rivalries, tasks, draft.tasks_of_run());
    }
    entrants.enter_rivalries(std::move(rivalries), limit - spare / 4);
    entrants.enter_challengers(limit);
    return std::move(entrants.lineup_);
  }

 private:
  // A second of building must be expected to save this much of each run: in microseconds, and as a share of it.
  static constexpr double least_price = 0.1;
  static constexpr double share_price = 0.001;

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
  };

  Entrants(std::span<const KernelCosts> costs, const std::unordered_set<const Job*>& settled)
      : costs_(costs), settled_(settled) {}

  /// Of their favourites. The time to build counts only those that are not entered yet.
  Forecast forecast(const Tiling& tasks) const {
    Forecast sum;
    double variance = 0;
    for (const auto& [job, count] : uses_in(tasks)) {
      if (job->favourite() == nullptr) continue;
      const Forecast own = job->forecast(*job->favourite(), costs_);
      sum.microseconds += count * own.microseconds;
      variance += std::pow(count * own.microseconds * own.spread, 2);
      if (!positions_.contains(job)) sum.build_seconds += own.build_seconds;
    }
    // The spreads are those among the kernels of one step. The model knows less of how different steps compare.
    constexpr double between_steps = 0.15;
    sum.spread = std::hypot(std::sqrt(variance) / std::max(sum.microseconds, 1e-9), between_steps);
    return sum;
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

  void enter_rivalries(std::vector<Rivalry> rivalries, double limit) {
    std::vector<std::pair<double, const Rivalry*>> ranked;  // by gain for each second
    for (const Rivalry& each : rivalries) {
      const Forecast rival = forecast(each.rival);
      const double gain = each.count * expected_improvement(forecast(each.incumbent), rival);
      ranked.emplace_back(gain / std::max(rival.build_seconds, 0.01), &each);
    }
    sort_by(ranked, [](const auto& each) { return -each.first; });
    for (const auto& [yield, each] : ranked) {
      const Forecast rival = forecast(each->rival);
      if (yield < price_ || spent_ + rival.build_seconds > limit) continue;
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
  void list_challengers(Job* job, std::vector<Challenger>& challengers) const {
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
      return weights_.at(job) * gain(each) - price_ * each.forecast.build_seconds;
    };
    while (!waiting.empty()) {
      const auto next = std::ranges::max_element(waiting, {}, surplus);
      if (surplus(*next) <= 0) break;
      challengers.push_back({job, next->tactic, weights_.at(job) * gain(*next), next->forecast.build_seconds});
      to_beat.microseconds -= gain(*next);
      waiting.erase(next);
    }
  }

  void enter_challengers(double limit) {
    std::vector<Challenger> challengers;
    for (Job* job : contested_) {
      if (!job->is_pinned() && !settled_.contains(job)) list_challengers(job, challengers);
    }
    sort_by(challengers, [](const Challenger& each) { return -each.gain / each.build_seconds; });
    for (const Challenger& each : challengers) {
      if (spent_ + each.build_seconds > limit) continue;
      spent_ += each.build_seconds;
      enter(each.job).push_back(each.tactic);
    }
  }

  std::span<const KernelCosts> costs_;
  const std::unordered_set<const Job*>& settled_;
  double price_ = 0;  // microseconds for each second of building
  double spent_ = 0;
  Lineup lineup_;
  std::unordered_map<const Job*, std::size_t> positions_;  // in the lineup
  std::vector<Job*> contested_;                            // that may get challengers
  std::unordered_map<const Job*, double> weights_;         // of those: how often a run is expected to take each
};

}  // namespace weft::detail
