// Sorts tokens' choices by expert: a counting sort without atomics. A block ranks a chunk by comparing all pairs.
//
// If there are several chunks, `count_keys` counts each one's keys below each bound, and `scan_key_counts` sums those
// over the chunks before. `place_choices` then knows how many keys of the first c chunks are less than b.
//
// Config:  the extents `choices`, `per_token`, `experts` and `chunks`, and `chunk`, which is also a block's threads.
// Choices: an operand of {choice}.
#pragma once

#include "weft/device/kernel.cuh"

namespace weft::device {

template <class Config>
struct CountingSort {
  using Index = typename Config::Index;

  static constexpr u32 chunk = Config::chunk;

  template <class Arguments>
  static DEVICE u32 bounds(const Arguments& at) {
    return Config::experts(at) + 2;
  }

  // The workspace is a table [chunks + 1, bounds].
  template <class Arguments>
  static DEVICE u32& below(const Arguments& at, u32 first_chunks, u32 bound) {
    return reinterpret_cast<u32*>(at.workspace)[u64(first_chunks) * bounds(at) + bound];
  }

  // A choice of no expert has the key `experts`, and one past the end a key that is below no bound.
  template <class Choices, class Arguments>
  static DEVICE void load_keys(const Arguments& at, u32* keys) {
    const Index choice = block_index() * chunk + thread_index();
    keys[thread_index()] = choice < Config::choices(at)
                               ? u32(minimum<u64>(i64(*Choices::address(at, {choice})), Config::experts(at)))
                               : bounds(at);
    barrier();
  }

  // Those of the chunk's keys that are less than `key`, or equal to it and before `place`.
  static DEVICE u32 rank(const u32* keys, u32 key, u32 place) {
    u32 count = 0;
#pragma unroll 32
    for (u32 other = 0; other < chunk; ++other) count += keys[other] < key + (other < place);
    return count;
  }
};

template <class Config, class Choices, class Arguments>
DEVICE void count_keys(const Arguments& at) {
  using Sort = CountingSort<Config>;
  await_earlier_kernels();
  SHARED u32 keys[Sort::chunk];
  Sort::template load_keys<Choices>(at, keys);
  for (u32 bound = thread_index(); bound < Sort::bounds(at); bound += Sort::chunk) {
    Sort::below(at, block_index() + 1, bound) = Sort::rank(keys, bound, 0);
  }
}

// A block is one warp and takes one bound. Each lane takes a run of chunks.
template <class Config, class Arguments>
DEVICE void scan_key_counts(const Arguments& at) {
  using Sort = CountingSort<Config>;
  await_earlier_kernels();
  const u32 chunks = Config::chunks(at), run = (chunks + 31) / 32;
  const u32 bound = block_index(), lane = thread_index();
  const u32 first = lane * run + 1, end = minimum(first + run, chunks + 1);
  u32 total = 0, prefix = 0;
  for (u32 each = first; each < end; ++each) total += Sort::below(at, each, bound);
  EACH(round, 5) {
    const u32 other = shuffle_xor(total, 1 << round);
    total += other;
    if (lane >> round & 1) prefix += other;
  }
  if (lane == 0) Sort::below(at, 0, bound) = 0;
  for (u32 each = first; each < end; ++each) {
    prefix += Sort::below(at, each, bound);
    Sort::below(at, each, bound) = prefix;
  }
}

// ByExpert: a functor of {expert} that is given its count.
// ByRow:    a functor of {row} of the sorted order, that is given its token and its choice.
// ByChoice: a functor of {choice} that is given its row.
template <class Config, class Choices, class ByExpert, class ByRow, class ByChoice, class Arguments>
DEVICE void place_choices(const Arguments& at) {
  using Index = typename Config::Index;
  using Sort = CountingSort<Config>;
  using Result = Lanes<i32, 1>;
  await_earlier_kernels();
  SHARED u32 keys[Sort::chunk];
  Sort::template load_keys<Choices>(at, keys);
  const u32 chunks = Config::chunks(at);
  const auto all_below = [&](u32 bound) {
    return chunks > 1 ? Sort::below(at, chunks, bound) : Sort::rank(keys, bound, 0);
  };

  const Index block = block_index(), choice = block * Sort::chunk + thread_index();
  for (Index expert = choice; expert < Config::experts(at); expert += chunks * Sort::chunk) {
    ByExpert::apply(at, {expert}, 1, Tuple<>(), tuple_of(Result{i32(all_below(expert + 1) - all_below(expert))}));
  }
  if (choice >= Config::choices(at)) return;

  // A choice comes after the keys up to its own in earlier chunks, and after the lesser ones in later chunks.
  const u32 key = keys[thread_index()];
  Index row = Sort::rank(keys, key, thread_index());
  if (chunks > 1) row += Sort::below(at, block, key + 1) + all_below(key) - Sort::below(at, block + 1, key);
  ByRow::apply(at, {row}, 1, Tuple<>(), tuple_of(Result{i32(choice / Config::per_token(at))}, Result{i32(choice)}));
  ByChoice::apply(at, {choice}, 1, Tuple<>(), tuple_of(Result{i32(row)}));
}

}  // namespace weft::device
