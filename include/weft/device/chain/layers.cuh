// What the warps of chain.cuh share: the description of the layers, the rings, and the order of the tiles.
//
// Arithmetic:
//   Sum, lanes             the type of the sums, and the elements of a factor in one word
//   from_shared, from_registers    start to add a product that is 32 bytes deep
//   encode<T>(values)      the word for what a layer's last functor returns
// Layer:
//   n(at), width, chunks   its columns, which are made in `chunks` runs of `width`
//   T, panel               the type of its result, and the columns in a line of that, which has 64 or 128 bytes
//   Fed                    the term whose left factor is the result of the layer before, or `Absent`
//   Terms                  a `TypeList` of the terms whose left factors are in memory
//   sets                   of sums. Terms that are only added up share one
//   Stream                 the loader of one input of the epilogue that has the result's size, or `Absent`
//   and the members that epilogue.cuh lists.
// Term:
//   A, Left, Right         the left factor's type, and the loaders, which use TMA. A fed term has only the right one
//   set, steps, depth      the sums that it adds to, its steps of k, and the elements in a line of one. A fed term's
//                          steps are those of one chunk
//   bundle                 the steps whose weights share a stage
#pragma once

#include "weft/device/gemm/loaders.cuh"
#include "weft/device/gemm/scheduler.cuh"
#include "weft/device/pipeline.cuh"

namespace weft::device {

struct Absent {};

template <class Part>
constexpr bool is_present = !same<Part, Absent>;

template <class... Items>
struct TypeList {
  static constexpr int size = sizeof...(Items);

  template <class Visit>
  static DEVICE void each([[maybe_unused]] const Visit& visit) {
    (visit(Items()), ...);
  }
};

template <class Layer>
constexpr int panels_of = (Layer::width + Layer::panel - 1) / Layer::panel;

template <class Layer>
constexpr int panel_line_bytes = Layer::panel * sizeof(typename Layer::T);

template <class Term>
constexpr int term_line_bytes = Term::depth * sizeof(typename Term::A);

// The tiles of left factors and of streams go through one ring, and the weights through another. Only the weights are
// shared in a cluster. If the block `keeps_weights`, their ring holds all of them, and is filled only once.
template <class Config>
struct ChainRings {
  template <int Bytes>
  struct alignas(1024) Stage {
    char bytes[Bytes];
  };

  Pipeline<Stage<Config::row_stage_bytes>, Config::row_stages> rows;
  Pipeline<Stage<Config::weight_stage_bytes>, Config::weight_stages, Config::cluster> weights;
};

// The tiles of this block, in order. One has all chunks of the middle layer, unless the problem has more than one
// column of tiles, or a cluster splits it. Then it has those from `first_n` on.
template <class Problem, class Config, class Middle>
class ChainWalk {
 public:
  using Index = typename Problem::Index;
  using Tile = GemmTile<Index>;

  static constexpr int chunks = Config::spreads_chunks ? 1 : Middle::chunks / Config::splits;

  static DEVICE u32 split() { return block_index() % Config::splits; }

  template <class Arguments>
  DEVICE bool next(const Arguments& at, Tile& tile) {
    if (!scheduler_.find(at, number_, tile)) return false;
    number_ += block_count() / sharers;
    constexpr Index span = height * Config::cluster;
    if (Config::goes_backwards(at)) tile.first_m = (tile.end_m - 1) / span * span - tile.first_m;
    tile.first_m += block_index() % Config::cluster * height;
    if constexpr (!Config::spreads_chunks) tile.first_n = split() * chunks * Middle::width;
    return true;
  }

 private:
  static constexpr int height = Config::consumers * slab_rows, sharers = Config::cluster * Config::splits;

  TileScheduler<Problem, height * Config::cluster, Middle::width, 1> scheduler_;
  Index number_ = block_index() / sharers;
};

}  // namespace weft::device
