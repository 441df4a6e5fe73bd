// Convolutions of stride 1 that load each pixel once, and not once for each tap. They need sm_90a.
//
// A slab is 8 x 8 pixels of the result, or 64 in a row. Its patch is the pixels that it reads, which TMA copies with a
// swizzled line for each. The swizzle depends on the address alone, so a tap is only another start for wgmma's
// descriptor, whose stride between groups of 8 rows is the patch's pitch.
//
// A block keeps one tile of filters, and each of its consumers takes every n-th slab. The consumers share a ring of
// filters, which is loaded only once if it can hold them all. Several convolutions of one image, the branches, share
// the patches. A shortcut is a convolution of one tap on another image, whose products go into the same sums.
#pragma once

#include "weft/device/gemm/warpgroup.cuh"
#include "weft/device/patch/depthwise.cuh"
#include "weft/device/pipeline.cuh"
#include "weft/device/ptx/fence.cuh"
#include "weft/device/ptx/setmaxnreg.cuh"
#include "weft/device/ptx/tma.cuh"

namespace weft::device {

struct NoShortcut {
  static constexpr int chunks = 0;
};

// Source:
//   image(at)                   a tensor map of {channel, x, y, sample} whose box is a patch
//   pitch, patch_lines, padding_y, padding_x    a patch's width and size, and how far it starts before its slab
//   chunks, depth               a patch holds `depth` of the channels
// Config: a Source, and
//   T, slab_width
//   slab_counts(at)             a Pixel of the samples, and the slabs down and across each
//   has_constant_weights(at)    no earlier kernel writes the filters, so they are loaded before the wait for those
//   groups, channels            those of a group
//   tiles                       of filters, in each group
//   consumers, slabs            each consumer makes `slabs` at a time
//   rounds                      how often it does at most
//   patch_stages                for each consumer
//   filter_stages, filter_bytes, is_resident
//   takes_turns                 one consumer multiplies while the others store. It needs resident filters
//   width, staging_bytes        of all branches, and for each warp
//   producer_registers, consumer_registers
// Branch:
//   map(at)                     of {channel, filter, tap}, whose box is a tile's filters at one tap
//   weight(at), lines           its address, and how many lines of 64 elements it has
//   filters, width, first_sum   those of a group and of a tile, and where its sums start among all
//   taps, taps_x, stage_taps    how many there are in all, in a row, and in a stage
//   first_line, step_y, step_x  where in the patch the first tap reads, and the lines from one to the next
//   Output                      see epilogue.cuh
// Depthwise: NoDepthwise, or one that makes the image from the patches. See depthwise.cuh.
// Shortcut:  NoShortcut, or both a Source and a Branch without an Output.
template <class Config, class Depthwise, class Shortcut, class... Branches>
class PatchConvolution {
 public:
  template <class Arguments>
  static DEVICE void run(const Arguments& at) {
    DYNAMIC_SHARED(memory, sizeof(Shared));
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const u32 warp = shuffle_uniform(thread_index() / 32);
    if (warp == consumer_warps && elect_one()) {
      prefetch_tensor_map(&Config::image(at));
      (prefetch_tensor_map(&Branches::map(at)), ...);
    }
    shared.patches.init(1, 4);
    shared.filters.init(1, consumer_warps);
    if (Config::takes_turns && thread_index() == 0)
      EACH(each, Config::consumers) mbarrier_init(&shared.turns[each], 4);
    if (Depthwise::exists && thread_index() == 0) mbarrier_init(&shared.has_weights, consumer_warps);
    fence_proxy_async();
    barrier();

    if (warp >= consumer_warps) {
      if constexpr (moves_registers) setmaxnreg_dec<Config::producer_registers>();
      const bool starts_early = warp == consumer_warps && Config::has_constant_weights(at);
      if (!starts_early) await_earlier_kernels();
      if (warp == consumer_warps) {
        load_filters(at, shared.filters);
      } else if (warp <= consumer_warps + Config::consumers) {
        load_patches(at, shared.patches, warp - consumer_warps - 1);
      }
    } else {
      if constexpr (moves_registers) setmaxnreg_inc<Config::consumer_registers>();
      (prefetch_weight<Branches>(at), ...);
      await_earlier_kernels();
      if constexpr (Depthwise::exists) {
        Depthwise::template load<32 * consumer_warps>(at, shared.weights);
        mbarrier_arrive_as_warp(&shared.has_weights);
        mbarrier_wait(&shared.has_weights, 0);
      }
      consume(at, shared, warp);
    }
  }

 private:
  using Index = typename Config::Index;
  using Sums = f32[Config::slabs][Config::width / 2];

