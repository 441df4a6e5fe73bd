// A reduction whose rows are split over blocks. Each pass takes two launches: one writes partial results to the
// workspace, and the next combines them in a fixed order. See team.cuh for the parameters.
#pragma once

#include "weft/device/reduce/team.cuh"

namespace weft::device {

// A thread's view of the workspace. Each total has [splits + 1][row vectors] entries: the partial results, then the
// final one. Totals are `Config::workspace_stride` bytes apart.
template <class Config>
struct SplitWorkspace {
  using Index = typename Config::Index;
  using Totals = typename Config::Totals;

  char* start;
  Index row_vector, row_vectors;

  template <int N>
  DEVICE auto& entry(Totals& totals, Index split) const {
    auto* entries = reinterpret_cast<decltype(get<N>(totals).values)*>(start + N * Config::workspace_stride);
    return (entries + row_vector)[split * row_vectors];
  }

  // Reads the final results of the first `Count` totals.
  template <int Count>
  DEVICE void load_final([[maybe_unused]] Totals& totals) const {
    if constexpr (Count > 0) {
      load_final<Count - 1>(totals);
      get<Count - 1>(totals).values = entry<Count - 1>(totals, Config::splits);
    }
  }

  // Adds a team member's share of the partial results.
  template <int N>
  DEVICE void add_partials(Totals& totals, u32 member) const {
#pragma unroll 4
    for (Index split = member; split < Config::splits; split += Config::members) {
      const auto partial = entry<N>(totals, split);
      get<N>(totals).merge(partial);
    }
  }
};

template <class Pass>
struct SplitPass;

template <class Config, class Functor, int... N>
struct SplitPass<ReductionPass<Config, Functor, N...>> {
  using Pass = ReductionPass<Config, Functor, N...>;

  // A last pass has no totals, and only stores outputs.
  template <class Arguments>
  static DEVICE void reduce_partially(const Arguments& at) {
    await_earlier_kernels();
    const TeamMember<Config> self(at);
    const SplitWorkspace<Config> workspace = {at.workspace, self.row_vector, self.row_vectors};
    typename Config::Totals totals;
    workspace.template load_final<Pass::first_total>(totals);
    Pass::add_chunks(at, self, totals);
    Pass::reduce_across_team(totals);
    if (self.member == 0) ((workspace.template entry<N>(totals, self.split) = get<N>(totals).values), ...);
  }

  // `Epilogue` is as in reduce.cuh.
  template <class Epilogue, class Arguments>
  static DEVICE void combine_partials(const Arguments& at) {
    await_earlier_kernels();
    const TeamMember<Config> self(at);
    const SplitWorkspace<Config> workspace = {at.workspace, self.row_vector, self.row_vectors};
    typename Config::Totals totals;
    workspace.template load_final<Pass::first_total>(totals);
    (workspace.template add_partials<N>(totals, self.member), ...);
    Pass::reduce_across_team(totals);
    Pass::finish(at, totals);
    if (self.member != 0) return;
    ((workspace.template entry<N>(totals, Config::splits) = get<N>(totals).values), ...);
    if constexpr (Pass::first_total + sizeof...(N) == Config::Totals::size) {
      evaluate<Epilogue>(at, self.row_start(), self.row_lanes, totals);
    }
  }
};

}  // namespace weft::device
