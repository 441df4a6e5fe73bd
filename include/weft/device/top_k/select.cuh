// The top k of a long row in one launch: a team gathers a few more than k candidates, and ranks those.
//
// Problem:  a `TopK` with keys of 32 bits.
// Pass:     the shape of a `CachedRow`, whose capacity is from k to its threads. It is the last pass.
// Elements: that row's functor.
#pragma once

#include "weft/device/select/radix_select.cuh"
#include "weft/device/select/row.cuh"
#include "weft/device/top_k/lists.cuh"

namespace weft::device {

template <class Problem, class Pass, class Elements, class Arguments>
DEVICE void select_top_k(const Arguments& at) {
  using T = typename Problem::T;
  using Team = RowTeam<Pass>;
  using Row = CachedRow<Pass, Elements, Arguments>;
  constexpr u32 k = Problem::k;
  struct Storage {
    typename Row::Storage row;
    typename Team::Storage team;
    Histogram<Team> histogram;
    u64 candidates[Team::capacity];
  };
  DYNAMIC_SHARED(shared, sizeof(Storage));
  Storage& storage = *reinterpret_cast<Storage*>(shared);
  Team team(storage.team);
  Row row(at, storage.row);
  await_earlier_kernels();

  const auto key_of = [](T value, u32 column) { return Problem::entry_of(value, column).key; };
  const auto entry_of = [&](T value, u32 column) { return keyed(key_of(value, column), column); };
  const auto gather_up_to = [&](u64 last) {
    return team.gather(
        row, [&](T value, u32 column) { return entry_of(value, column) <= last; }, entry_of);
  };

  u32 least = ~0u;
  row.load([&](T value, u32 column) { least = minimum(least, key_of(value, column)); });
  const KeyRange range = leading_keys(team, least, k);
  u32 count = k <= Team::groups ? gather_up_to(keyed(range.high, ~0u)) : ~0u;
  if (count > Team::capacity) {
    const u32 cut = radix_select(team, storage.histogram, row, range, key_of, k);
    count = gather_up_to(keyed(cut, ~0u));
    if (count > Team::capacity) {
      // So many equal the k-th that a second cut goes through them, by position.
      const auto place_of = [&](T value, u32 column) {
        const u32 key = key_of(value, column);
        return key < cut ? 0 : key == cut ? column + 1 : ~0u;
      };
      const u32 end = radix_select(team, storage.histogram, row, {0, u32(Problem::columns(at))}, place_of, k);
      count = gather_up_to(keyed(cut, end - 1));
    }
  }

  const u32 index = thread_index();
  if (index < count) storage.candidates[index] = team.gathered(index);
  barrier();
  if (index < count && index / 32 % Team::cluster == Team::block()) {
    const u64 entry = storage.candidates[index];
    u32 place = 0;
    for (u32 other = 0; other < count; ++other) place += storage.candidates[other] < entry;
    if (place < k) Problem::template put<Pass>(at, u64(Team::row()) * k + place, {key_in(entry), position_in(entry)});
  }
  Team::finish();
}

}  // namespace weft::device