  static constexpr int consumer_warps = 4 * Config::consumers;
  static constexpr int slab_width = Config::slab_width, slab_height = slab_rows / slab_width;
  static constexpr u32 columns = Config::groups * Config::tiles;
  static constexpr int steps = Config::chunks * ((Branches::taps / Branches::stage_taps) + ...) + Shortcut::chunks;
  static constexpr bool moves_registers = Config::producer_registers < Config::consumer_registers;
  static_assert(Config::consumers <= 3 && (Config::is_resident || !Config::takes_turns));

  struct PatchStage {
    char of[Config::slabs][(Config::patch_lines + 7) / 8 * 8 * line_bytes];
  };
  struct FilterStage {
    char lines[Config::filter_bytes];
  };
  // Consumer c has the stages c, c + consumers, and so on.
  using Patches = Pipeline<PatchStage, Config::consumers * Config::patch_stages>;
  using Filters = Pipeline<FilterStage, Config::filter_stages>;

  struct Shared {
    alignas(1024) Patches patches;
    u64 turns[Config::consumers];  // mbarriers: a consumer may multiply
    u64 has_weights;               // an mbarrier
    alignas(1024) Filters filters;
    typename Depthwise::Weights weights;
    alignas(128) char staging[consumer_warps][Config::staging_bytes];
  };

  // The block's tile of filters, among those of all groups.
  static DEVICE u32 column() { return block_index() % columns; }

  template <class Branch>
  static DEVICE FilterRange<Index> filters_of() {
    const Index start = Index(column() / Config::tiles) * Branch::filters;
    return {start + column() % Config::tiles * Branch::width, start + Branch::filters};
  }

  // The slabs of the last round go to the first consumers of all blocks.
  static DEVICE Index first_slab(u32 round, u32 consumer) {
    const u32 own = block_index() / columns;
    return ((Index(round) * Config::consumers + consumer) * (block_count() / columns) + own) * Config::slabs;
  }

  template <class Arguments>
  static DEVICE bool has_slabs(const Arguments& at, u32 round, u32 consumer) {
    const Pixel<Index> counts = Config::slab_counts(at);
    return round < Config::rounds && first_slab(round, consumer) < counts.sample * counts.y * counts.x;
  }

  // The first pixel of each slab that a consumer makes at a time, or of a warp's part of it.
  struct Corners {
    Pixel<Index> of[Config::slabs];

    template <class Arguments>
    DEVICE Corners(const Arguments& at, Index first, u32 warp = 0) {
      const Pixel<Index> counts = Config::slab_counts(at);
      EACH(slab, Config::slabs) {
        const Index row = (first + slab) / counts.x;
        of[slab] = {row / counts.y, row % counts.y * slab_height + warp % 4 * 16 / slab_width,
                    (first + slab) % counts.x * slab_width + warp % 4 * 16 % slab_width};
      }
    }
  };

  template <class Arguments>
  static DEVICE void load_patches(const Arguments& at, Patches& ring, u32 consumer) {
    typename Patches::Position position = {consumer};
#pragma unroll 1
    for (u32 round = 0; has_slabs(at, round, consumer); ++round) {
      const Corners corners(at, first_slab(round, consumer));
      load_chunks<Config>(at, ring, position, corners);
      if constexpr (Shortcut::chunks > 0) load_chunks<Shortcut>(at, ring, position, corners);
    }
  }

  template <class Source, class Arguments>
  static DEVICE void load_chunks(const Arguments& at, Patches& ring, typename Patches::Position& position,
                                 const Corners& corners) {
    const int first_channel = int(column() / Config::tiles * Config::channels);
#pragma unroll 1
    for (int chunk = 0; chunk < Source::chunks; ++chunk, position.skip(Config::consumers)) {
      PatchStage& stage = ring.acquire(position);
      if (!elect_one()) continue;
      mbarrier_arrive_expect_tx(ring.full(position), Config::slabs * Source::patch_lines * line_bytes);
      EACH(slab, Config::slabs) {
        const Pixel<Index>& corner = corners.of[slab];
        tma_load(stage.of[slab], &Source::image(at), first_channel + chunk * Source::depth,
                 int(corner.x) * Depthwise::stride_x - Source::padding_x,
                 int(corner.y) * Depthwise::stride_y - Source::padding_y, int(corner.sample), ring.full(position));
      }
    }
  }

  // Into L2, while the kernel before still runs. The consumers of all blocks share the work.
  template <class Branch, class Arguments>
  static DEVICE void prefetch_weight(const Arguments& at) {
    constexpr u32 threads = 32 * consumer_warps;
#pragma unroll 1
    for (Index line = block_index() * threads + thread_index(); line < Branch::lines; line += block_count() * threads)
      prefetch(Branch::weight(at) + line * line_elements);
  }

