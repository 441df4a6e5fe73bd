// x [rows, k] times a weight [k, n], for a few rows. Sums are joined in a fixed order, so results repeat bit for bit.
//
// A team of `members` threads sums `columns` columns for all rows, and a block holds `teams` of them. A team passes
// over k in chunks, of which each member takes `depth` vectors. `splits` blocks take turns at the chunks.
//
// Config:   those five, `rows`, the extents `k` and `n`, `along_k` if the weight is contiguous along k and not along n,
//           and `early_blocks`, the number that may start while the kernel before still runs.
// X:        an operand of {m, k}.
// Weight:   an operand of {k, n}, with vectors where it is contiguous.
// Epilogue: a functor of {m, n} that is given the sum.
#pragma once

#include "weft/device/kernel.cuh"

namespace weft::device {

DEVICE f32 add_partials(f32 a, f32 b) { return a + b; }

// With several splits it leaves partial sums [splits, rows, n] in the workspace, for `gemv_split_k_reduce`.
template <class Config, class X, class Weight, class Epilogue, class Arguments>
DEVICE void gemv(const Arguments& at) {
  using Index = typename Config::Index;
  constexpr bool along_k = Config::along_k, is_split = Config::splits > 1;
  constexpr int rows = Config::rows, columns = Config::columns, members = Config::members, teams = Config::teams;
  constexpr int k_width = along_k ? Weight::width : 1, n_width = along_k ? 1 : Weight::width;
  constexpr int depth = Config::depth, vectors = columns / n_width, slots = (rows * columns + members - 1) / members;
  constexpr Index chunk_size = depth * members * k_width, block_columns = teams * columns;

  // Neighbouring threads read neighbouring vectors of the weight.
  const auto size_k = Config::k(at);
  const auto size_n = Config::n(at);
  const u32 thread = thread_index();
  const u32 member = along_k ? thread % members : thread / teams, team = along_k ? thread / members : thread % teams;
  const Index block = block_index(), column_blocks = (size_n + block_columns - 1) / block_columns;
  const Index split = is_split ? block / column_blocks : 0;
  const Index first_n = ((block - split * column_blocks) * teams + team) * columns;
  int n_lanes[vectors];
  EACH(vector, vectors) n_lanes[vector] = size_n.template lanes_at<n_width, block_columns>(first_n + vector);

  if (block < Config::early_blocks) {
    EACH(step, depth) {
      const Index k = ((split * depth + step) * members + member) * k_width;
      const int k_lanes = size_k.template lanes_at<k_width, chunk_size>(k);
      EACH(vector, vectors) {
        if (k_lanes > 0 && n_lanes[vector] > 0) prefetch(Weight::address(at, {k, first_n + vector}));
      }
    }
  }
  await_earlier_kernels();

  // A team's results are dealt to its members. The epilogue's operands load first, which keeps their latency off the
  // end of the kernel.
  typename Epilogue::Inputs inputs[slots];
  if constexpr (!is_split) {
    EACH(slot, slots) {
      const u32 cell = slot * members + member;
      const Index m = cell / columns, n = first_n + cell % columns;
      inputs[slot] = Epilogue::load(at, {m, n}, m < rows && n < size_n);
    }
  }

  // All loads of a chunk are in flight before the first is used.
  Lanes<f32, columns> sums[rows] = {};
  const Index chunks = (size_k + chunk_size - 1) / chunk_size;
#pragma unroll 1
  for (Index chunk = split; chunk < chunks; chunk += Config::splits) {
    Index ks[depth];
    int k_lanes[depth];
    typename Weight::Vector weights[depth][vectors];
    typename X::Vector xs[depth][rows] = {};
    EACH(step, depth) {
      ks[step] = ((chunk * depth + step) * members + member) * k_width;
      k_lanes[step] = size_k.template lanes_at<k_width, chunk_size>(ks[step]);
      EACH(vector, vectors) {
        const int present = along_k ? (n_lanes[vector] ? k_lanes[step] : 0) : (k_lanes[step] ? n_lanes[vector] : 0);
        weights[step][vector] = Weight::load(at, {ks[step], first_n + vector}, present);
      }
    }
    EACH(step, depth) {
      if (k_lanes[step] == 0) continue;
      EACH(m, rows) xs[step][m] = X::load(at, {Index(m), ks[step]}, k_lanes[step]);
    }
    EACH(step, depth) {
      EACH(i, k_width) {
        EACH(j, columns) {
          const f32 weight = to<f32>(weights[step][along_k ? j : 0][along_k ? i : j]);
          EACH(m, rows) sums[m][j] += to<f32>(xs[step][m][i]) * weight;
        }
      }
    }
  }

  // A team joins its sums by shuffles within a warp, and through shared memory across warps.
  constexpr int member_stride = along_k ? 1 : teams;
  constexpr int in_warp = members * member_stride < 32 ? members : 32 / member_stride, warps = members / in_warp;
  EACH(m, rows) all_reduce<in_warp, member_stride, add_partials>(sums[m], nullptr);
  SHARED Lanes<f32, columns> by_warp[warps][teams][rows];
  if constexpr (warps > 1) {
    if (member % in_warp == 0) {
      EACH(m, rows) by_warp[member / in_warp][team][m] = sums[m];
    }
    barrier();
  }
  EACH(slot, slots) {
    const u32 cell = slot * members + member;
    const Index m = cell / columns, n = first_n + cell % columns;
    const int lanes = m < rows && n < size_n;
    f32 total = 0;
    if constexpr (warps == 1) {
      EACH(each, rows * columns) {
        if (cell == each) total = sums[each / columns][each % columns];
      }
    } else if (lanes > 0) {
      EACH(warp, warps) total += by_warp[warp][team][m][cell % columns];
    }
    if constexpr (!is_split) {
      Epilogue::apply(at, {m, n}, lanes, inputs[slot], tuple_of(Lanes<f32, 1>{total}));
    } else if (lanes > 0) {
      reinterpret_cast<f32*>(at.workspace)[(split * rows + m) * size_n + n] = total;
    }
  }
}

// Each thread adds up the partial sums of one result.
template <class Config, class Epilogue, int Threads, class Arguments>
DEVICE void gemv_split_k_reduce(const Arguments& at) {
  using Index = typename Config::Index;
  await_earlier_kernels();
  const Index index = Index(block_index()) * Threads + thread_index(), count = Config::rows * Config::n(at);
  if (index >= count) return;
  const f32* const partials = reinterpret_cast<const f32*>(at.workspace);
  Lanes<f32, 1> total = {};
#pragma unroll 16
  for (Index split = 0; split < Config::splits; ++split) total[0] += partials[split * count + index];
  const Point<Index, 2> point = {index / Config::n(at), index % Config::n(at)};
  Epilogue::apply(at, point, 1, Epilogue::load(at, point, 1), tuple_of(total));
}

}  // namespace weft::device
