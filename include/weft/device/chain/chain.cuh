// Up to three layers on the same rows, in one kernel for Hopper. A row is a pixel of a convolution or a row of a
// matmul.
//
// A layer is any number of products, and then pointwise work and norms on their sums. Its result stays in registers as
// the left factor of the next layer, so only what others read goes to memory:
//
//   head     has all its columns at once, as the 3 x 3 convolution of a ResNet's block does
//   middle   is made in chunks of columns, and so may be wide, as that block's expansion is
//   tail     has all its columns at once, and each chunk of the middle is a part of its k, as in the next reduction
//
// The head and the tail may be `Absent`. A first layer without products is a prologue on its stream.
//
// A block stays on its multiprocessor and takes every n-th tile. Each consumer warpgroup has 64 of a tile's rows, and
// never waits for another, so one multiplies while another works on its sums. The last warpgroup loads.
//
// Where the rows make too few tiles, a cluster of `splits` blocks takes each. They divide the head's columns and
// exchange the results, divide the middle's chunks, and add up their sums of the tail in a fixed order.
#pragma once

#include "weft/device/chain/epilogue.cuh"
#include "weft/device/chain/gather.cuh"
#include "weft/device/chain/producers.cuh"
#include "weft/device/gemm/splits.cuh"
#include "weft/device/ptx/setmaxnreg.cuh"

namespace weft::device {

// Config:
//   Arithmetic, consumers       see layers.cuh
//   cluster, splits     the blocks that share their weights, or their rows. One of the two is 1. With splits, the head
//                       has a chunk for each, and neither it nor the tail has a stream. The tail has only its fed term
//   inbox_bytes         of all warps, for the head's result
//   has_constant_weights(at)    no earlier kernel writes any
//   goes_backwards(at)  chains that follow each other do so by turns. Each then starts with the rows that are in L2
//   row_stages, row_stage_bytes, weight_stages, weight_stage_bytes, keeps_weights    see `ChainRings`
//   keeps_rows          the middle's left factors stay in their ring for all chunks. It then has no stream
//   spreads_chunks      see `ChainWalk`. Only a middle layer that is alone does
//   buffers             see `PanelBuffers`
//   producer_registers, consumer_registers
template <class Problem, class Config, class Head, class Middle, class Tail>
class Chain {
 public:
  template <class Arguments>
  static DEVICE void run(const Arguments& at) {
    DYNAMIC_SHARED(memory, signals_offset + (is_split ? sizeof(Signals) : 0));
    Rings& rings = *reinterpret_cast<Rings*>(memory);
    rings.rows.init(1, consumer_warps);
    rings.weights.init(1, consumer_warps);
    if (is_split && thread_index() < 2 * consumer_warps)
      mbarrier_init(reinterpret_cast<u64*>(memory + signals_offset) + thread_index(), 1);
    fence_proxy_async();
    if constexpr (Config::cluster > 1 || is_split) {
      cluster_barrier_relaxed();
    } else {
      barrier();
    }

    const u32 warp = shuffle_uniform(thread_index() / 32);
    if (warp >= consumer_warps) {
      if constexpr (moves_registers) setmaxnreg_dec<Config::producer_registers>();
      if (warp == consumer_warps) RowProducer<Problem, Config, Head, Middle, Tail>(rings).run(at);
      if (warp == consumer_warps + 1) WeightProducer<Problem, Config, Head, Middle, Tail>::run(at, rings);
      if (warp == consumer_warps + 2) prefetch_columns<Head, Middle, Tail>(at);
      if constexpr (is_present<Tail>) TailSums<Tail>::await_rings();
    } else {
      if constexpr (moves_registers) setmaxnreg_inc<Config::consumer_registers>();
      Chain(memory, warp).consume(at);
    }
  }

 private:
  using Walk = ChainWalk<Problem, Config, Middle>;
  using Index = typename Walk::Index;
  using Tile = typename Walk::Tile;
  using Arithmetic = typename Config::Arithmetic;
  using Sum = typename Arithmetic::Sum;
  using Rings = ChainRings<Config>;
  using Buffers = PanelBuffers<Config>;
  using RowPosition = RingPosition<Config::row_stages>;
  using WeightPosition = RingPosition<Config::weight_stages>;
  template <class Layer>
  using Epilogue = LayerEpilogue<Config, Layer>;

  static constexpr int consumer_warps = 4 * Config::consumers;
  static constexpr int part_depth = 8 * Arithmetic::lanes;  // of k, in one wgmma
  static constexpr bool moves_registers = Config::producer_registers < Config::consumer_registers;

