// What a warp does with its sums: any pointwise work, and the stores.
//
// It goes through its 16 rows of each slab in panels of `Config::panel` columns. A thread's vectors are the pairs of
// the fragments: for each 8 columns, one in an upper row and one 8 rows below.
#pragma once

#include "weft/device/gemm/scheduler.cuh"
#include "weft/device/gemm/warpgroup.cuh"
#include "weft/device/ptx/fence.cuh"
#include "weft/device/ptx/tma.cuh"

namespace weft::device {

// Where a thread's word of `Width` columns starts. Four threads share 16 bytes of an upper row, and then of a lower.
template <int Width, class Index>
DEVICE Point<Index, 3> word_in_panel(const Point<Index, 3>& corner, int word) {
  const u32 lane = thread_index() % 32;
  return {corner[0], corner[1] + word % 2 * 8 + lane / 4, corner[2] + word / 2 * 4 * Width + lane % 4 * Width};
}

template <class Index>
DEVICE Point<Index, 3> pair_in_panel(const Point<Index, 3>& corner, int pair) {
  return word_in_panel<2>(corner, pair);
}

// Word i of thread t, of the four that share a row, changes places with word t of thread i.
DEVICE void transpose_among_four(u32 (&words)[4]) {
  EACH(round, 2) {
    const int bit = 1 << round;
    const bool is_later = thread_index() & bit;
    EACH(pair, 2) {
      u32& early = words[pair << (1 - round)];
      u32& late = words[pair << (1 - round) | bit];
      const u32 received = shuffle_xor(is_later ? early : late, bit);
      early = is_later ? received : early;
      late = is_later ? late : received;
    }
  }
}

// A functor's pair as it lies in memory, in the 16-bit type `T`.
template <class T, class Wide>
DEVICE u32 encode_halves(const Lanes<Wide, 2>& pair) {
  if constexpr (same<Wide, f32>) {
    return encode_pair<T>(pair[0], pair[1]);
  } else {
    return to<T>(pair[0]).bits | u32(to<T>(pair[1]).bits) << 16;
  }
}

// Where a warp's panels and pairs lie in a tile, and among its sums. The sets lie side by side.
template <class Config>
struct RowFragments {
  static constexpr int set_width = Config::width / Config::sets, across = set_width / Config::panel;
  static constexpr int panels = Config::slabs * across;

  template <class Index>
  static DEVICE Point<Index, 3> corner(const GemmTile<Index>& tile, int panel) {
    return {tile.batch, tile.first_m + panel / across * slab_rows, tile.first_n + panel % across * Config::panel};
  }

  template <class Index>
  static DEVICE Point<Index, 3> point(const Point<Index, 3>& corner, int pair) {
    return pair_in_panel(corner, pair);
  }

  template <class Sum>
  static DEVICE Lanes<Sum, 2> sums_of(const Sum (&sums)[Config::slabs][Config::width / 2], int panel, int pair,
                                      int set) {
    const Sum* own = sums[panel / across] + (set * set_width + panel % across * Config::panel) / 2 + 2 * pair;
    return {own[0], own[1]};
  }
};

// The functor stores all outputs itself.
struct DirectStore {
  static constexpr int bytes_per_warp = 0;

  DEVICE explicit DirectStore(char*) {}

  static DEVICE u32 encode(Tuple<>) { return 0; }
  template <class... Anything>
  DEVICE void put(const Anything&...) {}
  DEVICE void drain() {}
};

// The functor returns one output, which leaves by TMA while the next tile is multiplied. A warp stages it in
// buffers of its own, so warps never wait for each other.
//
// Output: T, `buffers`, `map(at)` with boxes of 16 rows by one swizzled panel, `is_batched`, `has_rows_beyond` (whether
// the map may go on after a tile's last row), and then `address(at, batch, m, n)`.
template <class Problem, class Config, class Output>
class TmaStore {
  using Index = typename Problem::Index;
  static constexpr int element_bytes = sizeof(typename Output::T), row_bytes = element_bytes * Config::panel,
                       buffer_bytes = 16 * row_bytes;

 public:
  static constexpr int bytes_per_warp = Output::buffers * buffer_bytes;

  DEVICE explicit TmaStore(char* buffers) : buffers_(buffers) {}

  template <class Wide>
  static DEVICE u32 encode(const Tuple<Lanes<Wide, 2>>& results) {
    return encode_halves<typename Output::T>(results.first);
  }

