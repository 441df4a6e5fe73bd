// The first pass for k = 1: a scan that leaves lists of one entry.
#pragma once

#include "weft/device/top_k/lists.cuh"

namespace weft::device {

// `splits` teams of `members` threads take turns at the chunks of a row, of which a member has `slots` vectors.
//
// Problem:  a `TopK`.
// Pass:     also threads, members, slots and splits.
// Elements: a functor of {row, column} that returns a vector of them.
template <class Problem, class Pass, class Elements, class Arguments>
DEVICE void argmax_scan(const Arguments& at) {
  using Index = typename Problem::Index;
  using Best = Lanes<typename Problem::Entry, 1>;
  constexpr int members = Pass::members, slots = Pass::slots, width = Elements::width;
  constexpr Index chunk_size = slots * members * width;
  await_earlier_kernels();
  const u32 member = thread_index() % members;
  const u64 rows = Problem::rows(at), team = u64(block_index()) * (Pass::threads / members) + thread_index() / members;
  const bool exists = team < rows * Pass::splits;
  const Index row = team % rows, split = team / rows, chunks = (Problem::columns(at) + chunk_size - 1) / chunk_size;

  Best best = {{{~typename Problem::Key(0), ~0u}}};
  for (Index chunk = split; exists && chunk < chunks; chunk += Pass::splits) {
    Index columns[slots];
    int lanes[slots];
    typename Elements::Inputs inputs[slots];
    EACH(slot, slots) {
      columns[slot] = ((chunk * slots + slot) * members + member) * width;
      lanes[slot] = Problem::columns(at).template lanes_at<width, chunk_size>(columns[slot]);
      inputs[slot] = Elements::load(at, {row, columns[slot]}, lanes[slot]);
    }
    EACH(slot, slots) {
      const auto values = Elements::apply(at, {row, columns[slot]}, lanes[slot], inputs[slot]).first;
      EACH(i, width) {
        if (i < lanes[slot]) best[0] = Problem::first_of(best[0], Problem::entry_of(values[i], columns[slot] + i));
      }
    }
  }
  SHARED Best scratch[Pass::threads / 32];
  all_reduce<members, 1, Problem::first_of>(best, scratch);
  if (exists && member == 0) Problem::template put<Pass>(at, u64(row) * Pass::splits + split, best[0]);
}

}  // namespace weft::device