  static constexpr bool is_split = Config::splits > 1;

  // The tail's sums meet in the ring of the weights.
  struct TailSplits {
    static constexpr int splits = Config::splits, consumers = Config::consumers, slabs = 1, cluster_m = 1,
                         cluster_n = 1;
    static constexpr bool has_inbox = false;
  };
  template <class Layer>
  using TailSums = SplitSums<TailSplits, Sum, Layer::width / 2>;

  struct Signals {
    u64 head[consumer_warps], tail[consumer_warps];  // mbarriers: a warp has the parts of the other splits
  };

  // Shared memory has the rings, each warp's buffers, each warp's inbox, and the signals.
  static constexpr int inboxes_offset = sizeof(Rings) + consumer_warps * Buffers::bytes;
  static constexpr int signals_offset = inboxes_offset + Config::inbox_bytes;

  DEVICE Chain(char* memory, u32 warp)
      : memory_(memory),
        rings_(*reinterpret_cast<Rings*>(memory)),
        buffers_(memory + sizeof(Rings) + warp * Buffers::bytes),
        warp_(warp) {}

  DEVICE Signals& signals() const { return *reinterpret_cast<Signals*>(memory_ + signals_offset); }

  template <class Arguments>
  DEVICE void consume(const Arguments& at) {
    await_earlier_kernels();
    Walk walk;
    for (Tile tile; walk.next(at, tile);) {
      tile.first_m += warp_ * 16;
      if constexpr (is_present<Head>) {
        typename Epilogue<Head>::Sums sums;
        typename Epilogue<Head>::Fragments result;
        clear<Head>(sums);
        finish<Head>(at, tile, Walk::split() * Head::width, sums, result);
        if constexpr (is_split) {
          constexpr int words = 4 * Head::width / part_depth;
          using Inbox = WarpInbox<Config::splits, words>;
          static_assert(consumer_warps * sizeof(Inbox) == Config::inbox_bytes);
          u32 whole[Config::splits * words];
          reinterpret_cast<Inbox*>(memory_ + inboxes_offset)[warp_].gather(result, whole, &signals().head[warp_]);
          make_middle_and_tail(at, tile, whole);
        } else {
          make_middle_and_tail(at, tile, result);
        }
      } else {
        make_middle_and_tail(at, tile, nullptr);
      }
      if constexpr (is_split) break;
    }
    buffers_.drain();
  }

  template <class Arguments>
  DEVICE void make_middle_and_tail(const Arguments& at, const Tile& tile, u32* head) {
    if constexpr (is_present<Tail>) {
      typename Epilogue<Tail>::Sums sums;
      typename Epilogue<Tail>::Fragments result;
      clear<Tail>(sums);
      make_middle(at, tile, head,
                  [&](u32* chunk, const auto& stage) { multiply_fed<Tail, Middle::width>(sums[0], chunk, stage); });
      if constexpr (is_split) {
        TailSums<Tail>::await_rings();
        if (tile.first_m >= tile.end_m) return;
        TailSums<Tail>::add(sums[0], static_cast<char*>(rings_.weights.memory()), &signals().tail[warp_], warp_);
      }
      if (TailSums<Tail>::collects(warp_)) finish<Tail>(at, tile, 0, sums, result);
    } else {
      make_middle(at, tile, head, [](u32*, const auto&) {});
    }
  }

  template <class Arguments, class Callback>
  DEVICE void make_middle(const Arguments& at, const Tile& tile, u32* head, const Callback& use_chunk) {
    const RowPosition first = row_;
#pragma unroll 1
    for (int chunk = 0; chunk < Walk::chunks; ++chunk) {
      Epilogue<Middle> epilogue(at, tile.first_m, tile.end_m, tile.first_n + chunk * Middle::width);
      typename Epilogue<Middle>::Sums sums;
      typename Epilogue<Middle>::Fragments result;
      clear<Middle>(sums);
      if constexpr (is_present<Head>) multiply_fed<Middle, Config::splits * Head::width>(sums[0], head, [] {});
      if constexpr (Config::keeps_rows) row_ = first;
      multiply_terms<Middle>(sums, !Config::keeps_rows || chunk == Walk::chunks - 1);
      epilogue.template finish<!is_present<Tail>>(at, sums, rings_, row_, buffers_, result);
      use_chunk(result, [&] { epilogue.stage(at, buffers_, result); });
    }
  }