  template <class Arguments>
  static DEVICE void load_filters(const Arguments& at, Filters& ring) {
    typename Filters::Position position;
#pragma unroll 1
    for (u32 round = 0; Config::is_resident ? round == 0 : has_slabs(at, round, 0); ++round) {
#pragma unroll 1
      for (int chunk = 0; chunk < Config::chunks; ++chunk)
        (load_taps<Branches>(at, ring, position, chunk * Config::depth), ...);
      if constexpr (Shortcut::chunks > 0) {
#pragma unroll 1
        for (int chunk = 0; chunk < Shortcut::chunks; ++chunk)
          load_taps<Shortcut>(at, ring, position, chunk * Shortcut::depth);
      }
    }
  }

  template <class Branch, class Arguments>
  static DEVICE void load_taps(const Arguments& at, Filters& ring, typename Filters::Position& position, int channel) {
    constexpr int tap_bytes = Branch::width * line_bytes;
#pragma unroll 1
    for (int first = 0; first < Branch::taps; first += Branch::stage_taps, position.advance()) {
      char* const lines = ring.acquire(position).lines;
      if (!elect_one()) continue;
      mbarrier_arrive_expect_tx(ring.full(position), Branch::stage_taps * tap_bytes);
      EACH(tap, Branch::stage_taps) {
        tma_load(lines + tap * tap_bytes, &Branch::map(at), channel, int(filters_of<Branch>().first), first + tap,
                 ring.full(position));
      }
    }
  }

  // A consumer's way through the ring of filters. A stage is released once the products after it have started.
  class FilterReader {
   public:
    DEVICE explicit FilterReader(Filters& ring) : ring_(ring) {}

    DEVICE const char* wait() { return ring_.wait(position_).lines; }

    DEVICE void advance(bool follows_products) {
      if constexpr (!Config::is_resident) {
        wgmma_wait<1>();
        if (follows_products) ring_.release(last_);
      }
      last_ = position_;
      position_.advance();
      if constexpr (Config::is_resident) position_.phase = 0;
    }

    // All products have ended.
    DEVICE void finish() {
      if constexpr (!Config::is_resident) ring_.release(last_);
    }

    // For a round in which only other consumers have slabs.
    DEVICE void skip_round() {
#pragma unroll 1
      for (int step = 0; step < steps; ++step, position_.advance()) ring_.wait(position_), ring_.release(position_);
    }

   private:
    Filters& ring_;
    typename Filters::Position position_, last_;
  };

  // For 16 channels of the 64 pixels that a tap reads, of which the first is in `line`.
  template <class Source>
  static DEVICE u64 patch_descriptor(const char* patch, u32 line, u32 part) {
    constexpr u64 more_lines = slab_width == 8 ? Source::pitch - 8 : 0;  // between groups of 8 rows
    return factor_descriptor<true>(patch, line, part) + (more_lines * line_bytes / 16 << 32);
  }

  template <class Source, class Branch>
  static DEVICE void multiply(Sums& sums, const PatchStage& patches, FilterReader& filters, bool accumulates) {
#pragma unroll 1
    for (u32 first = 0; first < Branch::taps; first += Branch::stage_taps) {
      const char* const lines = filters.wait();
      wgmma_fence();
      EACH(own, Branch::stage_taps) {
        const u32 tap = first + own;
        const u32 line =
            Branch::first_line + tap / Branch::taps_x * Branch::step_y + tap % Branch::taps_x * Branch::step_x;
        EACH(part, Source::depth / 16)
          EACH(slab, Config::slabs) {
            Wgmma<Branch::width>::template shared<same<typename Config::T, bf16>, false, false>(
                sums[slab] + Branch::first_sum, patch_descriptor<Source>(patches.of[slab], line, part),
                factor_descriptor<true>(lines, own * Branch::width, part), accumulates || tap > 0 || part > 0);
          }
      }
      wgmma_commit();
      filters.advance(Branch::first_sum > 0 || first > 0);
    }
  }

  // The same for the one tap after a depthwise convolution.
  template <class Arguments>
  static DEVICE void multiply_depthwise(const Arguments& at, Sums& sums, const Shared& shared,
                                        const PatchStage& patches, FilterReader& filters, const Corners& corners,
                                        int chunk) {
    constexpr int parts = Config::depth / 16;
    u32 left[parts][Config::slabs][4];
    EACH(part, parts)
      EACH(slab, Config::slabs) {
        Depthwise::make(at, left[part][slab], shared.weights, patches.of[slab], corners.of[slab], chunk * parts + part,
                        part);
        EACH(word, 4) wgmma_pin(left[part][slab][word]);
      }
    const char* const lines = filters.wait();
    wgmma_fence();
    EACH(part, parts)
      EACH(slab, Config::slabs) {
        Wgmma<Config::width>::template registers<same<typename Config::T, bf16>, false>(
            sums[slab], left[part][slab], factor_descriptor<true>(lines, 0, part), chunk > 0 || part > 0);
      }
    wgmma_commit();
    filters.advance(false);
  }

