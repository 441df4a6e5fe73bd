// The threads that share one row: a block, or a cluster of up to 8.
//
// A block is made of groups of 8 threads, and a group holds one item of a short list: a candidate, or a histogram's
// bin. Each block has the whole list, so all reach the same decisions. Every thread makes every call.
//
// Shape: threads, cluster, and the `capacity` of a gather, which is at least the groups.
#pragma once

#include "weft/device/kernel.cuh"
#include "weft/device/ptx/atomic.cuh"
#include "weft/device/ptx/cluster.cuh"
#include "weft/device/select/sort_key.cuh"

namespace weft::device {

// Where an item stands in a sorted list, by the weights of those before it, of itself and of all.
struct Standing {
  u64 ahead, own, total;

  // Whether it is the one at which the running sum reaches `goal`.
  DEVICE bool reaches(u64 goal) const { return ahead < goal && goal <= ahead + own; }
};

template <class Shape>
class RowTeam {
 public:
  static constexpr u32 threads = Shape::threads, cluster = Shape::cluster, capacity = Shape::capacity;
  static constexpr u32 members = 8, groups = threads / members;
  static_assert(threads % (32 * members) == 0 && cluster <= members && capacity >= groups);

  // Exchanges take turns at two outboxes. So one is written again only after a barrier that follows its readers.
  struct Storage {
    Lanes<u64, 2> list[groups];
    u64 outbox[2][capacity];
    u32 counts[2];
    u64 message;
  };

  DEVICE explicit RowTeam(Storage& storage) : storage_(storage) {}

  static DEVICE u32 row() { return block_index() / cluster; }
  static DEVICE u32 block() { return block_index() % cluster; }
  static DEVICE u32 group() { return thread_index() / members; }
  static DEVICE u32 member() { return thread_index() % members; }

  static DEVICE u64 sum(u64 a, u64 b) { return a + b; }
  static DEVICE u64 lesser(u64 a, u64 b) { return a < b ? a : b; }

  // Joins `value` over this group in all blocks.
  template <auto Join>
  DEVICE u64 join_groups(u64 value) {
    value = join_members<members, Join>(value);
    if constexpr (cluster > 1) {
      turn_ ^= 1;
      if (member() == 0) storage_.outbox[turn_][group()] = value;
      cluster_barrier();
      value = join_members<cluster, Join>(read(storage_.outbox[turn_][group()], member() % cluster));
    }
    return value;
  }

  // Each of the first `count` groups gives an item with an `order` of its own. The others get zeros.
  DEVICE Standing rank(u32 count, u64 order, u64 weight) {
    const bool exists = group() < count;
    barrier();
    if (exists && member() == 0) storage_.list[group()] = {{order, weight}};
    barrier();
    u64 ahead = 0, total = 0;
    for (u32 index = member(); exists && index < count; index += members) {
      const Lanes<u64, 2> other = storage_.list[index];
      if (other[0] < order) ahead += other[1];
      total += other[1];
    }
    return {join_members<members, sum>(ahead), exists ? weight : 0, join_members<members, sum>(total)};
  }

  // The same, but quicker, for all groups in their own order.
  DEVICE Standing scan(u64 weight) {
    u64 within_warp = 0, of_warp = weight;
    for (u32 distance = members; distance < 32; distance *= 2) {
      const u64 other = shuffle_xor(of_warp, distance);
      if (thread_index() & distance) within_warp += other;
      of_warp += other;
    }
    u64 ahead = 0, total = 0;
    visit_warps(of_warp, [&](u32 warp, u64 other) {
      if (warp < thread_index() / 32) ahead += other;
      total += other;
    });
    return {join_members<members, sum>(ahead) + within_warp, weight, join_members<members, sum>(total)};
  }

  // The `value` of the one group that `is_source`.
  DEVICE u64 broadcast(bool is_source, u64 value) {
    barrier();
    if (is_source && member() == 0) storage_.message = value;
    barrier();
    return storage_.message;
  }

  // The `entry` that is `place`-th among those of the first `count` groups, from 1.
  DEVICE u64 nth(u32 count, u64 entry, u32 place) { return broadcast(rank(count, entry, 1).reaches(place), entry); }

  // These two are over all threads.
  DEVICE u64 total(u64 value) { return scan(join_groups<sum>(value)).total; }
  DEVICE u64 least(u64 value) {
    Lanes<u64, 1> found = {join_groups<lesser>(value)};
    all_reduce<32 / members, members, lesser>(found, nullptr);
    visit_warps(found[0], [&](u32, u64 other) { found[0] = lesser(found[0], other); });
    return join_members<members, lesser>(found[0]);
  }

  // Returns how many elements of `row` pass `is_wanted(value, column)`. If they are within the capacity, `gathered`
  // then has their `entry_of(value, column)`, in some order, until the next gather or join.
  template <class Row, class IsWanted, class EntryOf>
  DEVICE u32 gather(const Row& row, const IsWanted& is_wanted, const EntryOf& entry_of) {
    turn_ ^= 1;
    if (thread_index() == 0) storage_.counts[turn_] = 0;
    barrier();
    row.for_each([&](typename Row::T value, u32 column) {
      if (!is_wanted(value, column)) return;
      const u32 place = atomic_add(&storage_.counts[turn_], 1);
      if (place < capacity) storage_.outbox[turn_][place] = entry_of(value, column);
    });
    if constexpr (cluster > 1) {
      cluster_barrier();
    } else {
      barrier();
    }
    u32 count = 0;
    EACH(peer, int(cluster)) count += read(storage_.counts[turn_], peer);
    return count;
  }

  DEVICE u64 gathered(u32 index) const {
    u32 owner = 0;
    EACH(peer, int(cluster) - 1) {
      const u32 count = read(storage_.counts[turn_], peer);
      if (owner == u32(peer) && index >= count) {
        index -= count;
        ++owner;
      }
    }
    return read(storage_.outbox[turn_][index], owner);
  }

  // The last call. A block may not end while another can still read its shared memory.
  static DEVICE void finish() {
    if constexpr (cluster > 1) cluster_barrier_relaxed();
  }

 private:
  template <u32 Count, auto Join>
  static DEVICE u64 join_members(u64 value) {
    Lanes<u64, 1> joined = {value};
    all_reduce<Count, 1, Join>(joined, nullptr);
    return joined[0];
  }

  // Each warp gives a `value`, and the members of each group share the calls `visit(warp, value)`.
  template <class Visit>
  DEVICE void visit_warps(u64 value, const Visit& visit) {
    barrier();
    if (thread_index() % 32 == 0) storage_.list[thread_index() / 32][0] = value;
    barrier();
    EACH(round, int(threads / 32 / members)) {
      const u32 warp = round * members + member();
      visit(warp, storage_.list[warp][0]);
    }
  }

  template <class T>
  static DEVICE T read(const T& own, u32 peer) {
    if constexpr (cluster > 1) {
      return ld_remote(&own, peer);
    } else {
      return own;
    }
  }

  Storage& storage_;
  u32 turn_ = 0;
};

}  // namespace weft::device