  template <class Layer, class Arguments, class Sums, class Fragments>
  DEVICE void finish(const Arguments& at, const Tile& tile, Index first_n, Sums& sums, Fragments& result) {
    Epilogue<Layer> epilogue(at, tile.first_m, tile.end_m, first_n);
    multiply_terms<Layer>(sums, true);
    epilogue.template finish<true>(at, sums, rings_, row_, buffers_, result);
  }

  // Sums that started undefined would hold their registers through the other layers.
  template <class Layer, class Sums>
  static DEVICE void clear(Sums& sums) {
    EACH(set, Layer::sets)
      EACH(i, Layer::width / 2) sums[set][0][i] = 0, wgmma_pin(sums[set][0][i]);
  }

  template <int Count>
  static DEVICE void await_products(Sum (&sums)[1][Count]) {
    wgmma_wait<0>();
    EACH(i, Count) wgmma_pin(sums[0][i]);
  }

  // `part` counts through the steps of a stage.
  template <class Layer, class Term>
  static DEVICE u64 weight_descriptor(const char* stage, int part) {
    constexpr int parts = Term::depth / part_depth;
    return factor_descriptor<Term::Right::in_k, term_line_bytes<Term>>(stage, part / parts * Layer::width,
                                                                       part % parts);
  }

  DEVICE const char* await_weights() {
    if constexpr (Config::keeps_weights) weight_.phase = 0;
    return rings_.weights.wait(weight_).bytes;
  }

  DEVICE void release_weights(WeightPosition position) {
    if constexpr (!Config::keeps_weights) rings_.weights.release(position);
  }

  template <class Layer, class Sums>
  DEVICE void multiply_terms(Sums& sums, bool releases_rows) {
    Layer::Terms::each([&](auto term) { multiply<Layer, decltype(term)>(sums[decltype(term)::set], releases_rows); });
  }

  // A product starts before the last has ended, which holds one more stage of each ring.
  template <class Layer, class Term>
  DEVICE void multiply(Sum (&sums)[1][Layer::width / 2], bool releases_rows) {
    constexpr int parts = Term::depth / part_depth;
    RowPosition last_row = row_;
    WeightPosition last_weight = weight_;
#pragma unroll 1
    for (int stage = 0; stage < Term::steps / Term::bundle; ++stage, last_weight = weight_, weight_.advance()) {
      const char* const right = await_weights();
      EACH(step, Term::bundle) {
        const char* const left = rings_.rows.wait(row_).bytes + warp_ / 4 * slab_rows * term_line_bytes<Term>;
        wgmma_fence();
        EACH(part, parts) {
          Arithmetic::template from_shared<Term, Layer::width>(
              sums[0], factor_descriptor<true, term_line_bytes<Term>>(left, 0, part),
              weight_descriptor<Layer, Term>(right, step * parts + part));
        }
        wgmma_commit();
        wgmma_wait<1>();
        if (releases_rows && (stage > 0 || step > 0)) rings_.rows.release(last_row);
        if (stage > 0 && step == 0) release_weights(last_weight);
        last_row = row_;
        row_.advance();
      }
    }
    await_products(sums);
    if (releases_rows) rings_.rows.release(last_row);
    release_weights(last_weight);
  }

  // `left` has `Depth` columns of the layer before. It calls `meanwhile` once the last product has started.
  template <class Layer, int Depth, class Callback>
  DEVICE void multiply_fed(Sum (&sums)[1][Layer::width / 2], u32* left, const Callback& meanwhile) {
    using Term = typename Layer::Fed;
    constexpr int parts = Depth / part_depth, stage_parts = Term::bundle * Term::depth / part_depth;
    EACH(i, 4 * parts) wgmma_pin(left[i]);
    WeightPosition last = weight_;
    EACH(stage, Term::steps / Term::bundle) {
      const char* const right = await_weights();
      wgmma_fence();
      EACH(part, stage_parts) {
        if (stage * stage_parts + part >= parts) continue;
        Arithmetic::template from_registers<Term, Layer::width>(sums[0], left + 4 * (stage * stage_parts + part),
                                                                weight_descriptor<Layer, Term>(right, part));
      }
      wgmma_commit();
      if (stage > 0) wgmma_wait<1>(), release_weights(last);
      last = weight_;
      weight_.advance();
    }
    meanwhile();
    await_products(sums);
    release_weights(last);
  }

  char* memory_;
  Rings& rings_;
  Buffers buffers_;
  u32 warp_;
  RowPosition row_;
  WeightPosition weight_;
};

}  // namespace weft::device
