// The order in which blocks take the items of work. A task is the items of all groups of heads.
//
// A schedule says which task has a number, which number a block takes next, and which queries have partial results.
// What an item computes does not depend on the block that takes it, so results repeat bit for bit.
//
// Config, besides what cost.cuh lists:
//   is_lone                     whether there is one sequence
//   is_ranked                   whether each sequence is one strip, whose keys are never split
//   priority_bits               those of the highest priority that a ranked sequence can have
//   max_sequences, max_tasks, workspace_bytes
#pragma once

#include "weft/device/attention/persistent/cost.cuh"
#include "weft/device/attention/score.cuh"
#include "weft/device/ptx/atomic.cuh"

namespace weft::device::attention::persistent {

// One with no splits follows the last.
struct alignas(16) Task {
  u32 sequence, strip, first_partial;
  unsigned short split, splits;
};

// Its partial results lie in the order [heads, splits].
struct alignas(16) SplitQuery {
  u32 sequence, query, first_partial, splits;
};

template <class Problem, class Config>
struct Workspace {
  static constexpr u32 max_queries = Config::max_partials / Problem::heads / 2 + 1;

  // A split's sums are normalized as if it had all keys, and no sink.
  alignas(16) f32 sums[Config::max_partials][Problem::V::size];
  Totals<f32> totals[Config::max_partials];

  u32 next_item, task_count, query_count;
  Demand<Problem, Config> demands[Config::max_sequences];
  Task tasks[Config::max_tasks];
  SplitQuery queries[max_queries];

  static DEVICE Workspace& of(const typename Problem::Arguments& at) {
    static_assert(sizeof(Workspace) <= Config::workspace_bytes);
    return *reinterpret_cast<Workspace*>(at.workspace);
  }
};

// A kernel of one block lists the tasks, the longest first. Blocks then take them from a counter. The strips of one
// split are neighbours, so they read its keys at about the same time.
template <class Problem, class Config>
class ListedSchedule {
  using Arguments = typename Problem::Arguments;
  using Lists = Workspace<Problem, Config>;

 public:
  DEVICE explicit ListedSchedule(const Arguments& at) : lists_(Lists::of(at)) {}

  // The whole warp calls it.
  DEVICE u32 item_after(u32) const {
    return shuffle(thread_index() % 32 == 0 ? atomic_add(&lists_.next_item, 1) : 0, 0);
  }

  DEVICE Task task(u32 number) const {
    Task found = lists_.tasks[minimum<u32>(number, Config::max_tasks - 1)];
    if (number >= lists_.task_count) found.splits = 0;
    return found;
  }

  static DEVICE SplitQuery split_query(const Lists& lists, u32 number) { return lists.queries[number]; }

  // The kernel. It has a warp for each cut.
  static DEVICE void make(const Arguments& at) {
    DYNAMIC_SHARED(memory, sizeof(Shared));
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    Lists& lists = Lists::of(at);
    const u32 thread = thread_index(), lane = thread % 32, warp = thread / 32, sequences = Problem::sequences(at);
    if (thread < classes) shared.sizes[thread] = shared.filled[thread] = 0;
    if (thread == 0) shared.queries = shared.partials = 0;
    await_earlier_kernels();

    Lanes<f32, 1> total = {};
    for (u32 entry = thread; entry < sequences; entry += threads) {
      const auto demand = Demand<Problem, Config>::of({at, entry});
      lists.demands[entry] = demand;
      total[0] += demand.cycles();
    }
    all_reduce<threads, 1, sum_of<f32>>(total, shared.scratch);

    Estimate<Problem, Config> estimate;
#pragma unroll 2
    for (u32 entry = lane; entry < sequences; entry += 32) {
      const auto demand = lists.demands[entry];
      estimate.add(demand, demand.splits(warp, total[0]));
    }
    estimate.join();
    if (lane == 0) shared.cycles[warp] = estimate.cycles(), shared.longest[warp] = estimate.longest_item();
    barrier();
    const u32 cut = quickest_cut(shared.cycles[lane % cuts]);

    // A counting sort, by the length of a sequence's items.
    const f32 longest = shared.longest[cut];
    for (u32 entry = thread; entry < sequences; entry += threads) {
      const auto demand = lists.demands[entry];
      const u32 splits = demand.splits(cut, total[0]);
      atomic_add(&shared.sizes[class_of(demand.longest_item(splits), longest)], demand.strips() * splits);
    }
    barrier();
    for (u32 entry = thread; entry < sequences; entry += threads) {
      const auto demand = lists.demands[entry];
      const u32 splits = demand.splits(cut, total[0]);
      const int size_class = class_of(demand.longest_item(splits), longest);
      const u32 first =
          tasks_before(shared, size_class) + atomic_add(&shared.filled[size_class], demand.strips() * splits);
      const u32 first_partial = splits > 1 ? list_queries(lists, shared, entry, demand.queries, splits) : 0;
      list_tasks(lists, first, {entry, demand.strips(), first_partial, 0, static_cast<unsigned short>(splits)});
    }
    barrier();
    if (thread != 0) return;
    lists.next_item = Config::blocks;
    lists.task_count = minimum<u32>(tasks_before(shared, classes), Config::max_tasks);
    lists.query_count = shared.queries;
  }

 private:
  static constexpr int threads = 32 * cuts, classes = 32;

