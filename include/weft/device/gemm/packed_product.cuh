// The product of x and a packed weight, both in shared memory, for `Gemm` in its transposed form.
//
// Only the left factor of wgmma can come from registers. So the weight is dequantized into that one, and x is the
// right: a slab is 64 of the result's columns, and its sums run along a tile's rows. The upper and the lower row of a
// thread's fragment are neighbouring rows of the weight, which gives it neighbouring columns of the result.
//
// The weight is read in its public layout. The four threads that share a row all load the same 16 bytes, and each picks
// the pairs that its fragments hold. Scales bypass the ring: each thread loads its own, two stages early.
#pragma once

#include "weft/device/gemm/packed_loaders.cuh"
#include "weft/device/gemm/scheduler.cuh"

namespace weft::device {

// For `PointwiseEpilogue`. A panel is `Config::panel` rows of a warp's 16 columns in a slab of each set.
template <class Config>
struct TransposedFragments {
  static constexpr int set_slabs = Config::slabs / Config::sets, down = Config::height / Config::panel;
  static constexpr int panels = set_slabs * down;

  template <class Index>
  static DEVICE Point<Index, 3> corner(const GemmTile<Index>& tile, int panel) {
    return {tile.batch, tile.first_m + panel % down * Config::panel, tile.first_n + panel / down * slab_rows};
  }

  template <class Index>
  static DEVICE Point<Index, 3> point(const Point<Index, 3>& corner, int pair) {
    const u32 lane = thread_index() % 32;
    return {corner[0], corner[1] + pair / 2 * 8 + lane % 4 * 2 + pair % 2, corner[2] + lane / 4 * 2};
  }

  template <class Sums>
  static DEVICE Lanes<f32, 2> sums_of(const Sums& sums, int panel, int pair, int set) {
    const f32* own = sums[set * set_slabs + panel / down] + panel % down * Config::panel / 2 + pair / 2 * 4 + pair % 2;
    return {own[0], own[2]};
  }
};

// Config: also `commit_depth`, the elements of k whose products run while the next are dequantized.
template <class Arguments, class Problem, class Config, class Weight>
class PackedProduct : public DirectProduct {
 public:
  static constexpr bool is_transposed = true;

  using Index = typename Problem::Index;
  using Tile = GemmTile<Index>;
  using Sums = f32[Config::slabs][Config::height / 2];

  // `line` is the warp's first column in each set's part of the tile.
  DEVICE PackedProduct(const Arguments& at, const Tile& tile, u32 line) : at_(at), tile_(tile), line_(line) {
    if (Problem::grouping == Grouping::none || tile.end_k > 0) advance_scales(), advance_scales();
    prefetch(at, tile, line);
  }

  // Brings a warp's scales for a whole tile into L2, one sector for each row and half warp at a time.
  static DEVICE void prefetch(const Arguments& at, const Tile& tile, u32 line) {
    constexpr u64 sector_depth = 32 / sizeof(typename Weight::Scales::T) * u64(Weight::block_size);
    const u32 lane = thread_index() % 32;
#pragma unroll 1
    for (u64 k = tile.first_k + lane / 16 * sector_depth; k < tile.end_k; k += 2 * sector_depth) {
      EACH(slab, slabs)
        prefetch_scales<Weight>(at, slab / set_slabs, tile.batch, column(at, tile, line + lane % 16, slab), Index(k));
    }
  }

  // For the next stage. It adds to the sums or, unless `accumulates`, replaces them.
  DEVICE void start(Sums& sums, const char* x, const char* weight, bool accumulates) {
    const u64 descriptor = Config::uses_wgmma ? factor_descriptor<true>(x, 0, 0) : 0;
    Chunk chunk = read(weight, 0);
    EACH(commit, Config::depth / Config::commit_depth) {
      wait<1>();  // so the fragments of only two commits are alive
      u32 fragments[parts][slabs][4];
      EACH(each, parts / chunk_parts) {
        const int index = commit * parts / chunk_parts + each;
        const Chunk own = chunk;
        if (index + 1 < Loader::chunks) chunk = read(weight, index + 1);
        dequantize(fragments + each * chunk_parts, own, scales_, index);
      }
      multiply(sums, fragments, x, descriptor, commit * parts, accumulates);
    }
    advance_scales();
  }

  template <int Pending>
  static DEVICE void wait() {
    if constexpr (Config::uses_wgmma) wgmma_wait<Pending>();
  }

  static DEVICE void finish(Sums& sums) {
    wait<0>();
    EACH(slab, slabs)
      EACH(i, Config::height / 2) {
        if constexpr (Config::uses_wgmma) wgmma_pin(sums[slab][i]);
        sums[slab][i] *= pair_gain<Weight::format, T>;
      }
  }

 private:
  using T = typename Config::T;
  using Loader = PackedLoader<Config, Weight>;

