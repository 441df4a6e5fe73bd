// Matmuls on tensor cores, grouped or not.
//
// A block stays on its multiprocessor and takes every n-th tile. Its last warpgroup loads the factors into a ring, and
// runs ahead into the next tile while the others, the consumers, multiply and store. In the cooperative form they
// share each tile's rows. In the ping-pong form two take tiles by turns, so that one stores while the other multiplies.
//
// A cluster makes `cluster_m` x `cluster_n` neighbouring tiles, and loads what they share once. With `splits` it has
// that many blocks for each tile, which divide k. See splits.cuh.
//
// A block-scaled weight takes the transposed form of packed_product.cuh, in which the consumers share the columns.
#pragma once

#include "weft/device/gemm/epilogue.cuh"
#include "weft/device/gemm/loaders.cuh"
#include "weft/device/gemm/splits.cuh"
#include "weft/device/pipeline.cuh"
#include "weft/device/ptx/setmaxnreg.cuh"

namespace weft::device {

// Config:
//   T, height, width   the factors' type, and a tile's size, with the columns of all `sets` of weights
//   depth, packed_bits the elements of k in a stage, which may not fill its lines, and the size of a packed weight's
//   line_bytes         128, or 64 if a stage is no deeper and each loader makes one box of TMA
//   has_constant_weights(at)    no earlier kernel writes the right factor, so it is loaded before the wait for those
//   consumers, slabs   each consumer makes `slabs` times 64 rows. Of a lower tile, the rest is made of stray data
//   ping_pong, cluster_m, cluster_n, splits, has_inbox, band, stages
//   uses_wgmma, lag    at a lag of 1 a product starts before the last has ended, which holds one more stage
//   panel, has_whole_panels, lookahead    see epilogue.cuh
//   producer_registers, consumer_registers, prefetch_output_map(at)
// Product: see warpgroup.cuh, bytes.cuh for 8-bit factors, or packed_product.cuh.
template <class Problem, class Config, class LoadA, class LoadB, class Epilogue,
          class Product = HalfProduct<Config, LoadA::in_k, LoadB::in_k>>
class Gemm {
 public:
  template <class Arguments>
  static DEVICE void run(const Arguments& at) {
    DYNAMIC_SHARED(memory, ring_offset + sizeof(Shared) + Config::stages * Scales::count * sizeof(f32));
    Shared& shared = *reinterpret_cast<Shared*>(memory + ring_offset);
    const u32 warp = shuffle_uniform(thread_index() / 32);
    if (warp == consumer_warps) LoadA::prepare(at), LoadB::prepare(at);
    shared.ring.init((tma_bytes > 0 ? 1 : 0) + (has_copies ? 128 : 0) + Scales::warps,
                     Config::ping_pong ? 4 : consumer_warps);
    if (Config::ping_pong && thread_index() == 0)
      EACH(each, 2) mbarrier_init(&shared.signals[each], 4);
    if (Config::splits > 1 && thread_index() < consumer_warps) mbarrier_init(&shared.signals[thread_index()], 1);
    if constexpr (tma_bytes > 0) fence_proxy_async();
    if constexpr (cluster > 1) {
      cluster_barrier_relaxed();
    } else {
      barrier();
    }

    if (warp >= consumer_warps) {
      if constexpr (moves_registers) setmaxnreg_dec<Config::producer_registers>();
      if (has_copies || Scales::warps > 0 || warp == consumer_warps) produce(at, shared.ring, warp == consumer_warps);
      Splits::await_rings();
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
  static constexpr int left_bytes =
      Config::height * (is_transposed ? depth * sizeof(typename Config::T) : Config::line_bytes);
  static constexpr int right_bytes =
      Config::width * (is_transposed ? depth * Config::packed_bits / 8 : Config::line_bytes);
  using Sums = Sum[Config::slabs][slab_sums];

  static constexpr int peers = Config::cluster_m * Config::cluster_n, cluster = peers * Config::splits;
  static constexpr int consumer_warps = 4 * Config::consumers, set_width = Config::width / Config::sets;
  static constexpr int staging_bytes = consumer_warps * Epilogue::bytes_per_warp;
  static constexpr int tma_bytes = LoadA::uses_tma * left_bytes + LoadB::uses_tma * right_bytes;
  static constexpr bool has_copies = !LoadA::uses_tma || !LoadB::uses_tma;
  static constexpr bool starts_early = !has_copies && Problem::grouping == Grouping::none && !is_transposed;
  static constexpr bool moves_registers = Config::producer_registers < Config::consumer_registers;

  using Scheduler =
      TileScheduler<Problem, Config::height * Config::cluster_m, set_width * Config::cluster_n, Config::band>;

  struct Stage {
    char left[left_bytes], right[right_bytes];
  };
  using Ring = Pipeline<Stage, Config::stages, peers>;
  using Position = typename Ring::Position;
  using Splits = SplitSums<Config, Sum, slab_sums>;

  // Shared memory has the epilogue's buffers, any inbox, and then `Shared`.
  static constexpr int inbox_bytes = Config::has_inbox ? Splits::bytes : 0, ring_offset = staging_bytes + inbox_bytes;
  static_assert(Config::has_inbox || Splits::bytes <= Config::stages * sizeof(Stage));

  struct Shared {
    Ring ring;
    // mbarriers: a ping-pong consumer may multiply, or a warp has the sums of the other splits
    u64 signals[Config::splits > 1 ? consumer_warps : 2];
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
      if constexpr (Config::height % slab_rows != 0 && !is_transposed)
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

  // Starts on the first tile's weights while the kernel before still runs. Returns how many stages get theirs. Those of
  // as many more are brought into L2.
  template <class Arguments>
  static DEVICE u32 fetch_weights(const Arguments& at, Ring& ring, bool is_first_warp) {
    Tile tile;
    if (!(starts_early ? Walk().next(at, tile) : guess_first_tile(at, tile))) return 0;
    const LoadB right(at, {tile.batch, tile.first_n, Problem::n(at), tile.end_k});
    const u32 loaded =
        starts_early && Config::has_constant_weights(at) ? minimum(steps_of(tile), u32(Config::stages)) : 0;
    if (LoadB::uses_tma && !(is_first_warp && elect_one())) return loaded;
    if constexpr (starts_early) {
#pragma unroll 1
      for (Position position; position.stage < loaded; ++position.stage) {
        mbarrier_expect_tx(ring.full(position), right_bytes);
        right.load(at, ring[position].right, tile.first_k + position.stage * depth, ring.full(position));
      }
    }
#pragma unroll 1
    for (u32 step = loaded; tile.first_m == 0 && step < minimum(steps_of(tile), loaded + Config::stages); ++step)
      right.prefetch(at, tile.first_k + step * depth);
    return loaded;
  }

  template <class Arguments>
  static DEVICE void produce(const Arguments& at, Ring& ring, bool is_first_warp) {
    u32 loaded = fetch_weights(at, ring, is_first_warp);
    warp_barrier();
    // Finding a tile takes divisions. Unless it reads memory too, the first is found before the wait.
    Walk walk;
    Tile tile;
    if constexpr (!starts_early) await_earlier_kernels();
    bool has_tile = walk.next(at, tile);
    if constexpr (starts_early) await_earlier_kernels();
    Position position;
    for (; has_tile; has_tile = walk.next(at, tile)) {
      const LoadA left(at, {tile.batch, tile.first_m, tile.end_m, tile.end_k});
      const LoadB right(at, {tile.batch, tile.first_n, Problem::n(at), tile.end_k});
      [[maybe_unused]] Scales scales(at, tile);
#pragma unroll 1
      for (Index k = tile.first_k; k < tile.end_k; k += depth, position.advance()) {
        Stage& stage = ring.acquire(position);
        u64* const full = ring.full(position);
        const bool has_weights = loaded > 0;
        if (has_weights) --loaded;
        if constexpr (tma_bytes > 0) {
          if (is_first_warp && elect_one()) {
            mbarrier_arrive_expect_tx(full, has_weights ? left_bytes : tma_bytes);
            if (LoadB::uses_tma && !has_weights) right.load(at, stage.right, k, full);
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
    if (warp == 0) Config::prefetch_output_map(at);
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
      if (!Product::fills_registers && Splits::collects(warp)) epilogue.start(at, tile);

      // The first consumer's first wait returns at once.
      if constexpr (Config::ping_pong) mbarrier_wait(&shared.signals[consumer], (count / 2 + consumer + 1) % 2);
      const auto pass_turn = [&] {
        if constexpr (Config::ping_pong) mbarrier_arrive_as_warp(&shared.signals[1 - consumer]);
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
      if (Product::fills_registers && Splits::collects(warp)) epilogue.start(at, tile);
      if constexpr (Config::splits > 1) {
        Splits::await_rings();
        if (!is_transposed && tile.first_m >= tile.end_m) break;
        Splits::add(sums, static_cast<char*>(shared.ring.memory()) - inbox_bytes, &shared.signals[warp], warp);
      }
      if (Splits::collects(warp)) epilogue.finish(at, tile, sums);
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
        product.start(sums, stage.left + first_line * Config::line_bytes, stage.right, starts_at_zero || step > 0);
        product.template wait<Config::lag>();
        if (Config::lag == 0 || step > 0) ring.release(Config::lag == 0 ? position : last);
      }
      after_last_start();
      product.finish(sums);
      if (Config::lag > 0 && steps > 0) ring.release(last);
    }
  }
};

}  // namespace weft::device
