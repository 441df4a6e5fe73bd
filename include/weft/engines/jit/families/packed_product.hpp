// A matmul of few rows by a block-scaled weight, grouped or not, with its pointwise epilogue.
//
// The weight goes from global memory to registers, is dequantized there, and is the tall factor of mma.m16n8k16: a
// fragment has 16 of the result's columns, and a band 8 of its rows. A sum takes its terms in any order, so a thread
// reads a run of 16 bytes of a weight's row, and meets them with the same run of x. No weight passes between threads.
// A block's warps take turns along k, and join their sums in a fixed order.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engines/jit/codegen/body.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/families/block_codes.hpp"
#include "weft/engines/jit/families/gemm_problem.hpp"
#include "weft/ops/packed_matmul.hpp"

namespace weft::detail::jit {

inline constexpr std::string_view packed_product_functions = R"cuda(

using T = $type;
constexpr Index size_m = $m, size_n = $n, size_k = $k, blocks = $blocks;
constexpr int warps = $warps, fragments = $fragments, bands = $bands, depth = $depth;
constexpr int run = 16 * per_byte, runs = 4, scales_in_run = run > block_size ? run / block_size : 1;
using TileWalk = TileScheduler<Problem, 8 * bands, 16 * fragments>;
using Tile = TileWalk::Tile;

// A thread's share of one step along k.
struct Share {
  Packed<Byte, 16, 16> bytes[2 * fragments];
  Scale scales[2 * fragments][scales_in_run];
  Packed<T, 8, 16> x[bands][run / 8];
};

DEVICE Index own_k(Index step) { return (step * runs + thread_index() % runs) * run; }

// Past the end a thread repeats the last row or column, whose sums are dropped.
DEVICE Index own_line(Index first, int eighth, Index end) {
  return minimum<Index>(first + eighth * 8 + thread_index() % 32 / runs, end - 1);
}

DEVICE const Byte* bytes_at(const Arguments& at, Index batch, Index n, Index k) {
  const Index byte = k / per_byte;
  return &$bytes;
}

DEVICE void fetch(Share& share, const Arguments& at, const Tile& tile, Index step) {
  if (step * runs * run >= tile.end_k) return;
  if (size_k % (runs * run) != 0 && own_k(step) >= size_k) {
    share = {};
    return;
  }
  EACH(column, 2 * fragments) {
    const Index batch = tile.batch, n = own_line(tile.first_n, column, size_n);
    load<bypass_l1, false>(share.bytes[column], bytes_at(at, batch, n, own_k(step)), 16);
    EACH(each, scales_in_run) {
      const Index place = own_k(step) / block_size + each;
      share.scales[column][each] = $scale;
    }
  }
  EACH(band, bands) EACH(octet, run / 8) {
    const Index m = own_line(tile.first_m, band, tile.end_m), k = own_k(step) + 8 * octet;
    load<normal, false>(share.x[band][octet], &$x, 8);
  }
}

// Each mma takes the pairs (i, i + 4) and (i + 1, i + 5) from each thread's run.
DEVICE void multiply(f32 (&sums)[bands][fragments][4], const Share& share) {
  EACH(part, run / 4) {
    const int octet = part / 2, i = 8 * octet + part % 2 * 2;
    u32 b[bands][2];
    EACH(band, bands) EACH(j, 2) b[band][j] = same_halves(share.x[band][octet].words[part % 2], share.x[band][octet].words[part % 2 + 2], j);
    EACH(fragment, fragments) {
      u32 a[4];
      EACH(j, 4) {
        const int column = 2 * fragment + j % 2;
        a[j] = scaled_pair<T>(share.bytes[column], i + j / 2, share.scales[column][i * scales_in_run / run]);
      }
      EACH(band, bands) mma_m16n8k16<same<T, bf16>>(sums[band][fragment], a, b[band]);
    }
  }
}
)cuda";

