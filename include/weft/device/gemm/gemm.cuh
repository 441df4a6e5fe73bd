// Matmuls on tensor cores, grouped or not.
//
// A block stays on its multiprocessor and takes every n-th tile. Its last warpgroup loads the factors into a ring, and
// runs ahead into the next tile while the others, the consumers, multiply and store. In the cooperative form they
// share each tile's rows. In the ping-pong form two take tiles by turns, so that one stores while the other multiplies.
//
// A cluster makes `cluster_m` x `cluster_n` neighbouring tiles, and loads what they share once. With `splits` it has
// that many blocks for each tile, which divide k and add their sums in a fixed order. So results repeat bit for bit.
//
// A block-scaled weight takes the transposed form of packed_product.cuh, in which the consumers share the columns.
#pragma once

#include "weft/device/gemm/epilogue.cuh"
#include "weft/device/gemm/loaders.cuh"
#include "weft/device/pipeline.cuh"
#include "weft/device/ptx/setmaxnreg.cuh"

namespace weft::device {

// Config:
//   T, height, width   the factors' type, and a tile's size, with the columns of all `sets` of weights
//   depth, packed_bits the elements of k in a stage, and the size of those of a packed weight
//   consumers, slabs   each consumer makes `slabs` times 64 rows. Of a lower tile, the rest is made of stray data
//   ping_pong, cluster_m, cluster_n, splits, band, stages
//   uses_wgmma, lag    at a lag of 1 a product starts before the last has ended, which holds one more stage
//   panel, has_whole_panels, lookahead    see epilogue.cuh
//   producer_registers, consumer_registers
// Product: see warpgroup.cuh, bytes.cuh for 8-bit factors, or packed_product.cuh.
template <class Problem, class Config, class LoadA, class LoadB, class Epilogue,
          class Product = HalfProduct<Config, LoadA::in_k, LoadB::in_k>>
class Gemm {
 public:
  template <class Arguments>
  static DEVICE void run(const Arguments& at) {
    DYNAMIC_SHARED(memory, staging_bytes + sizeof(Shared) + Config::stages * Scales::count * sizeof(f32));
    Shared& shared = *reinterpret_cast<Shared*>(memory + staging_bytes);
    const u32 warp = shuffle_uniform(thread_index() / 32);
    if (warp == consumer_warps) LoadA::prepare(at), LoadB::prepare(at);
    shared.ring.init((tma_bytes > 0 ? 1 : 0) + (has_copies ? 128 : 0) + Scales::warps,
                     Config::ping_pong ? 4 : consumer_warps);
    if (Config::ping_pong && thread_index() == 0)
      EACH(each, 2) mbarrier_init(&shared.turns[each], 4);
    if constexpr (tma_bytes > 0) fence_proxy_async();
    if constexpr (peers > 1) {
      cluster_barrier_relaxed();
    } else {
      barrier();
    }

    if (warp >= consumer_warps) {
      if constexpr (moves_registers) setmaxnreg_dec<Config::producer_registers>();
      if (has_copies || Scales::warps > 0 || warp == consumer_warps) produce(at, shared.ring, warp == consumer_warps);
      if constexpr (Config::splits > 1) cluster_barrier_relaxed(), cluster_barrier();  // those of `add_splits`
    } else {
      if constexpr (moves_registers) setmaxnreg_inc<Config::consumer_registers>();
      consume(at, shared, Epilogue(memory + warp * Epilogue::bytes_per_warp), warp);
    }
  }

 private:
  using Index = typename Problem::Index;
  using Tile = GemmTile<Index>;
  using Sum = typename Product::Sum;
  using Scales = typename Product::Staged;

  static constexpr bool is_transposed = Product::is_transposed;
  static constexpr int slab_sums = (is_transposed ? Config::height : Config::width) / 2, depth = Config::depth;
  static constexpr int left_bytes = Config::height * depth * sizeof(typename Config::T);
  static constexpr int right_bytes = Config::width * (is_transposed ? depth * Config::packed_bits / 8 : line_bytes);
  using Sums = Sum[Config::slabs][slab_sums];

  static constexpr int peers = Config::cluster_m * Config::cluster_n, cluster = peers * Config::splits;
  static constexpr int consumer_warps = 4 * Config::consumers, set_width = Config::width / Config::sets;
  static constexpr int staging_bytes = consumer_warps * Epilogue::bytes_per_warp;
  static constexpr int tma_bytes = LoadA::uses_tma * left_bytes + LoadB::uses_tma * right_bytes;
  static constexpr bool has_copies = !LoadA::uses_tma || !LoadB::uses_tma;
  static constexpr bool moves_registers = Config::producer_registers < Config::consumer_registers;

  using Scheduler =
      TileScheduler<Problem, Config::height * Config::cluster_m, set_width * Config::cluster_n, Config::band>;

  struct Stage {
    char left[left_bytes], right[right_bytes];
  };
  using Ring = Pipeline<Stage, Config::stages, peers>;
  using Position = typename Ring::Position;

