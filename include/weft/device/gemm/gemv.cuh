// x [rows, k] times a weight [k, n], for a few rows. Sums are joined in a fixed order, so results repeat bit for bit.
//
// A team of `members` threads sums `columns` columns for all rows, and a block holds `teams` of them. A team passes
// over k in chunks, of which each member takes `depth` vectors. `splits` blocks take turns at the chunks.
// With two `sets` each column has a partner, which the same team sums: in a second weight, or elsewhere in the first.
//
// Config:   those six, `rows`, the extents `k` and `n` (of one set), `along_k` if the weight is contiguous along k and
//           not along n, and `early_blocks`, the number that may start while the kernel before still runs.
// X:        an operand of {m, k}.
// Norm:     if it `is_applied`, an RMS norm of x with `epsilon()`, and if it `has_scale`, with the operand `Scale` of
//           {0, k}. A team adds up the squares of x as it reads it, and the row's factor goes on the finished sums.
// Weight, Weight2: operands of {k, n} for the two sets, with vectors where they are contiguous.
// Results:  see gemv_results.cuh.
#pragma once

#include "weft/device/gemm/gemv_results.cuh"

namespace weft::device {

DEVICE f32 add_partials(f32 a, f32 b) { return a + b; }

// The sums for one row and column: one for each set, and for a norm the squares of x.
template <class Config, class Norm>
struct GemvTotals {
  static constexpr int terms = Config::sets + (Norm::is_applied ? 1 : 0);

  f32 sums[terms];

  // Of the products, with the norm's factor.
  template <class Arguments>
  DEVICE Lanes<f32, Config::sets> finished(const Arguments& at) const {
    f32 factor = 1;
    if constexpr (Norm::is_applied) {
      const typename Config::Index size_k = Config::k(at);
      factor = rsqrt(sums[terms - 1] / f32(size_k) + Norm::epsilon());
    }
    Lanes<f32, Config::sets> products;
    EACH(set, Config::sets) products[set] = sums[set] * factor;
    return products;
  }
};

// With several splits it leaves partial totals [splits, rows, n] in the workspace, for `gemv_split_k_reduce`.
template <class Config, class X, class Norm, class Weight, class Weight2, class Results, class Arguments>
DEVICE void gemv(const Arguments& at) {
  using Index = typename Config::Index;
  using Totals = GemvTotals<Config, Norm>;
  constexpr int sets = Config::sets, terms = Totals::terms;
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
        if (k_lanes == 0 || n_lanes[vector] == 0) continue;
        prefetch(Weight::address(at, {k, Results::column(first_n + vector, 0)}));
        if constexpr (sets == 2) prefetch(Weight2::address(at, {k, Results::column(first_n + vector, 1)}));
      }
      if constexpr (Norm::has_scale) {
        if (first_n == 0 && k_lanes > 0) prefetch(Norm::Scale::address(at, {Index(0), k}));
      }
    }
  }
  await_earlier_kernels();

  // A team's results are dealt to its members. The epilogue's operands load first, which keeps their latency off the
  // end of the kernel.
  typename Results::Inputs inputs[slots];
  if constexpr (!is_split) {
    EACH(slot, slots) {
      const u32 cell = slot * members + member;
      const Index m = cell / columns, n = first_n + cell % columns;
      inputs[slot] = Results::load(at, {m, n}, m < rows && n < size_n);
    }
  }

  // All loads of a chunk are in flight before the first is used.
  Lanes<f32, columns> sums[terms][rows] = {};
  const Index chunks = (size_k + chunk_size - 1) / chunk_size;