/// While the kernel before still runs. Where a group's tiles lie is not known yet.
inline constexpr std::string_view packed_product_prefetch = R"cuda(
if (Tile first; !TileWalk::groups_rows && TileWalk().find(at, block, first)) {
  EACH(slot, depth) EACH(column, 2 * fragments) {
    const Index k = own_k(slot * warps + thread / 32);
    if (k < size_k) prefetch(bytes_at(at, 0, own_line(first.first_n, column, size_n), k));
  }
}
)cuda";

inline constexpr std::string_view packed_product_kernel = R"cuda(
constexpr u32 height = TileWalk::height, across = TileWalk::width;
SHARED f32 by_warp[warps][height][across + 4];
const u32 warp = shuffle_uniform(thread / 32);
TileWalk walk;
Tile tile;
for (Index number = block; walk.find(at, number, tile); number += blocks) {
  Share shares[depth];
  f32 sums[bands][fragments][4] = {};
  EACH(slot, depth) fetch(shares[slot], at, tile, slot * warps + warp);
#pragma unroll 1
  for (Index first = warp; first * runs * run < tile.end_k; first += depth * warps) EACH(slot, depth) {
    const Index step = first + slot * warps;
    if (step * runs * run < tile.end_k) multiply(sums, shares[slot]);
    fetch(shares[slot], at, tile, step + depth * warps);
  }

  if (number != block) barrier();  // the last tile's sums have been read
  EACH(band, bands) EACH(fragment, fragments) EACH(i, 4) {
    by_warp[warp][band * 8 + thread % 4 * 2 + i % 2][fragment * 16 + i / 2 * 8 + thread % 32 / 4] = sums[band][fragment][i];
  }
  barrier();
#pragma unroll 1
  for (u32 cell = thread; cell < height * across; cell += threads) {
    constexpr int width = 1, lanes = 1;
    const Index m = tile.first_m + cell / across, n = tile.first_n + cell % across;
    if (m >= tile.end_m || n >= size_n) continue;
    Lanes<f32, 1> r$id = {};
    EACH(each, warps) r$id[0] += by_warp[each][cell / across][cell % across];
    $epilogue
  }
}
)cuda";

/// A block makes tiles of 8 * `bands` rows by 16 * `fragments` columns. A thread has `depth` steps in flight.
struct PackedShape {
  int bands;
  int fragments;
  int depth;
  int warps = 1;

  int height() const { return 8 * bands; }
  int width() const { return 16 * fragments; }
  int shared_bytes() const { return warps * height() * (width() + 4) * 4; }

  /// As many as leave each thread the registers for its shares and its sums.
  int resident_warps() const { return depth * (10 * fragments + 16 * bands) + 4 * fragments * bands <= 96 ? 16 : 8; }

  std::string label() const {
    return text("packed weight, ", height(), " x ", width(), ", ", warps, " warps, depth ", depth);
  }
};

inline Product packed_product(const Dataflow& flow, const Node& node) {
  const Value& x = flow[node.inputs[PackedMatmul::input]];
  Product product{.m = x.elements() / x.dim(-1), .n = flow[node.outputs[0]].dim(-1), .k = x.dim(-1)};
  if (const ValueId counts = node.inputs[PackedMatmul::counts]; counts != none) {
    group_by(product, Product::groups_m, flow, counts);
  }
  return product;
}