  template <class Arguments>
  DEVICE void put(const Arguments& at, const Point<Index, 3>& corner, Index end_m, const u32* words) {
    if constexpr (Output::has_rows_beyond) {
      if (corner[1] + 16 > end_m) return put_directly(at, corner, end_m, words);
    }
    char* const buffer = buffers_ + next_ * buffer_bytes;
    next_ = (next_ + 1) % Output::buffers;
    if (elect_one()) tma_store_wait_read<Output::buffers - 1>();
    warp_barrier();
    const u32 lane = thread_index() % 32;
    EACH(part, row_bytes / 32)
      stmatrix_x4(buffer + chunk_offset<row_bytes>(lane % 16, 2 * part + lane / 16), words + 4 * part);
    fence_proxy_async();
    warp_barrier();
    if (elect_one()) {
      tma_store(&Output::map(at), corner[2], corner[1], Output::is_batched ? corner[0] : 0, buffer);
      tma_store_commit();
    }
  }

  DEVICE void drain() {
    if (elect_one()) tma_store_wait_read<0>();
  }

 private:
  template <class Arguments>
  static DEVICE void put_directly(const Arguments& at, const Point<Index, 3>& corner, Index end_m, const u32* words) {
    EACH(word, row_bytes / 8) {
      const Point<Index, 3> point = word_in_panel<4 / element_bytes>(corner, word);
      if (point[1] >= end_m || point[2] >= Problem::n(at)) continue;
      write_words<normal, 1>(Output::address(at, point[0], point[1], point[2]), words + word);
    }
  }

  char* buffers_;
  u32 next_ = 0;
};

// Functor: of {batch, m, n} and width 2. It is given the sums of each set.
template <class Problem, class Config, class Functor, class Store, class Fragments = RowFragments<Config>>
class PointwiseEpilogue {
  using Index = typename Problem::Index;
  using Tile = GemmTile<Index>;
  using Inputs = typename Functor::Inputs;
  static constexpr int set_width = Config::width / Config::sets;
  static constexpr int panels = Fragments::panels, pairs = Config::panel / 4;
  static constexpr int ahead = Config::lookahead;

 public:
  static constexpr int bytes_per_warp = Store::bytes_per_warp;

  DEVICE explicit PointwiseEpilogue(char* shared) : store_(shared) {}

  // The tile starts at the warp's first row. This comes before its sums are made.
  template <class Arguments>
  DEVICE void start(const Arguments& at, const Tile& tile) {
    EACH(panel, ahead) load(at, tile, panel);
  }

  template <class Arguments, class Sums>
  DEVICE void finish(const Arguments& at, const Tile& tile, const Sums& sums) {
    EACH(panel, panels) {
      if (panel + ahead < panels) load(at, tile, panel + ahead);
      u32 words[pairs];
      EACH(pair, pairs) {
        const Point<Index, 3> point = Fragments::point(Fragments::corner(tile, panel), pair);
        // With a branch here, the compiler at times fails to unroll this loop, and keeps the sums in local memory.
        const int columns = column_lanes(at, point[2]), lanes = point[1] < tile.end_m ? columns : 0;
        words[pair] = Store::encode(Functor::apply(at, point, lanes, inputs_[panel][pair], sets_of(sums, panel, pair)));
      }
      store_.put(at, Fragments::corner(tile, panel), tile.end_m, &words[0]);
    }
  }

  DEVICE void drain() { store_.drain(); }

 private:
  template <class Arguments>
  static DEVICE int column_lanes(const Arguments& at, Index n) {
    return Problem::n(at).template lanes_at<2, set_width * Config::cluster_n>(n);
  }

  template <class Sums>
  static DEVICE auto sets_of(const Sums& sums, int panel, int pair) {
    if constexpr (Config::sets == 1) {
      return tuple_of(Fragments::sums_of(sums, panel, pair, 0));
    } else {
      return tuple_of(Fragments::sums_of(sums, panel, pair, 0), Fragments::sums_of(sums, panel, pair, 1));
    }
  }

  // Rows past the end read the last one, and whole panels likewise. With no branch, the compiler merges the loads of
  // what all rows share.
  template <class Arguments>
  DEVICE void load(const Arguments& at, const Tile& tile, int panel) {
    Point<Index, 3> first = Fragments::corner(tile, panel);
    if constexpr (Config::has_whole_panels) first[2] = minimum(first[2], Index(Problem::n(at) - Config::panel));
    EACH(pair, pairs) {
      Point<Index, 3> point = Fragments::point(first, pair);
      point[1] = minimum(point[1], Index(tile.end_m - 1));
      inputs_[panel][pair] = Functor::load(at, point, Config::has_whole_panels ? 2 : column_lanes(at, point[2]));
    }
  }

  Store store_;
  Inputs inputs_[panels][pairs];
};

}  // namespace weft::device