  // One branch's epilogue for a warp's 16 pixels of each slab. A panel's loads start while the one before is staged,
  // and the first's before the products.
  template <class Branch>
  class Results {
   public:
    template <class Arguments>
    DEVICE Results(const Arguments& at, const Corners& corners) : inputs_(load(at, corners, 0)) {}

    template <class Arguments>
    DEVICE void finish(const Arguments& at, const Corners& corners, const Sums& sums, char* lines) {
      EACH(index, Config::slabs * panels) {
        const typename Epilogue::Inputs inputs = inputs_;
        if (index + 1 < Config::slabs * panels) inputs_ = load(at, corners, index + 1);
        const Pixel<Index>& corner = corners.of[index / panels];
        const Pixel<Index> pixels[] = {pixel_at(corner, 0), pixel_at(corner, 1)};
        const FilterRange<Index> filters = filters_of<Branch>().from(index % panels * panel);
        Epilogue::stage(at, pixels, filters, inputs,
                        sums[index / panels] + Branch::first_sum + index % panels * panel / 2, lines);
        if constexpr (Epilogue::is_staged) {
          warp_barrier();
          Epilogue::template drain<32, 16 / warp_width, warp_width>(at, corner, filters, lines);
          warp_barrier();
        }
      }
    }

   private:
    using Epilogue = PanelEpilogue<typename Branch::Output>;
    static constexpr int panel = Branch::Output::panel, panels = Branch::width / panel;
    static constexpr int warp_width = slab_width == 8 ? 8 : 16;

    static DEVICE Pixel<Index> pixel_at(const Pixel<Index>& corner, int lower) {
      return corner.moved(lower * 8 / warp_width, lower * 8 % warp_width + thread_index() % 32 / 4);
    }

    template <class Arguments>
    static DEVICE typename Epilogue::Inputs load(const Arguments& at, const Corners& corners, int index) {
      const Pixel<Index>& corner = corners.of[index / panels];
      const Pixel<Index> pixels[] = {pixel_at(corner, 0), pixel_at(corner, 1)};
      return Epilogue::load(at, pixels, filters_of<Branch>().from(index % panels * panel));
    }

    typename Epilogue::Inputs inputs_;
  };

  template <class Arguments>
  static DEVICE void consume(const Arguments& at, Shared& shared, u32 warp) {
    const u32 consumer = warp / 4;
    typename Patches::Position position = {consumer};
    FilterReader filters(shared.filters);
#pragma unroll 1
    for (u32 round = 0; has_slabs(at, round, 0); ++round) {
      if (!has_slabs(at, round, consumer)) {
        if constexpr (!Config::is_resident) filters.skip_round();
        continue;
      }
      const Corners corners(at, first_slab(round, consumer), warp);
      auto results = tuple_of(Results<Branches>(at, corners)...);

      // The first round waits for the filters, so there all consumers multiply at once.
      if (Config::takes_turns && round > 0) mbarrier_wait(&shared.turns[consumer], (round - 1) % 2);
      const bool passes_turn = Config::takes_turns && (round > 0 || consumer == Config::consumers - 1);
      Sums sums;
      const auto finish_chunk = [&](int chunk) {
        if (passes_turn && chunk == Config::chunks + Shortcut::chunks - 1)
          mbarrier_arrive_as_warp(&shared.turns[(consumer + 1) % Config::consumers]);
        wgmma_wait<0>();
        filters.finish();
        shared.patches.release(position);
        position.skip(Config::consumers);
      };
#pragma unroll 1
      for (int chunk = 0; chunk < Config::chunks; ++chunk) {
        const PatchStage& patches = shared.patches.wait(position);
        if constexpr (Depthwise::exists) {
          multiply_depthwise(at, sums, shared, patches, filters, corners, chunk);
        } else {
          (multiply<Config, Branches>(sums, patches, filters, chunk > 0), ...);
        }
        finish_chunk(chunk);
      }
      if constexpr (Shortcut::chunks > 0) {
#pragma unroll 1
        for (int chunk = 0; chunk < Shortcut::chunks; ++chunk) {
          multiply<Shortcut, Shortcut>(sums, shared.patches.wait(position), filters, true);
          finish_chunk(Config::chunks + chunk);
        }
      }
      EACH(slab, Config::slabs)
        EACH(i, Config::width / 2) wgmma_pin(sums[slab][i]);
      finish_each(at, results, corners, sums, shared.staging[warp]);
    }
  }

  template <class Arguments, class List>
  static DEVICE void finish_each(const Arguments& at, List& results, const Corners& corners, const Sums& sums,
                                 char* lines) {
    results.first.finish(at, corners, sums, lines);
    if constexpr (List::size > 1) finish_each(at, results.rest, corners, sums, lines);
  }
};

}  // namespace weft::device
