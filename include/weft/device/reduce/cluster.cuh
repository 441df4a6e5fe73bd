// A reduction in one launch, whose rows are split over the blocks of a cluster. The first pass keeps what it reads in
// shared memory for the others, and the blocks exchange their totals there. See team.cuh for the parameters.
#pragma once

#include "weft/device/ptx/cluster.cuh"
#include "weft/device/reduce/team.cuh"

namespace weft::device {

// A block's shared memory. It takes up to `Rounds` chunks, and its teams are neighbours in a warp.
template <class Config, class Loader, int Rounds>
struct ClusterShare {
  using Streams = Loader;
  using Inputs = typename Streams::Inputs;
  static constexpr int teams = Config::teams, threads = Config::members * teams, warps = threads / 32;
  static constexpr int rows = teams * Config::width, rounds = Rounds;
  static_assert(!Config::along_columns && rows <= threads);

  struct alignas(sizeof(Inputs) % 16 == 0 ? 16 : alignof(Inputs)) Vector {
    Inputs inputs;
  };
  using RowTotals = char[rows * Config::total_bytes];

  Vector held[Rounds][Config::slots][threads];
  alignas(16) RowTotals of_warp[warps];
  RowTotals of_block[2];  // totals take turns, since a peer may still read the one before
  RowTotals of_cluster;

  // Gives each member the results of its team in all blocks. They are combined in a fixed order.
  template <class Total>
  DEVICE void reduce(Total& total, int number) {
    using T = decltype(total[0]);
    using Values = typename Total::Values;
    using Word = Conditional<sizeof(T) == 8, u64, u32>;
    const u32 thread = thread_index();
    all_reduce<32 / teams, teams, Total::combine>(total.values, nullptr);
    if (thread % 32 < teams) reinterpret_cast<Values*>(of_warp[thread / 32])[thread % 32] = total.values;
    barrier();
    Word* const own = reinterpret_cast<Word*>(of_block[number % 2]);
    if (thread < rows) {
      T value = Total::identity();
      EACH(warp, warps) value = Total::combine(value, reinterpret_cast<const T*>(of_warp[warp])[thread]);
      own[thread] = bit_cast<Word>(value);
    }
    cluster_barrier();
    if (thread < rows) {
      T value = Total::identity();
      EACH(rank, Config::splits) value = Total::combine(value, bit_cast<T>(ld_remote(own + thread, rank)));
      reinterpret_cast<T*>(of_cluster)[thread] = value;
    }
    barrier();
    total.values = reinterpret_cast<const Values*>(of_cluster)[thread % teams];
  }
};

template <class Pass>
struct ClusterPass;

template <class Config, class Functor, int... N>
struct ClusterPass<ReductionPass<Config, Functor, N...>> {
  using Pass = ReductionPass<Config, Functor, N...>;
  using Totals = typename Config::Totals;

  template <class Arguments, class Share, class OfRow>
  static DEVICE void run(const Arguments& at, const TeamMember<Config>& self, Share& share, const OfRow& of_row,
                         Totals& totals) {
    struct Inputs : Share::Inputs, OfRow {};
    const u32 thread = thread_index();
#pragma unroll 1
    for (int round = 0; round < Share::rounds; ++round) {
      const typename Config::Index chunk = self.split + round * Config::splits;
      if (chunk >= Config::chunks(at)) break;
      typename Share::Inputs streams[Config::slots];
      if constexpr (Pass::first_total == 0) {
        EACH(slot, Config::slots) {
          const auto [point, lanes] = self.locate(at, chunk, slot);
          streams[slot] = Share::Streams::load(at, point, lanes);
        }
        EACH(slot, Config::slots) share.held[round][slot][thread].inputs = streams[slot];
      } else {
        EACH(slot, Config::slots) streams[slot] = share.held[round][slot][thread].inputs;
      }
      Inputs inputs[Config::slots];
      EACH(slot, Config::slots) inputs[slot] = {streams[slot], of_row};
      Totals partial;
      Pass::add_chunk(at, self, chunk, inputs, totals, partial);
      (get<N>(totals).merge(get<N>(partial).values), ...);
    }
    (share.reduce(get<N>(totals), N), ...);
    Pass::finish(at, totals);
  }
};

// A cluster has `Config::splits` blocks. `Epilogue` is as in reduce.cuh.
//
// Streams, OfRow: functors of {row, column} that only load: what differs from column to column, and what does not.
template <class Config, int SharedBytes, class Streams, class OfRow, class Epilogue, class... Passes, class Arguments>
DEVICE void reduce_in_cluster(const Arguments& at) {
  constexpr int rounds = (decltype(Config::chunks(at))::largest + Config::splits - 1) / Config::splits;
  using Share = ClusterShare<Config, Streams, rounds>;
  static_assert(sizeof(Share) <= SharedBytes);
  DYNAMIC_SHARED(memory, sizeof(Share));

  await_earlier_kernels();
  const u32 row_blocks = Config::rows(at).template parts<Share::rows>();
  const TeamMember<Config> self(at, cluster_rank() * row_blocks + block_index() / Config::splits);
  const auto of_row = OfRow::load(at, self.row_start(), self.row_lanes);
  typename Config::Totals totals;
  (ClusterPass<Passes>::run(at, self, *reinterpret_cast<Share*>(memory), of_row, totals), ...);
  if (self.split == 0 && self.member == 0) evaluate<Epilogue>(at, self.row_start(), self.row_lanes, totals);
  cluster_barrier_relaxed();  // a block may not end while a peer can still read its totals
}

}  // namespace weft::device
