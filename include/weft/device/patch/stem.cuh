// Convolutions of images with a few channels, in any layout and at any stride. They need sm_90a.
//
// A block keeps a tile of filters in shared memory, and takes every n-th tile of pixels. It copies the patch that a
// tile reads, with the channels innermost, so each row of a window is one run of elements. Threads read wgmma's left
// factor from those runs, in pairs. k counts through a window's rows, each of which is padded to a multiple of 8.
#pragma once

#include "weft/device/gemm/warpgroup.cuh"
#include "weft/device/patch/epilogue.cuh"
#include "weft/device/ptx/fence.cuh"

namespace weft::device {

// Config:
//   T, channels, height, width       of the image
//   is_planar                        whether its rows are contiguous, and not its channels
//   pixel_size, pitch                the elements of a pixel and of a row in the patch. Each window starts at an even
//   one taps_y, taps_x, stride_y, stride_x, dilation_y, padding_y, padding_x filters, warpgroups rows, columns a tile's
//   pixels tiles_y, tiles_x, step_y, step_x, border_y, border_x    tile t starts at t * step - border. Pooled ones
//   overlap
// Image:  a functor of {sample, y, x, channel} and width 1 that returns the image.
// Weight: the same of {filter, y, x, channel} for the weight.
// Output: see epilogue.cuh. Its panel is the tile of filters.
template <class Config, class Image, class Weight, class Output>
class StemConvolution {
 public:
  template <class Arguments>
  static DEVICE void run(const Arguments& at) {
    DYNAMIC_SHARED(memory, sizeof(Shared));
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const u32 step = block_count() / filter_tiles;
    const FilterRange<Index> filters = {block_index() % filter_tiles * width, Config::filters};
    if constexpr (Config::pixel_size > Config::channels) {
      for (u32 i = thread_index(); i < patch_size; i += threads) shared.patch[i] = {};
      barrier();
    }
    await_earlier_kernels();

    Index tile = block_index() / filter_tiles;
    PatchCopy copy;
    copy.load(at, corner_of(tile));
    load_filters(at, shared.filters, filters);
    fence_proxy_async();
#pragma unroll 1
    for (; tile < tile_count; tile += step) {
      const Pixel<Index> corner = corner_of(tile);
      copy.store(at, corner, shared.patch);
      barrier();
      if (tile + step < tile_count) copy.load(at, corner_of(tile + step));
#pragma unroll 1
      for (u32 slab = shuffle_uniform(thread_index() / 128); slab < slabs; slab += Config::warpgroups)
        make_slab(at, shared, corner, filters, slab * slab_rows + thread_index() / 32 % 4 * 16);
      barrier();
      Epilogue::template drain<threads, Config::rows, Config::columns>(at, corner, filters, shared.staging);
    }
  }

 private:
  using Index = typename Config::Index;
  using T = typename Config::T;
  using Epilogue = PanelEpilogue<Output>;

  static constexpr int threads = 128 * Config::warpgroups, width = Output::panel;
  static constexpr u32 filter_tiles = (Config::filters + width - 1) / width;
  static constexpr Index tile_count = Config::samples * Config::tiles_y * Config::tiles_x;
  static constexpr u32 pixels = Config::rows * Config::columns, slabs = (pixels + slab_rows - 1) / slab_rows;
  static constexpr u32 patch_rows =
      (Config::rows - 1) * Config::stride_y + (Config::taps_y - 1) * Config::dilation_y + 1;
  static constexpr u32 patch_columns = (Config::columns - 1) * Config::stride_x + Config::taps_x;
  static constexpr u32 patch_size = patch_rows * Config::pitch + 8;  // a run's padding is read, and then masked

  // An octet is 8 elements of k, and a stage is a swizzled line's 64.
  static constexpr int run_size = Config::taps_x * Config::pixel_size, run_octets = (run_size + 7) / 8;
  static constexpr int octets = Config::taps_y * run_octets, parts = (octets + 1) / 2, stages = (parts + 3) / 4;

  struct Shared {
    char filters[stages][width * line_bytes];
    char staging[slabs * slab_rows * Epilogue::line_bytes];
    T patch[patch_size];
  };

  static DEVICE Pixel<Index> corner_of(Index tile) {
    return {tile / (Config::tiles_y * Config::tiles_x),
            tile / Config::tiles_x % Config::tiles_y * Config::step_y - Config::border_y,
            tile % Config::tiles_x * Config::step_x - Config::border_x};
  }

  // A patch on its way through registers, so that its loads overlap the products of the tile before. A thread keeps its
  // place in a row. To need no branch, spare threads repeat another's element, and the padding reads the image's edge.
  class PatchCopy {
   public:
    template <class Arguments>
    DEVICE void load(const Arguments& at, const Pixel<Index>& corner) {
      for_each(corner,
               [&](int pass, const Point<Index, 4>& point, bool, u32) { inputs_[pass] = Image::load(at, point, 1); });
    }

    template <class Arguments>
    DEVICE void store(const Arguments& at, const Pixel<Index>& corner, T* patch) const {
      for_each(corner, [&](int pass, const Point<Index, 4>& point, bool exists, u32 place) {
        const T value = Image::apply(at, point, 1, inputs_[pass]).first[0];
        patch[place] = exists ? value : T{};
      });
    }

