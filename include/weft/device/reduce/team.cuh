// How threads share the rows of a reduction.
//
// A team of `members` threads shares a row, or a vector of rows, and a block holds `teams` of them. A team passes over
// its row in `chunks`, of which each member takes `slots` vectors. `splits` blocks take turns at the chunks.
#pragma once

#include "weft/device/kernel.cuh"
#include "weft/device/reduce/accumulator.cuh"

namespace weft::device {

// Config: the counts above, of which `chunks` is an extent, as `rows` and `columns` are; width, `is_ragged` (whether a
//         vector may lack lanes), `along_columns` (whether vectors run along the reduced axes),
//         `Totals` (a tuple of Accumulators in the order of their passes), and `total_bytes` (of their widest type).
template <class Config>
struct TeamMember {
  using Index = typename Config::Index;
  static constexpr bool along_columns = Config::along_columns;
  static constexpr int members = Config::members, teams = Config::teams, slots = Config::slots, width = Config::width;
  static constexpr int row_width = along_columns ? 1 : width, column_width = along_columns ? width : 1;
  static constexpr int member_stride = along_columns ? 1 : teams;

  Index split;
  u32 member;
  Index row_vector, row_vectors;
  int row_lanes;

  template <class Arguments>
  DEVICE explicit TeamMember(const Arguments& at, Index block = block_index()) {
    const u32 thread = thread_index();
    const Index row_blocks = Config::rows(at).template parts<teams * row_width>();
    split = Config::splits > 1 ? block / row_blocks : 0;
    member = along_columns ? thread % members : thread / teams;
    row_vector = (block - split * row_blocks) * teams + (along_columns ? thread / members : thread % teams);
    row_vectors = row_blocks * teams;
    row_lanes = Config::rows(at).template lanes_at<row_width, teams * row_width>(row_vector * row_width);
  }

  DEVICE Point<Index, 2> row_start() const { return {row_vector * row_width, 0}; }

  template <class Arguments>
  DEVICE VectorAt<Index, 2> locate(const Arguments& at, Index chunk, int slot) const {
    const Index column = ((chunk * slots + slot) * members + member) * column_width;
    const int column_lanes =
        Config::columns(at).template lanes_at<column_width, slots * members * column_width>(column);
    const int lanes = along_columns ? (row_lanes ? column_lanes : 0) : (column_lanes ? row_lanes : 0);
    return {{row_vector * row_width, column}, lanes};
  }

  template <class Total>
  static DEVICE void reduce_across_team(Total& total, int number) {
    all_reduce<members, member_stride, Total::combine>(total.values, scratch(number));
  }

  // Totals take turns at two buffers, so that one barrier for each is enough.
  static DEVICE void* scratch(int total) {
    constexpr int teams_in_warp = member_stride < 32 ? member_stride : 32;
    constexpr int bytes = members * teams / 32 * teams_in_warp * row_width * Config::total_bytes;
    SHARED Lanes<u64, 2> buffers[2][(bytes + 15) / 16];
    return buffers[total % 2];
  }
};

// One pass over a row, which adds up the totals `N...`.
//
// Functor: of {row, column}. It is given the totals before `first_total`, stores full-sized outputs, and returns the
//          operands of this pass's totals.
template <class Config, class Functor, int... N>
struct ReductionPass {
  using Index = typename Config::Index;
  using Totals = typename Config::Totals;
  using Member = TeamMember<Config>;
  using Inputs = typename Functor::Inputs;
  static constexpr int slots = Config::slots, first_total = Functor::first_total;

  template <class Arguments>
  static DEVICE void load_chunk(const Arguments& at, const Member& self, Index chunk, Inputs (&inputs)[slots]) {
    EACH(slot, slots) {
      const auto [point, lanes] = self.locate(at, chunk, slot);
      inputs[slot] = Functor::load(at, point, lanes);
    }
  }

  // Adds this thread's share of a chunk to `sums`.
  template <class Arguments, class Held>
  static DEVICE void add_chunk(const Arguments& at, const Member& self, Index chunk, const Held (&inputs)[slots],
                               const Totals& earlier, Totals& sums) {
    EACH(slot, slots) {
      const auto [point, lanes] = self.locate(at, chunk, slot);
      [[maybe_unused]] const auto operands = Functor::apply(at, point, lanes, inputs[slot], earlier);
      if constexpr (sizeof...(N) > 0) {
        EACH(i, Config::width) {
          if ((Config::is_ragged ? i : 0) < lanes) (get<N>(sums).add(i, get<N - first_total>(operands)[i]), ...);
        }
      }
    }
  }

  // Reads all the block's chunks. Each is added up by itself first, which keeps the error of a long sum small.
  template <class Arguments>
  static DEVICE void add_chunks(const Arguments& at, const Member& self, Totals& totals) {
    for (Index chunk = self.split; chunk < Config::chunks(at); chunk += Config::splits) {
      Totals partial;
      Inputs inputs[slots];
      load_chunk(at, self, chunk, inputs);
      add_chunk(at, self, chunk, inputs, totals, partial);
      (get<N>(totals).merge(get<N>(partial).values), ...);
    }
  }

  // Gives each member the results of its team.
  static DEVICE void reduce_across_team([[maybe_unused]] Totals& totals) {
    (Member::reduce_across_team(get<N>(totals), N), ...);
  }

  template <class Arguments>
  static DEVICE void finish([[maybe_unused]] const Arguments& at, [[maybe_unused]] Totals& totals) {
    (get<N>(totals).finish(Index(Config::columns(at))), ...);
  }
};

}  // namespace weft::device
