// What the warps of chain.cuh share: the description of the layers, the rings, and the order of the tiles.
//
// Layer:
//   n(at), width, chunks   its columns, which are made in `chunks` runs of `width`
//   Fed                    the term whose left factor is the result of the layer before, or `Absent`
//   Terms                  a `TypeList` of the terms whose left factors are in memory
//   sets                   of sums. Terms that are only added up share one
//   Stream                 the loader of one input of the epilogue that has the result's size, or `Absent`
//   and the members that epilogue.cuh lists.
// Term:
//   Left, Right            the loaders of its factors, which use TMA. A fed term has only the right one
//   set, steps             the sums that it adds to, and its steps of k. A fed term's are those of one chunk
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

// A panel is 64 columns of a layer's result, and so one step of k for the next layer.
template <class Layer>
constexpr int panels_of = (Layer::width + line_elements - 1) / line_elements;

// The tiles of left factors and of streams go through one ring, and the weights through another. Only the weights are
// shared in a cluster. If the block `keeps_weights`, their ring holds all of them, and is filled only once.
template <class Config>
struct ChainRings {
  template <int Lines>
  struct alignas(1024) Stage {
    char bytes[Lines * line_bytes];
  };

  Pipeline<Stage<Config::consumers * slab_rows>, Config::row_stages> rows;
  Pipeline<Stage<Config::weight_lines>, Config::weight_stages, Config::cluster> weights;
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