  static constexpr int slabs = Config::slabs, set_slabs = slabs / Config::sets;
  static constexpr int parts = Config::commit_depth / 16, chunk_parts = Loader::per_byte;  // a part is 16 of k
  static_assert(Config::depth >= 2 * Config::commit_depth && parts % chunk_parts == 0);

  // Both have something for the thread's two rows in each slab.
  struct Scales {
    RowScales<Weight, Config::depth> rows[slabs][2];
  };
  struct Chunk {
    Lanes<u32, 4> rows[slabs][2];
  };

  DEVICE u32 own_line(int lower) const { return line_ + thread_index() % 32 / 4 * 2 + lower; }

  // Past the end it is the last, whose sums are dropped.
  static DEVICE Index column(const Arguments& at, const Tile& tile, u32 line, int slab) {
    return minimum<Index>(tile.first_n + line + slab % set_slabs * slab_rows, Problem::n(at) - 1);
  }

  // It ends a stage, since the compiler would move loads from the start to there. Past the end the last ones repeat.
  DEVICE void advance_scales() {
    scales_ = next_scales_;
    const Index k = minimum<Index>(tile_.first_k, (Problem::k(at_) - 1) / Config::depth * Config::depth);
    EACH(slab, slabs)
      EACH(lower, 2)
        next_scales_.rows[slab][lower].load(at_, slab / set_slabs, tile_.batch,
                                            column(at_, tile_, own_line(lower), slab), k);
    tile_.first_k += Config::depth;
  }

  DEVICE Chunk read(const char* weight, int index) const {
    Chunk chunk;
    EACH(slab, slabs)
      EACH(lower, 2) {
        const u32 first = slab / set_slabs * (Config::width / Config::sets) + slab % set_slabs * slab_rows;
        // The swizzle of the lower row follows from that of the upper, so the two share their addresses.
        const u32 swizzled = Loader::offset(own_line(0), 0) ^ (index ^ lower * Loader::row_bytes / 128) * 16;
        const char* const bytes = weight + (first + lower) * Loader::row_bytes + swizzled;
        chunk.rows[slab][lower] = *reinterpret_cast<const Lanes<u32, 4>*>(bytes);
      }
    return chunk;
  }

  // Of each 8 elements, thread t of the four takes 2 * t and the next.
  static DEVICE void dequantize(u32 (*fragments)[slabs][4], const Chunk& chunk, const Scales& scales, int index) {
    const u32 t = thread_index() % 4;
    EACH(eight, 2 * chunk_parts)
      EACH(slab, slabs)
        EACH(lower, 2) {
          const Lanes<u32, 4>& words = chunk.rows[slab][lower];
          const auto decoder = scales.rows[slab][lower].template decoder<T>(16 * chunk_parts * index + 8 * eight);
          u32& pair = fragments[eight / 2][slab][eight % 2 * 2 + lower];
          if constexpr (Weight::format == BlockFormat::mxfp8) {
            pair = decoder.decode(permute_bytes(words[2 * eight], words[2 * eight + 1], t * 0x202 + 0x100));
          } else if constexpr (Weight::format == BlockFormat::int4) {
            pair = decoder.template decode<0, 4>(permute_bytes(words[eight], 0, t * 0x101));
          } else {
            pair = decoder.decode(permute_bytes(words[eight], 0, t + 0x4440) * 0x1001);
          }
        }
  }

  static DEVICE void multiply(Sums& sums, u32 (&fragments)[parts][slabs][4], const char* x, u64 descriptor,
                              int first_part, bool accumulates) {
    constexpr int tile_parts = tile_depth / 16;
    if constexpr (Config::uses_wgmma) {
      EACH(part, parts)
        EACH(slab, slabs)
          EACH(i, 4) wgmma_pin(fragments[part][slab][i]);
      wgmma_fence();
    }
    EACH(each, parts) {
      const int part = first_part + each;
      const u32 line = part / tile_parts * Config::height;
      if constexpr (Config::uses_wgmma) {
        EACH(slab, slabs) {
          Wgmma<Config::height>::template registers<same<T, bf16>, false>(
              sums[slab], fragments[each][slab], descriptor + (line * line_bytes + part % tile_parts * 32) / 16,
              accumulates || part > 0);
        }
      } else {
        using Warp = MmaProduct<T, true, true, slabs, Config::height>;
        if (!accumulates && part == 0) Warp::clear(sums);
        Warp::add(sums, fragments[each], x + line * line_bytes, part % tile_parts * 16);
      }
    }
    if constexpr (Config::uses_wgmma) wgmma_commit();
  }

  const Arguments& at_;
  Tile tile_;  // from the k of the next load of scales on
  u32 line_;
  Scales scales_ = {}, next_scales_ = {};
};

}  // namespace weft::device
