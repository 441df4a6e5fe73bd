// A product of any type and layout that is too thin or too deep for tiles in shared memory.
//
// A thread keeps `rows` x `columns` sums, which lie a whole count of tiles apart, so that neighbouring tiles read
// neighbouring elements. A team of `members` threads shares a tile's k, and so do `splits` blocks. All partial sums are
// added in a fixed order.
#pragma once

#include "weft/device/kernel.cuh"

namespace weft::device {

// Config:  the counts above; threads, unroll, m, n, k, `row_tiles`, `column_tiles` and all `tiles`; `along_k` (whether
//          the members of a team are neighbours); and `locate(at, tile)`, which gives its first {batch, m, n}.
// Factors and Epilogue: as for `direct_gemm`.
template <class Config, class Factors, class Epilogue>
class SplitProduct {
  using Index = typename Config::Index;
  using T = typename Factors::T;
  using Corner = Point<Index, 3>;
  static constexpr int rows = Config::rows, columns = Config::columns, cells = rows * columns;
  static constexpr int members = Config::members, teams = Config::threads / members;
  static constexpr Index splits = Config::splits, tiles = Config::tiles;

  // The sums, row after row, in the groups in which a team adds them up.
  static constexpr int width = cells > 4 ? 8 : cells > 2 ? 4 : cells, groups = (cells + width - 1) / width;
  using Group = Lanes<T, width>;

  struct Sums {
    Group group[groups];

    DEVICE T& operator()(int i, int j) { return group[(i * columns + j) / width][(i * columns + j) % width]; }
  };

 public:
  // With several splits it leaves their sums in the workspace.
  template <class Arguments>
  static DEVICE void multiply(const Arguments& at) {
    constexpr Index blocks = (tiles + teams - 1) / teams, stride = splits * members;
    const u32 thread = thread_index();
    const u32 member = Config::along_k ? thread % members : thread / teams;
    const Index split = splits > 1 ? block_index() / blocks : 0;
    const Index tile = (block_index() - split * blocks) * teams + (Config::along_k ? thread / members : thread % teams);
    const Corner corner = Config::locate(at, minimum(tile, Index(tiles - 1)));
    await_earlier_kernels();

    Sums sums = {};
    const Index first = split * members + member;
#pragma unroll(Config::unroll)
    for (Index k = 0; k != Config::k / stride * stride; k += stride) add_terms(at, corner, first + k, sums);
    if constexpr (Config::k % stride != 0) {
      if (first < Config::k % stride) add_terms(at, corner, Config::k / stride * stride + first, sums);
    }
    EACH(i, groups) all_reduce<members, (Config::along_k ? 1 : teams), plus>(sums.group[i], scratch<Group>(i));

    if (member != 0 || tile >= tiles) return;
    EACH(i, rows)
      EACH(j, columns) {
        if constexpr (splits > 1) {
          partial_sums(at)[(split * cells + i * columns + j) * tiles + tile] = sums(i, j);
        } else {
          store(at, corner, i, j, sums(i, j));
        }
      }
  }

  // The second launch. A block adds up the splits of 32 sums.
  template <class Arguments>
  static DEVICE void join(const Arguments& at) {
    constexpr int warps = Config::threads / 32;
    constexpr Index count = cells * tiles;
    const u32 warp = thread_index() / 32;
    const Index element = Index(block_index()) * 32 + thread_index() % 32;
    await_earlier_kernels();
    Lanes<T, 1> sum = {};
#pragma unroll 8
    for (Index split = warp; split < splits && element < count; split += warps)
      sum[0] += partial_sums(at)[split * count + element];
    all_reduce<warps, 32, plus>(sum, scratch<Lanes<T, 1>>(0));
    if (warp != 0 || element >= count) return;
    const int cell = int(element / tiles);
    store(at, Config::locate(at, element % tiles), cell / columns, cell % columns, sum[0]);
  }

 private:
  static DEVICE T plus(T a, T b) { return a + b; }

  // Calls take turns at two buffers, so that one barrier for each is enough.
  template <class Value>
  static DEVICE void* scratch(int call) {
    SHARED Value buffers[2][Config::threads];
    return buffers[call % 2];
  }

  template <class Arguments>
  static DEVICE T* partial_sums(const Arguments& at) {
    return reinterpret_cast<T*>(at.workspace);
  }

  // Past the end it is the last, whose sums are made again and not stored.
  template <Index Size, Index Tiles>
  static DEVICE Index line(Index first, int number) {
    const Index index = Tiles == 1 ? number : first + number * Tiles;
    return (number + 1) * Tiles <= Size ? index : minimum(index, Index(Size - 1));
  }

  template <class Arguments>
  static DEVICE void add_terms(const Arguments& at, const Corner& corner, Index k, Sums& sums) {
    T lefts[rows], rights[columns];
    EACH(i, rows) lefts[i] = Factors::left(at, corner[0], line<Config::m, Config::row_tiles>(corner[1], i), k);
    EACH(j, columns) rights[j] = Factors::right(at, corner[0], line<Config::n, Config::column_tiles>(corner[2], j), k);
    EACH(i, rows)
      EACH(j, columns) sums(i, j) = Factors::multiply_add(lefts[i], rights[j], sums(i, j));
  }

  template <class Arguments>
  static DEVICE void store(const Arguments& at, const Corner& corner, int i, int j, T sum) {
    const Corner point = {corner[0], corner[1] + i * Config::row_tiles, corner[2] + j * Config::column_tiles};
    if (point[1] < Config::m && point[2] < Config::n) evaluate<Epilogue>(at, point, 1, tuple_of(Lanes<T, 1>{sum}));
  }
};

}  // namespace weft::device
