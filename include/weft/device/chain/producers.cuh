// The warps that load for chain.cuh. Two fill the rings, each in the order in which the consumers take the stages.
#pragma once

#include "weft/device/chain/layers.cuh"

namespace weft::device {

// A whole warp calls it.
template <class T>
DEVICE void prefetch_vector(const T* vector, u32 size) {
  constexpr u32 sector = 32 / sizeof(T);
#pragma unroll 1
  for (u32 index = thread_index() % 32 * sector; index < size; index += 32 * sector) prefetch_to_l1(vector + index);
}

// Consumers have no registers to load biases and the like long before their use, so one warp brings those into L1.
template <class... Layers, class Arguments>
DEVICE void prefetch_columns(const Arguments& at) {
  await_earlier_kernels();
  TypeList<Layers...>::each([&](auto layer) {
    if constexpr (is_present<decltype(layer)>) decltype(layer)::prefetch(at);
  });
}

template <class Problem, class Config, class Head, class Middle, class Tail>
class RowProducer {
 public:
  DEVICE explicit RowProducer(ChainRings<Config>& rings) : rings_(rings) {}

  template <class Arguments>
  DEVICE void run(const Arguments& at) {
    prepare<Head>(at), prepare<Middle>(at), prepare<Tail>(at);
    await_earlier_kernels();
    Walk walk;
    for (Tile tile; walk.next(at, tile);) {
      if constexpr (is_present<Head>) {
        load_terms<Head>(at, tile);
        load_stream<Head>(at, tile, 0);
      }
#pragma unroll 1
      for (int chunk = 0; chunk < Walk::chunks; ++chunk) {
        if (chunk == 0 || !Config::keeps_rows) load_terms<Middle>(at, tile);
        load_stream<Middle>(at, tile, tile.first_n + chunk * Middle::width);
      }
      if constexpr (is_present<Tail>) {
        load_terms<Tail>(at, tile);
        load_stream<Tail>(at, tile, 0);
      }
    }
  }

 private:
  using Walk = ChainWalk<Problem, Config, Middle>;
  using Index = typename Walk::Index;
  using Tile = typename Walk::Tile;

  static DEVICE Strip<Index> strip_of(const Tile& tile, Index end_k) { return {0, tile.first_m, tile.end_m, end_k}; }

  template <class Layer, class Arguments>
  static DEVICE void prepare(const Arguments& at) {
    if constexpr (is_present<Layer>) {
      Layer::Terms::each([&](auto term) { decltype(term)::Left::prepare(at); });
      if constexpr (is_present<typename Layer::Stream>) Layer::Stream::prepare(at);
    }
  }

  template <int LineBytes, class Arguments, class Loader>
  DEVICE void load(const Arguments& at, const Loader& loader, Index k) {
    auto& stage = rings_.rows.acquire(position_);
    if (elect_one()) {
      mbarrier_arrive_expect_tx(rings_.rows.full(position_), Config::consumers * slab_rows * LineBytes);
      loader.load(at, stage.bytes, k, rings_.rows.full(position_));
    }
    position_.advance();
  }

  template <class Layer, class Arguments>
  DEVICE void load_terms(const Arguments& at, const Tile& tile) {
    Layer::Terms::each([&](auto term) {
      using Term = decltype(term);
      const typename Term::Left left(at, strip_of(tile, Term::steps * Term::depth));
#pragma unroll 1
      for (u32 step = 0; step < Term::steps; ++step) load<term_line_bytes<Term>>(at, left, step * Term::depth);
    });
  }

  template <class Layer, class Arguments>
  DEVICE void load_stream(const Arguments& at, const Tile& tile, Index first_n) {
    if constexpr (is_present<typename Layer::Stream>) {
      const typename Layer::Stream stream(at, strip_of(tile, Layer::n(at)));
#pragma unroll 1
      for (int panel = 0; panel < panels_of<Layer>; ++panel)
        load<panel_line_bytes<Layer>>(at, stream, first_n + panel * Layer::panel);
    }
  }