#pragma unroll 1
  for (Index chunk = split; chunk < chunks; chunk += Config::splits) {
    Index ks[depth];
    int k_lanes[depth];
    typename Weight::Vector weights[depth][sets][vectors];
    typename X::Vector xs[depth][rows] = {};
    typename Norm::Scale::Vector scales[depth] = {};
    EACH(step, depth) {
      ks[step] = ((chunk * depth + step) * members + member) * k_width;
      k_lanes[step] = size_k.template lanes_at<k_width, chunk_size>(ks[step]);
      EACH(vector, vectors) {
        const int present = along_k ? (n_lanes[vector] ? k_lanes[step] : 0) : (k_lanes[step] ? n_lanes[vector] : 0);
        weights[step][0][vector] = Weight::load(at, {ks[step], Results::column(first_n + vector, 0)}, present);
        if constexpr (sets == 2) {
          weights[step][1][vector] = Weight2::load(at, {ks[step], Results::column(first_n + vector, 1)}, present);
        }
      }
    }
    EACH(step, depth) {
      if (k_lanes[step] == 0) continue;
      EACH(m, rows) xs[step][m] = X::load(at, {Index(m), ks[step]}, k_lanes[step]);
      if constexpr (Norm::has_scale) scales[step] = Norm::Scale::load(at, {Index(0), ks[step]}, k_lanes[step]);
    }
    EACH(step, depth) {
      EACH(i, k_width) {
        f32 x[rows];
        EACH(m, rows) {
          x[m] = to<f32>(xs[step][m][i]);
          if constexpr (Norm::is_applied) sums[sets][m][0] += x[m] * x[m];
          if constexpr (Norm::has_scale) x[m] *= to<f32>(scales[step][i]);
        }
        EACH(set, sets) {
          EACH(j, columns) {
            const f32 weight = to<f32>(weights[step][set][along_k ? j : 0][along_k ? i : j]);
            EACH(m, rows) sums[set][m][j] += x[m] * weight;
          }
        }
      }
    }
  }
  if constexpr (Norm::is_applied) {
    EACH(m, rows) {
      EACH(j, columns) sums[sets][m][j] = sums[sets][m][0];
    }
  }

  // A team joins its sums by shuffles within a warp, and through shared memory across warps.
  constexpr int member_stride = along_k ? 1 : teams;
  constexpr int in_warp = members * member_stride < 32 ? members : 32 / member_stride, warps = members / in_warp;
  EACH(term, terms) {
    EACH(m, rows) all_reduce<in_warp, member_stride, add_partials>(sums[term][m], nullptr);
  }
  SHARED Lanes<f32, columns> by_warp[warps][teams][terms][rows];
  if constexpr (warps > 1) {
    if (member % in_warp == 0) {
      EACH(term, terms) {
        EACH(m, rows) by_warp[member / in_warp][team][term][m] = sums[term][m];
      }
    }
    barrier();
  }
  EACH(slot, slots) {
    const u32 cell = slot * members + member;
    const Index m = cell / columns, n = first_n + cell % columns;
    const int lanes = m < rows && n < size_n;
    Totals totals = {};
    EACH(term, terms) {
      if constexpr (warps == 1) {
        EACH(each, rows * columns) {
          if (cell == each) totals.sums[term] = sums[term][each / columns][each % columns];
        }
      } else if (lanes > 0) {
        EACH(warp, warps) totals.sums[term] += by_warp[warp][team][term][m][cell % columns];
      }
    }
    if constexpr (!is_split) {
      Results::apply(at, {m, n}, lanes, inputs[slot], totals.finished(at));
    } else if (lanes > 0) {
      reinterpret_cast<Totals*>(at.workspace)[(split * rows + m) * size_n + n] = totals;
    }
  }
}

// Each thread adds up the partial sums of one result.
template <class Config, class Norm, class Results, int Threads, class Arguments>
DEVICE void gemv_split_k_reduce(const Arguments& at) {
  using Index = typename Config::Index;
  await_earlier_kernels();
  const Index index = Index(block_index()) * Threads + thread_index(), count = Config::rows * Config::n(at);
  if (index >= count) return;
  using Totals = GemvTotals<Config, Norm>;
  const Totals* const partials = reinterpret_cast<const Totals*>(at.workspace);
  Totals totals = {};
#pragma unroll 16
  for (Index split = 0; split < Config::splits; ++split) {
    EACH(term, Totals::terms) totals.sums[term] += partials[split * count + index].sums[term];
  }
  const Point<Index, 2> point = {index / Config::n(at), index % Config::n(at)};
  Results::apply(at, point, 1, Results::load(at, point, 1), totals.finished(at));
}

}  // namespace weft::device