  struct Shared {
    Ring ring;
    u64 turns[2];  // mbarriers: a ping-pong consumer may multiply
  };

  // The tiles of this block, or its parts of them, in order.
  class Walk {
   public:
    template <class Arguments>
    DEVICE bool next(const Arguments& at, Tile& tile) {
      if (!scheduler_.find(at, number_, tile)) return false;
      number_ += block_count() / cluster;
      const u32 rank = block_index() % cluster;
      tile.first_m += rank % Config::cluster_m * Config::height;
      tile.first_n += rank % peers / Config::cluster_m * set_width;
      if constexpr (Config::height < slab_rows && !is_transposed)
        tile.end_m = minimum(tile.end_m, Index(tile.first_m + Config::height));
      if constexpr (Config::splits > 1) {
        const Index share = (steps_of(tile) + Config::splits - 1) / Config::splits * depth;
        tile.first_k = rank / peers * share;
        tile.end_k = minimum(tile.end_k, Index(tile.first_k + share));
      }
      return true;
    }

   private:
    Scheduler scheduler_;
    Index number_ = block_index() / cluster;
  };

  // Those of a stage. They lie behind `Shared`.
  static DEVICE f32* scales_of(Ring& ring, Position position) {
    return reinterpret_cast<f32*>(static_cast<Shared*>(ring.memory()) + 1) + position.stage * Scales::count;
  }

  static DEVICE u32 steps_of(const Tile& tile) { return (tile.end_k - tile.first_k + depth - 1) / depth; }

  // The first tile, if its weights are worth fetching while the kernel before still runs. With few rows the time is
  // that of reading them. The counts are not known yet, but if no group is empty or taller than a tile, groups and
  // tiles correspond.
  template <class Arguments>
  static DEVICE bool guess_first_tile(const Arguments& at, Tile& tile) {
    if constexpr (Problem::grouping == Grouping::rows) {
      const Index across = Scheduler::across(at) * Config::cluster_n;
      tile = {block_index() / across, 0, 0, block_index() % across * set_width, 0, Problem::k(at)};
      return Problem::m(at) / Config::height < Problem::batches(at) && tile.batch < Problem::batches(at);
    } else {
      return Problem::grouping == Grouping::none && Walk().next(at, tile) && tile.first_m == 0;
    }
  }

  template <class Arguments>
  static DEVICE void prefetch_weights(const Arguments& at, bool is_first_warp) {
    Tile tile;
    if (!guess_first_tile(at, tile)) return;
    const LoadB right(at, {tile.batch, tile.first_n, Problem::n(at), tile.end_k});
    if (LoadB::uses_tma && !(is_first_warp && elect_one())) return;
#pragma unroll 1
    for (u32 step = 0; step < minimum(steps_of(tile), u32(Config::stages)); ++step)
      right.prefetch(at, tile.first_k + step * depth);
  }

  template <class Arguments>
  static DEVICE void produce(const Arguments& at, Ring& ring, bool is_first_warp) {
    prefetch_weights(at, is_first_warp);
    warp_barrier();
    await_earlier_kernels();
    Walk walk;
    Position position;
    for (Tile tile; walk.next(at, tile);) {
      const LoadA left(at, {tile.batch, tile.first_m, tile.end_m, tile.end_k});
      const LoadB right(at, {tile.batch, tile.first_n, Problem::n(at), tile.end_k});
      [[maybe_unused]] Scales scales(at, tile);
#pragma unroll 1
      for (Index k = tile.first_k; k < tile.end_k; k += depth, position.advance()) {
        Stage& stage = ring.acquire(position);
        u64* const full = ring.full(position);
        if constexpr (tma_bytes > 0) {
          if (is_first_warp && elect_one()) {
            mbarrier_arrive_expect_tx(full, tma_bytes);
            if constexpr (LoadB::uses_tma) right.load(at, stage.right, k, full);
            if constexpr (LoadA::uses_tma) left.load(at, stage.left, k, full);
          }
        }
        if constexpr (!LoadB::uses_tma) right.load(at, stage.right, k, full);
        if constexpr (!LoadA::uses_tma) left.load(at, stage.left, k, full);
        if constexpr (has_copies) cp_async_mbarrier_arrive(full);
        if constexpr (Scales::warps > 0) scales.load(at, scales_of(ring, position), k, full);
      }
    }
    if constexpr (has_copies) cp_async_wait_all();
    ring.drain(position);
  }