  ChainRings<Config>& rings_;
  RingPosition<Config::row_stages> position_;
};

template <class Problem, class Config, class Head, class Middle, class Tail>
class WeightProducer {
 public:
  template <class Arguments>
  static DEVICE void run(const Arguments& at, ChainRings<Config>& rings) {
    prefetch(at);
    // Constant weights need no wait. The other warps keep the block from ending before the kernels ahead of it.
    if (!Config::has_constant_weights(at)) await_earlier_kernels();
    Walk walk;
    RingPosition<Config::weight_stages> position;
    for (Tile tile; walk.next(at, tile);) {
      for_each_stage(at, tile, [&](auto term, const auto& right, Index first_k, int width) {
        using Term = decltype(term);
        const int step_bytes = width * term_line_bytes<Term>;
        char* const stage = rings.weights.acquire(position).bytes;
        u64* const full = rings.weights.full(position);
        if (elect_one()) {
          mbarrier_arrive_expect_tx(full, Term::bundle * step_bytes);
          EACH(step, Term::bundle) right.load(at, stage + step * step_bytes, first_k + step * Term::depth, full);
        }
        position.advance();
      });
      if constexpr (Config::keeps_weights) return;
    }
    rings.weights.drain(position);
  }

 private:
  using Walk = ChainWalk<Problem, Config, Middle>;
  using Index = typename Walk::Index;
  using Tile = typename Walk::Tile;

  // While the kernel before still runs, the blocks bring the weights of their first tiles into L2. Those that have the
  // same columns take the stages by turns.
  template <class Arguments>
  static DEVICE void prefetch(const Arguments& at) {
    Tile tile;
    if (!Walk().next(at, tile)) return;
    const u32 across = Config::spreads_chunks ? Middle::chunks : Config::splits;
    const u32 sharers = maximum(block_count() / Config::cluster / across, 1u);
    u32 until_turn = block_index() / Config::cluster / across;
    for_each_stage(at, tile, [&](auto term, const auto& right, Index first_k, int) {
      using Term = decltype(term);
      if (until_turn-- > 0) return;
      until_turn = sharers - 1;
      if (elect_one())
        EACH(step, Term::bundle) right.prefetch(at, first_k + step * Term::depth);
    });
    warp_barrier();
  }

  // Calls `visit(term, loader, first k, columns)`.
  template <class Arguments, class Visit>
  static DEVICE void for_each_stage(const Arguments& at, const Tile& tile, const Visit& visit) {
    if constexpr (is_present<Head>) visit_terms<Head>(at, Walk::split() * Head::width, visit);
#pragma unroll 1
    for (int chunk = 0; chunk < Walk::chunks; ++chunk) {
      const Index first_n = tile.first_n + chunk * Middle::width;
      if constexpr (is_present<Head>) visit_term<Middle, typename Middle::Fed>(at, first_n, 0, visit);
      visit_terms<Middle>(at, first_n, visit);
      if constexpr (is_present<Tail>) visit_term<Tail, typename Tail::Fed>(at, 0, first_n, visit);
    }
    if constexpr (is_present<Tail>) visit_terms<Tail>(at, 0, visit);
  }

  template <class Layer, class Arguments, class Visit>
  static DEVICE void visit_terms(const Arguments& at, Index first_n, const Visit& visit) {
    Layer::Terms::each([&](auto term) { visit_term<Layer, decltype(term)>(at, first_n, 0, visit); });
  }

  template <class Layer, class Term, class Arguments, class Visit>
  static DEVICE void visit_term(const Arguments& at, Index first_n, Index first_k, const Visit& visit) {
    const typename Term::Right right(at, {0, first_n, Layer::n(at), Index(first_k + Term::steps * Term::depth)});
#pragma unroll 1
    for (int step = 0; step < Term::steps; step += Term::bundle)
      visit(Term(), right, first_k + step * Term::depth, Layer::width);
  }
};

}  // namespace weft::device
