// Finds where to cut a row so that its first elements, in the order of their keys, have a given count or weight.
// All sums are of integers, so the result depends neither on their order nor on the team's shape.
#pragma once

#include "weft/device/select/team.cuh"

namespace weft::device {

// Both ends are included.
struct KeyRange {
  u32 low, high;
};

// A range that starts at the row's least key and has at least `k` elements, from each thread's least key. It ends at
// the k-th of the groups' least keys, so if those are spread evenly it has few more than `k`.
template <class Team>
DEVICE KeyRange leading_keys(Team& team, u32 least_key, u32 k) {
  if (k > Team::groups) return {u32(team.least(least_key)), ~0u};
  const u32 key = team.template join_groups<Team::lesser>(least_key);
  const Standing standing = team.rank(Team::groups, keyed(key, Team::group()), 1);
  const u32 low = team.broadcast(standing.reaches(1), key);
  return {low, u32(team.broadcast(standing.reaches(k), key))};
}

// A block's histogram, in one of two forms.
//
// Weights: a bin for each group. Every lane of a warp has its own copy in its own bank, so no data makes the atomics
//          conflict. Shared memory adds only 32 bits atomically, so the carries have words of their own.
// Counts:  a word for each key of a narrow range.
template <class Team>
class Histogram {
 public:
  static constexpr u32 cells = Team::groups * 32, words = 2 * cells;

  // Empties it, and calls `add(key)` for each of the row's keys in `range`.
  template <class Row, class KeyOf, class Add>
  DEVICE void fill(const Row& row, KeyRange range, const KeyOf& key_of, const Add& add) {
    EACH(i, share) words_[own_cell(i)] = words_[cells + own_cell(i)] = 0;
    barrier();
    row.for_each([&](typename Row::T value, u32 column) {
      const u32 key = key_of(value, column);
      if (key - range.low <= range.high - range.low) add(key);
    });
    barrier();
  }

  DEVICE void add_weight(u32 bin, u32 weight) {
    const u32 cell = bin * 32 + thread_index() % 32;
    if (atomic_add(words_ + cell, weight) > ~weight) atomic_add(words_ + cells + cell, 1);
  }

  // This thread's part of its group's bin.
  DEVICE u64 own_weight() const {
    u64 sum = 0;
    EACH(i, share) sum += u64(words_[cells + own_cell(i)]) << 32 | words_[own_cell(i)];
    return sum;
  }

  DEVICE void add_count(u32 index) { atomic_add(words_ + index, 1); }
  DEVICE u32 count(u32 index) const { return words_[index]; }

 private:
  static constexpr int share = cells / Team::threads;

  static DEVICE u32 own_cell(int i) { return share * thread_index() + i; }

  alignas(16) u32 words_[words];
};

// Returns a key up to which lie exactly those elements of `range` that have less than the goal on lesser keys. So
// elements with equal keys stay together. Each round narrows the range to one bin. It takes a pass over the row, until
// the range is so narrow that one last pass can count each key.
//
// key_of(value, column): an element's key. At least one is in the range.
// weight_of(key):        at least 1, and no more than that of a lesser key.
// goal_of(total):        from 1 to the total weight in the range.
template <class Team, class Row, class KeyOf, class WeightOf, class GoalOf>
DEVICE u32 radix_select(Team& team, Histogram<Team>& histogram, const Row& row, KeyRange range, const KeyOf& key_of,
                        const WeightOf& weight_of, const GoalOf& goal_of) {
  bool is_counted = false;
  u32 first_counted = 0;
  for (u64 goal = 0; range.low < range.high;) {
    const u32 span = range.high - range.low;
    const u32 shift = 32 - leading_zeros(span / Team::groups);
    u64 weight = 0;
    if (span >= Histogram<Team>::words) {
      histogram.fill(row, range, key_of,
                     [&](u32 key) { histogram.add_weight((key - range.low) >> shift, weight_of(key)); });
      weight = histogram.own_weight();
    } else {
      if (!is_counted) {
        histogram.fill(row, range, key_of, [&](u32 key) { histogram.add_count(key - range.low); });
        is_counted = true;
        first_counted = range.low;
      }
      const u32 end = minimum((Team::group() + 1) << shift, span + 1);
      for (u32 index = (Team::group() << shift) + Team::member(); index < end; index += Team::members) {
        weight += u64(histogram.count(range.low + index - first_counted)) * weight_of(range.low + index);
      }
    }
    const Standing bin = team.scan(team.template join_groups<Team::sum>(weight));
    if (goal == 0) goal = goal_of(bin.total);

    const bool is_cut = bin.reaches(goal);
    range.low += u32(team.broadcast(is_cut, Team::group())) << shift;
    range.high = range.low + minimum(range.high - range.low, (1u << shift) - 1);
    goal = team.broadcast(is_cut, goal - bin.ahead);
    // The whole bin stays if it has one element, or if the goal needs even its last.
    const u64 lightest = weight_of(range.high);
    if (team.broadcast(is_cut, bin.own < 2 * lightest || bin.own - goal < lightest)) break;
  }
  return range.high;
}

// The same for the first `k` elements, or all if there are fewer.
template <class Team, class Row, class KeyOf>
DEVICE u32 radix_select(Team& team, Histogram<Team>& histogram, const Row& row, KeyRange range, const KeyOf& key_of,
                        u32 k) {
  return radix_select(
      team, histogram, row, range, key_of, [](u32) { return 1u; }, [&](u64 total) { return minimum<u64>(k, total); });
}

}  // namespace weft::device