  template <class Arguments>
  static DEVICE void consume(const Arguments& at, Shared& shared, Epilogue epilogue, u32 warp) {
    constexpr int own_lines = Config::slabs / (is_transposed ? Config::sets : 1) * slab_rows;
    const u32 consumer = warp / 4, first_line = Config::ping_pong ? 0 : consumer * own_lines;
    const u32 warp_line = first_line + warp % 4 * 16;
    if constexpr (is_transposed) {
      if (Tile first; guess_first_tile(at, first)) Product::prefetch(at, first, warp_line);
    }
    await_earlier_kernels();
    Walk walk;
    Position position;
    u32 count = 0;
    for (Tile tile; walk.next(at, tile); ++count) {
      const u32 steps = steps_of(tile);
      if (Config::ping_pong && count % 2 != consumer) {
        position.skip(steps);
        continue;
      }
      const bool has_rows = is_transposed || tile.first_m + first_line < tile.end_m;
      Product product = product_for(at, tile, warp_line);
      (is_transposed ? tile.first_n : tile.first_m) += warp_line;
      if constexpr (!Product::fills_registers) epilogue.start(at, tile);

      // The first consumer's first wait returns at once.
      if constexpr (Config::ping_pong) mbarrier_wait(&shared.turns[consumer], (count / 2 + consumer + 1) % 2);
      const auto pass_turn = [&] {
        if constexpr (Config::ping_pong) mbarrier_arrive_as_warp(&shared.turns[1 - consumer]);
      };
      Sums sums;
      if (!has_rows && Config::splits == 1) {
#pragma unroll 1
        for (u32 step = 0; step < steps; ++step, position.advance())
          shared.ring.wait(position), shared.ring.release(position);
        pass_turn();
        continue;
      }
      multiply(product, sums, shared.ring, position, steps, is_transposed ? 0 : first_line, pass_turn);
      if constexpr (Product::fills_registers) epilogue.start(at, tile);
      if (add_splits(sums, shared.ring, warp)) epilogue.finish(at, tile, sums);
    }
    epilogue.drain();
  }

  template <class Arguments>
  static DEVICE Product product_for(const Arguments& at, const Tile& tile, u32 warp_line) {
    if constexpr (is_transposed) {
      return Product(at, tile, warp_line);
    } else {
      return Product();
    }
  }

  template <class Callback>
  static DEVICE void multiply(Product& product, Sums& sums, Ring& ring, Position& position, u32 steps, u32 first_line,
                              const Callback& after_last_start) {
    // A group may be empty. Integers that started undefined would keep their registers beside the floats made of them.
    constexpr bool starts_at_zero = Problem::grouping != Grouping::none || Product::promotes || same<Sum, i32>;
    if constexpr (starts_at_zero)
      EACH(slab, Config::slabs)
        EACH(i, slab_sums) sums[slab][i] = 0;
    const auto await = [&](Position next) -> const Stage& {
      const Stage& stage = ring.wait(next);
      if constexpr (has_copies && Config::uses_wgmma) fence_proxy_async();
      return stage;
    };
    if constexpr (Product::promotes) {
      product.multiply(sums, ring, position, steps, first_line, await,
                       [&](Position of) { return scales_of(ring, of); });
      after_last_start();
    } else {
      Position last = position;
#pragma unroll 1
      for (u32 step = 0; step < steps; ++step, last = position, position.advance()) {
        const Stage& stage = await(position);
        product.start(sums, stage.left + first_line * line_bytes, stage.right, starts_at_zero || step > 0);
        product.template wait<Config::lag>();
        if (Config::lag == 0 || step > 0) ring.release(Config::lag == 0 ? position : last);
      }
      after_last_start();
      product.finish(sums);
      if (Config::lag > 0 && steps > 0) ring.release(last);
    }
  }

  // Warp w of the split w % splits collects that warp's sums from the others, through the memory of its ring. Returns
  // whether this warp has the totals. A block that splits makes only one tile.
  static DEVICE bool add_splits(Sums& sums, Ring& ring, u32 warp) {
    if constexpr (Config::splits == 1) {
      return true;
    } else {
      constexpr int splits = Config::splits, vectors = slab_sums / 4;
      using Parcel = Lanes<Sum, 4>[Config::slabs][vectors][32];
      static_assert((consumer_warps + splits - 1) / splits * (splits - 1) * sizeof(Parcel) <=
                    Config::stages * sizeof(Stage));
      Parcel* const parcels = static_cast<Parcel*>(ring.memory()) + warp / splits * (splits - 1);
      const u32 lane = thread_index() % 32, split = cluster_rank() / peers, owner = warp % splits;

      cluster_barrier_relaxed();  // no ring is read any more
      if (split != owner) {
        EACH(slab, Config::slabs)
          EACH(vector, vectors) {
            st_remote_v4(&parcels[split - (split > owner)][slab][vector][lane], owner * peers + cluster_rank() % peers,
                         sums[slab] + 4 * vector);
          }
      }
      cluster_barrier();
      if (split != owner) return false;
#pragma unroll 1
      for (int other = 0; other < splits - 1; ++other) {
        EACH(slab, Config::slabs)
          EACH(vector, vectors) {
            const Lanes<Sum, 4> part = parcels[other][slab][vector][lane];
            EACH(i, 4) sums[slab][4 * vector + i] += part[i];
          }
      }
      return true;
    }
  }
};

}  // namespace weft::device
