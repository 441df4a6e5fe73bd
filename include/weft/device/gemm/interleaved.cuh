// The form in which a thread's sums are whole vectors of the result, so that its epilogue reads and writes 16 bytes at
// a time with no shuffle and no staging.
//
// Tensor cores give thread t of a row's four the columns 8g + 2t and 8g + 2t + 1 of a tile, for each g. In each run of
// 4 * `lanes` columns, TMA puts the weight's column t * lanes + 2g and the next into those lines.
#pragma once

#include "weft/device/gemm/loaders.cuh"
#include "weft/device/gemm/scheduler.cuh"
#include "weft/device/ptx/tma_5d.cuh"
#include "weft/device/quantize/scale.cuh"

namespace weft::device {

// Factor: as for `TmaLoader`, `run` and `line_bytes`. Its map has the axes {k, column of a pair, t, g, run}.
template <class Factor>
class InterleavingLoader {
 public:
  using Index = typename Factor::Index;

  static constexpr bool uses_tma = true, in_k = true;

  template <class Arguments>
  DEVICE InterleavingLoader(const Arguments&, const Strip<Index>& strip)
      : run_((strip.first + own_line()) / Factor::run) {}

  template <class Arguments>
  static DEVICE void prepare(const Arguments& at) {
    TmaLoader<Factor>::prepare(at);
  }

  // One thread calls these.
  template <class Arguments>
  DEVICE void load(const Arguments& at, char* tile, Index k, u64* full) const {
    if constexpr (Factor::sharers == 1) {
      tma_load_5d(tile, &Factor::map(at, 0), k, run_, full);
    } else {
      tma_load_5d_multicast(tile + own_line() * Factor::line_bytes, &Factor::map(at, 0), k, run_, full,
                            Sharers<Factor>::ranks());
    }
  }

  template <class Arguments>
  DEVICE void prefetch(const Arguments& at, Index k) const {
    tma_prefetch_5d(&Factor::map(at, 0), k, run_);
  }

 private:
  static DEVICE u32 own_line() { return Sharers<Factor>::own() * (Factor::size / Factor::sharers); }

  Index run_;
};

// The functor stores all outputs itself.
struct NoBytes {
  template <class... Anything>
  static DEVICE void put(const Anything&...) {}
};

// The functor returns the steps of one 8-bit output before they are rounded, or else a value and its scale.
//
// Output: T, and `data(at, point)`, the address of an element.
template <class Output>
struct RoundedBytes {
  using T = typename Output::T;

  template <class Arguments, class Index, int Width>
  static DEVICE void put(const Arguments& at, const Point<Index, 3>& point, bool exists,
                         const Tuple<Lanes<f32, Width>>& results) {
    u32 words[Width / 4];
    EACH(word, Width / 4) words[word] = round_word<T>(&results.first.lane[4 * word]);
    if (exists) write_words<normal, Width / 4>(Output::data(at, point), &words[0]);
  }

  // A division would take longer than all else. The product is as exact as sums are whose scales came behind them.
  template <class Arguments, class Index, int Width>
  static DEVICE void put(const Arguments& at, const Point<Index, 3>& point, bool exists,
                         const Tuple<Lanes<f32, Width>, Lanes<f32, Width>>& results) {
    Lanes<f32, Width> steps;
    EACH(i, Width) steps[i] = get<0>(results)[i] * approximate_reciprocal(get<1>(results)[i]);
    put(at, point, exists, tuple_of(steps));
  }
};

// The functors are of {batch, m, n}. `Rows` loads the inputs that differ between rows, `Config::lookahead` runs early.
// `Columns` loads the others, once for all of a thread's rows and `Config::column_lookahead` runs early. The result has
// whole runs.
template <class Problem, class Config, class Functor, class Rows, class Columns, class Bytes>
class VectorEpilogue {
  using Index = typename Problem::Index;
  using Tile = GemmTile<Index>;
  static constexpr int lanes = Functor::width, run_width = 4 * lanes, runs = Config::width / run_width;
  static constexpr int rows = 2 * Config::slabs;

  struct Inputs : Rows::Inputs, Columns::Inputs {};

 public:
  static constexpr int bytes_per_warp = 0;

  DEVICE explicit VectorEpilogue(char*) {}

  // The tile starts at the warp's first row. This comes before its sums are made.
  template <class Arguments>
  DEVICE void start(const Arguments& at, const Tile& tile) {
    EACH(run, Config::lookahead) load_rows(at, tile, run);
    EACH(run, Config::column_lookahead) columns_[run] = Columns::load(at, source(at, tile, run, 0), lanes);
  }

  template <class Arguments, class Sum>
  DEVICE void finish(const Arguments& at, const Tile& tile, const Sum (&sums)[Config::slabs][Config::width / 2]) {
    EACH(run, runs) {
      if (const int next = run + Config::column_lookahead; next < runs)
        columns_[next] = Columns::load(at, source(at, tile, next, 0), lanes);
      if (run + Config::lookahead < runs) load_rows(at, tile, run + Config::lookahead);
      EACH(row, rows) {
        Lanes<Sum, lanes> own;
        EACH(i, lanes) own[i] = sums[row / 2][run * run_width / 2 + i / 2 * 4 + row % 2 * 2 + i % 2];
        const Point<Index, 3> point = vector(tile, run, row);
        const int columns = Problem::n(at).template lanes_at<lanes, Config::width * Config::cluster_n>(point[2]);
        const bool exists = (point[1] < tile.end_m) & (columns > 0);
        const Inputs inputs = {rows_[run][row], columns_[run]};
        Bytes::put(at, point, exists, Functor::apply(at, point, exists ? lanes : 0, inputs, tuple_of(own)));
      }
    }
  }

  DEVICE void drain() {}

 private:
  static DEVICE Point<Index, 3> vector(const Tile& tile, int run, int row) {
    const u32 lane = thread_index() % 32;
    return {tile.batch, tile.first_m + row / 2 * slab_rows + row % 2 * 8 + lane / 4,
            tile.first_n + run * run_width + lane % 4 * lanes};
  }

  // Vectors past the end read the last row or the last vector, so that loads need no branch.
  template <class Arguments>
  static DEVICE Point<Index, 3> source(const Arguments& at, const Tile& tile, int run, int row) {
    Point<Index, 3> point = vector(tile, run, row);
    point[1] = minimum(point[1], Index(tile.end_m - 1));
    if (Problem::n(at) % (Config::width * Config::cluster_n) != 0)
      point[2] = minimum(point[2], Index(Problem::n(at) - lanes));
    return point;
  }

  template <class Arguments>
  DEVICE void load_rows(const Arguments& at, const Tile& tile, int run) {
    EACH(row, rows) rows_[run][row] = Rows::load(at, source(at, tile, run, row), lanes);
  }

  typename Rows::Inputs rows_[runs][rows];
  typename Columns::Inputs columns_[runs];
};

}  // namespace weft::device