  struct Shared {
    f32 scratch[cuts], cycles[cuts], longest[cuts];
    u32 sizes[classes], filled[classes];  // in tasks
    u32 queries, partials;
  };

  // Each is an eighth of an octave wide.
  static DEVICE int class_of(f32 cycles, f32 longest) {
    return minimum(maximum(bit_cast<i32>(longest) - bit_cast<i32>(cycles), 0) >> 20, classes - 1);
  }

  static DEVICE u32 tasks_before(const Shared& shared, int size_class) {
    u32 sum = 0;
    EACH(earlier, classes) sum += earlier < size_class ? shared.sizes[earlier] : 0;
    return sum;
  }

  // Returns the sequence's first partial result.
  static DEVICE u32 list_queries(Lists& lists, Shared& shared, u32 entry, u32 queries, u32 splits) {
    const u32 each = u32(Problem::heads) * splits;
    const u32 first_partial = atomic_add(&shared.partials, queries * each),
              first = atomic_add(&shared.queries, queries);
    for (u32 query = 0; query < queries; ++query)
      lists.queries[first + query] = {entry, query, first_partial + query * each, splits};
    return first_partial;
  }

  // `task.strip` is the count of strips. The last comes first, since a causal mask makes it the longest. Only ragged
  // offsets that fall can ask for more tasks than there is room for.
  static DEVICE void list_tasks(Lists& lists, u32 number, Task task) {
    for (const u32 strips = task.strip; task.split < task.splits; ++task.split) {
      for (task.strip = strips; task.strip-- > 0 && number < Config::max_tasks;) lists.tasks[number++] = task;
    }
  }

  Lists& lists_;
};

// Items that get shorter and shorter are shared about evenly if the blocks take them back and forth.
template <class Config>
DEVICE u32 back_and_forth(u32 item) {
  return item + 2 * (Config::blocks - 1 - item % Config::blocks) + 1;
}

// A single sequence needs no list: each warp works out the same cut. Its last strips, the longest, come first.
template <class Problem, class Config>
class LoneSchedule {
 public:
  // A whole warpgroup of each block calls it. The first block leaves the cut for the merge.
  DEVICE explicit LoneSchedule(const typename Problem::Arguments& at) {
    const auto demand = Demand<Problem, Config>::of({at, 0});
    const u32 splits = demand.splits(thread_index() % cuts, demand.cycles());
    Estimate<Problem, Config> estimate;
    estimate.add(demand, splits);
    strips_ = demand.strips();
    splits_ = shuffle(splits, quickest_cut(estimate.cycles()));
    if (block_index() == 0 && thread_index() % 128 == 0) {
      auto& lists = Workspace<Problem, Config>::of(at);
      lists.query_count = splits_ > 1 ? demand.queries : 0;
      lists.queries[0].splits = splits_;
    }
  }

  DEVICE u32 item_after(u32 item) const { return back_and_forth<Config>(item); }

  DEVICE Task task(u32 number) const {
    if (number >= strips_ * splits_) return {};
    using Short = unsigned short;
    return {0, strips_ - 1 - number % strips_, 0, Short(number / strips_), Short(splits_)};
  }

  static DEVICE SplitQuery split_query(const Workspace<Problem, Config>& lists, u32 number) {
    const u32 splits = lists.queries[0].splits;
    return {0, number, number * u32(Problem::heads) * splits, splits};
  }

 private:
  u32 strips_, splits_;
};

// Nor do sequences that are one task each, if they are few. Task n is the sequence with the n-th most tiles.
template <class Problem, class Config>
class RankedSchedule {
 public:
  DEVICE explicit RankedSchedule(const typename Problem::Arguments& at) : at_(at) {}

  DEVICE u32 item_after(u32 item) const { return back_and_forth<Config>(item); }

  // The whole warp calls it. It finds, bit by bit, the highest priority that more than `number` sequences reach.
  DEVICE Task task(u32 number) const {
    u32 priorities[runs], found = 0;
    EACH(run, runs) priorities[run] = priority_of(32 * run + thread_index() % 32);
    EACH(place, bits) {
      const u32 trial = found | 1u << (bits - 1 - place);
      u32 count = 0;
      EACH(run, runs) count += popcount(ballot(priorities[run] >= trial));
      if (count > number) found = trial;
    }
    found = shuffle_uniform(found);
    return {last_entry - found % entries, 0, 0, 0, found > 0};
  }

 private:
  static constexpr int runs = (Config::max_sequences + 31) / 32, bits = Config::priority_bits;
  static constexpr u32 entries = 32 * runs, last_entry = entries - 1;

  // No two are equal, but for the 0 of a sequence without queries.
  DEVICE u32 priority_of(u32 entry) const {
    const u32 sequences = Problem::sequences(at_);
    const auto demand = Demand<Problem, Config>::of({at_, minimum(entry, sequences - 1)});
    return entry < sequences && demand.queries > 0 ? (u32(demand.tiles) + 1) * entries + last_entry - entry : 0;
  }

  const typename Problem::Arguments& at_;
};

template <class Problem, class Config>
using Schedule =
    Conditional<Config::is_lone, LoneSchedule<Problem, Config>,
                Conditional<Config::is_ranked, RankedSchedule<Problem, Config>, ListedSchedule<Problem, Config>>>;

}  // namespace weft::device::attention::persistent