inline Program packed_program(const Dataflow& flow, const PackedShape& shape, int multiprocessors) {
  const Node& node = flow.producer(flow.anchors().front());
  const BlockDequantize& weight = node.op.as<PackedMatmul>()->weight;
  const ValueId x = node.inputs[PackedMatmul::input];
  const ValueId data = node.inputs[PackedMatmul::data];
  const ValueId scales = node.inputs[PackedMatmul::scales];
  const Product product = packed_product(flow, node);
  // Finding a group's tiles takes a pass over the counts, so there a block stays for many tiles.
  const std::int64_t residents = multiprocessors * shape.resident_warps() / shape.warps;
  const std::int64_t tiles = most_tiles(product, shape.height(), shape.width());
  const std::int64_t blocks = product.grouping == Product::ungrouped ? tiles : std::min(tiles, residents);

  Program program = start_program(flow, {"gemm/scheduler.cuh", "ptx/mma.cuh"});
  program.define(problem_struct(product, product.m));
  program.source += block_codes(weight.format, weight.block_size(flow[data], flow[scales]), flow[scales].type);
  program.source += fill(packed_product_functions,
                         {{"type", flow[x].type},
                          {"m", product.m},
                          {"n", product.n},
                          {"k", product.k},
                          {"blocks", blocks},
                          {"warps", shape.warps},
                          {"fragments", shape.fragments},
                          {"bands", shape.bands},
                          {"depth", shape.depth},
                          {"bytes", element_of(flow, data, matrix_space(flow[data].dims, "n", "byte"))},
                          {"scale", element_of(flow, scales, matrix_space(flow[scales].dims, "n", "place"))},
                          {"x", element_of(flow, x, row_space(flow[x].dims, "k"))}});
  const Body results(flow, row_space(flow[node.outputs[0]].dims, "n"));
  program.add_stage(
      {"weft_packed_product", blocks, 32 * shape.warps, 32 * shape.resident_warps()},
      fill(packed_product_kernel, {{"id", node.outputs[0]}, {"epilogue", results.evaluate(flow.outputs())}}),
      packed_product_prefetch);
  return program;
}

/// The best guess comes first. Wide tiles read x less often, and narrow ones fill the GPU.
inline std::vector<PackedShape> packed_shapes(const Product& product, int multiprocessors) {
  constexpr int most_shared_bytes = 48 << 10;
  constexpr int step = 128;
  const std::int64_t rows = ceil_div(product.m, product.batches);
  const int bands = rows <= 8 ? 1 : rows <= 16 ? 2 : 4;
  std::vector<PackedShape> shapes = {{1, 2, 2}, {1, 4, 1}, {1, 2, 1}, {1, 1, 2}, {1, 2, 3}, {1, 4, 2}, {1, 1, 3}};
  if (bands > 1) shapes = {{bands, 4, 1}, {bands, 2, 1}, {bands, 2, 2}, {bands / 2, 4, 1}};
  const auto tiles = [&](const PackedShape& shape) { return most_tiles(product, shape.height(), shape.width()); };
  sort_by(shapes,
          [&](const PackedShape& shape) { return std::max<std::int64_t>(3 * multiprocessors / 4 - tiles(shape), 0); });
  const auto can_double = [&](const PackedShape& shape) {
    return shape.warps < shape.resident_warps() && 2 * shape.shared_bytes() <= most_shared_bytes &&
           shape.warps * step < product.k;
  };
  for (PackedShape& shape : shapes) {
    while (can_double(shape) &&
           (shape.warps < 4 || 2 * tiles(shape) * shape.warps <= multiprocessors * shape.resident_warps())) {
      shape.warps *= 2;
    }
  }
  for (PackedShape shape : std::vector(shapes)) {
    if (!can_double(shape)) continue;
    shape.warps *= 2;
    shapes.push_back(shape);
  }
  return shapes;
}

inline Offer offer_packed_product(Variants variants, const Node& node) {
  const Dataflow& flow = variants.flow();
  const Gpu& gpu = variants.target().gpu;
  const Value& x = flow[node.inputs[PackedMatmul::input]];
  const Value& data = flow[node.inputs[PackedMatmul::data]];
  if (gpu.architecture < 80) return decline("its mma instructions need sm_80");
  if (data.dim(-1) % widest_access != 0 || !has_vectors(x, row_space(x.dims, "k"), "k") ||
      !has_vectors(data, matrix_space(data.dims, "n", "byte"), "byte")) {
    return decline("the rows of its factors are not whole, aligned vectors");
  }
  for (const PackedShape& shape : packed_shapes(packed_product(flow, node), gpu.multiprocessors)) {
    variants.add(shape.label(), 1.2, [shape, count = gpu.multiprocessors](const Dataflow& step) {
      return packed_program(step, shape, count);
    });
  }
  return variants.offer();
}

}  // namespace weft::detail::jit