   private:
    static constexpr u32 row_size = patch_columns * Config::channels;
    static constexpr u32 span = row_size < threads ? row_size : threads, rows_at_once = threads / span;
    static constexpr int across = (row_size + span - 1) / span, down = (patch_rows + rows_at_once - 1) / rows_at_once;

    template <class Visit>
    static DEVICE void for_each(const Pixel<Index>& corner, const Visit& visit) {
      const Pixel<Index> origin = {corner.sample, corner.y * Config::stride_y - Config::padding_y,
                                   corner.x * Config::stride_x - Config::padding_x};
      EACH(i, across) {
        const u32 index = minimum(i * span + thread_index() % span, row_size - 1);
        const u32 x = Config::is_planar ? index % patch_columns : index / Config::channels;
        const u32 channel = Config::is_planar ? index / patch_columns : index % Config::channels;
        EACH(j, down) {
          const u32 row = j * rows_at_once + thread_index() / span,
                    y = j + 1 < down ? row : minimum(row, patch_rows - 1);
          const Pixel<Index> pixel = origin.moved(y, x);
          visit(i * down + j, pixel.clamped({Config::samples, Config::height, Config::width}).point(channel),
                (pixel.y < Config::height) & (pixel.x < Config::width),
                y * Config::pitch + x * Config::pixel_size + channel);
        }
      }
    }

    typename Image::Inputs inputs_[across * down];
  };

  // A thread keeps its place in a line, so it has one tap for each stage.
  template <class Arguments>
  static DEVICE void load_filters(const Arguments& at, char (&tiles)[stages][width * line_bytes],
                                  const FilterRange<Index>& filters) {
    constexpr int at_once = threads / line_elements, passes = width / at_once;
    const u32 own = thread_index() % line_elements, first = thread_index() / line_elements;
#pragma unroll 3
    for (int stage = 0; stage < stages; ++stage) {
      const u32 k = stage * line_elements + own, y = k / (8 * run_octets), index = k % (8 * run_octets);
      const u32 x = index / Config::pixel_size, channel = index % Config::pixel_size;
      const bool exists = y < Config::taps_y && x < Config::taps_x && channel < Config::channels;
      T values[passes];
      EACH(pass, passes) {
        const Index filter = minimum(Index(filters.first + pass * at_once + first), Index(filters.end - 1));
        const Point<Index, 4> point = {filter, exists ? y : 0, exists ? x : 0, exists ? channel : 0};
        const T value = evaluate<Weight>(at, point, 1).first[0];
        values[pass] = exists ? value : T{};
      }
      EACH(pass, passes)
        reinterpret_cast<T*>(tiles[stage] + chunk_offset(pass * at_once + first, own / 8))[own % 8] = values[pass];
    }
  }

  // A thread's pair of an octet. What follows a run must not reach the sums even by a zero, since it may be infinite.
  static DEVICE u32 read_pair(const u32* window, int octet) {
    if (octet >= octets) return 0;
    const int start = octet % run_octets * 8;
    const u32 pair = window[(octet / run_octets * Config::dilation_y * Config::pitch + start) / 2];
    if (start + 8 <= run_size) return pair;
    const int rest = run_size - start - int(thread_index() % 4 * 2);
    return pair & (rest >= 2 ? 0xffffffff : rest == 1 ? 0xffff : 0);
  }

  // The warp has the tile's pixels from `first` on. Those past the end repeat the last.
  template <class Arguments>
  static DEVICE void make_slab(const Arguments& at, Shared& shared, const Pixel<Index>& corner,
                               const FilterRange<Index>& filters, u32 first) {
    Pixel<Index> own[2];
    const u32* windows[2];
    EACH(lower, 2) {
      const u32 index = minimum(first + lower * 8 + thread_index() % 32 / 4, pixels - 1);
      const u32 y = index / Config::columns, x = index % Config::columns;
      own[lower] = corner.moved(y, x);
      const u32 start = y * Config::stride_y * Config::pitch + x * Config::stride_x * Config::pixel_size;
      windows[lower] = reinterpret_cast<const u32*>(shared.patch + start) + thread_index() % 4;
    }
    const typename Epilogue::Inputs inputs = Epilogue::load(at, own, filters);

    f32 sums[width / 2];
    u32 left[stages][4][4];
    EACH(stage, stages) {
      EACH(part, 4)
        EACH(word, 4) {
          if (4 * stage + part >= parts) continue;
          left[stage][part][word] = read_pair(windows[word % 2], 8 * stage + 2 * part + word / 2);
          wgmma_pin(left[stage][part][word]);
        }
      wgmma_fence();
      EACH(part, 4) {
        if (4 * stage + part >= parts) continue;
        Wgmma<width>::template registers<same<T, bf16>, false>(
            sums, left[stage][part], factor_descriptor<true>(shared.filters[stage], 0, part), stage + part > 0);
      }
      wgmma_commit();
      wgmma_wait<1>();
    }
    wgmma_wait<0>();
    EACH(i, width / 2) wgmma_pin(sums[i]);
    Epilogue::stage(at, own, filters, inputs, sums, shared.staging + first * Epilogue::line_bytes);
  }
};

}  // namespace weft::device
