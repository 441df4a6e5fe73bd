// Reductions along the rows and across them, from one reading of the data, as in the gradients of a layer norm.
//
// A team takes row after row, each of one chunk. Its members keep the totals of their columns in registers, and a block
// leaves them in the workspace as one split of split.cuh, whose `combine_partials` follows.
#pragma once

#include "weft/device/reduce/split.cuh"

namespace weft::device {

template <class Config, class AcrossPass>
struct TwoWayReduction;

// Config:  of the reduction along the rows, with constant extents.
// Across:  the config of the other one, whose rows are these columns. It has a split for each block.
// Functor: of {row, column}. It is given all totals of the row, and returns the operands of the totals `N...`.
template <class Config, class Across, class Functor, int... N>
struct TwoWayReduction<Config, ReductionPass<Across, Functor, N...>> {
  using Index = typename Config::Index;
  using Member = TeamMember<Config>;
  using ColumnTotals = typename Across::Totals;
  static constexpr int slots = Config::slots, members = Config::members, teams = Config::teams, width = Config::width;

  // `Epilogue` and `Passes` are as in reduce.cuh.
  template <class Epilogue, class... Passes, class Arguments>
  static DEVICE void reduce_partially(const Arguments& at) {
    using First = decltype(Tuple<Passes...>::first);
    constexpr Index step = Across::splits * teams;
    await_earlier_kernels();
    Member next(at);
    ColumnTotals columns[slots];
    typename First::Inputs ahead[slots];
    First::load_chunk(at, next, 0, ahead);
#pragma unroll 1
    for (Index first = Index(block_index()) * teams; first < Config::rows(at); first += step) {
      const Member self = next;
      typename First::Inputs row[slots];
      EACH(slot, slots) row[slot] = ahead[slot];
      next.row_vector += step;
      next.row_lanes = next.row_vector < Config::rows(at) ? 1 : 0;
      First::load_chunk(at, next, 0, ahead);

      typename Config::Totals totals;
      ((Passes::add_chunk(at, self, 0, row, totals, totals), Passes::reduce_across_team(totals),
        Passes::finish(at, totals)),
       ...);
      add_row(at, self, row, totals, columns);
      if (self.member == 0) evaluate<Epilogue>(at, self.row_start(), self.row_lanes, totals);
      // The next row's first total takes the same scratch as this one's last.
      if constexpr (members > 32 && Config::Totals::size % 2 == 1) barrier();
    }
    EACH(slot, slots) store_partials(at, slot * members + next.member, columns[slot]);
  }

 private:
  template <class Arguments, class Held>
  static DEVICE void add_row(const Arguments& at, const Member& self, const Held (&row)[slots],
                             const typename Config::Totals& totals, ColumnTotals (&columns)[slots]) {
    EACH(slot, slots) {
      const auto [point, lanes] = self.locate(at, 0, slot);
      const auto operands = Functor::apply(at, point, lanes, row[slot], totals);
      EACH(i, width) {
        if ((Config::is_ragged ? i : 0) < lanes) (get<N>(columns[slot]).add(i, get<N>(operands)[i]), ...);
      }
    }
  }

  static DEVICE void* scratch() {
    SHARED Lanes<u64, 2> buffer[(members * teams * width * Across::total_bytes + 15) / 16];
    return buffer;
  }

  // Gives the first team the results of all.
  template <class Total>
  static DEVICE void reduce_across_teams(Total& total) {
    auto* partials = static_cast<typename Total::Values*>(scratch()) + thread_index();
    *partials = total.values;
    barrier();
    if (thread_index() < members) {
      EACH(other, teams - 1) total.merge(partials[(other + 1) * members]);
    }
    barrier();
  }

  // For one vector of columns.
  template <class Arguments>
  static DEVICE void store_partials(const Arguments& at, Index vector, ColumnTotals& totals) {
    if constexpr (teams > 1) (reduce_across_teams(get<N>(totals)), ...);
    const Index vectors = Across::rows(at).template parts<Across::teams * width>() * Across::teams;
    const SplitWorkspace<Across> workspace = {at.workspace, vector, vectors};
    if (thread_index() < members && vector < vectors)
      ((workspace.template entry<N>(totals, block_index()) = get<N>(totals).values), ...);
  }
};

}  // namespace weft::device
