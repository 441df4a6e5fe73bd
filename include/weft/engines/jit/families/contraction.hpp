// Matmuls and convolutions that no library takes, with their pointwise epilogues. The kernels here use no tensor cores.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "weft/engines/jit/codegen/body.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/families/depthwise.hpp"
#include "weft/engines/jit/families/matvec.hpp"
#include "weft/engines/jit/families/packed_product.hpp"
#include "weft/engines/jit/families/product.hpp"
#include "weft/engines/jit/families/tensor_core.hpp"
#include "weft/engines/jit/families/tile_walk.hpp"

namespace weft::detail::jit {

inline constexpr std::string_view product_functions = R"cuda(

using T = $type;
constexpr Index size_m = $m, size_n = $n, size_k = $k;

DEVICE T left(const Arguments& at, Index batch, Index m, Index k) {
  constexpr Index n = 0;
  $coordinates
  return $left_exists ? to<T>($left) : 0;
}

DEVICE T right(const Arguments& at, Index batch, Index n, Index k) {
  constexpr Index m = 0;
  $coordinates
  return $right_exists ? to<T>($right) : 0;
}

DEVICE T multiply_add(T a, T b, T sum) { return add_$type(mul_$type(a, b), sum); }

DEVICE void finish(const Arguments& at, Index batch, Index m, Index n, T sum) {
  constexpr int width = 1, lanes = 1;
  const Lanes<T, 1> r$id = {{sum}};
  $epilogue
}
)cuda";

/// A block of 16 x 16 threads makes a 64 x 64 tile of the result.
inline constexpr std::string_view tiled_product = R"cuda(
constexpr u32 side = 16, cells = 4, tile = side * cells, depth = 16;
SHARED T lefts[depth][tile + 1], rights[depth][tile + 1];
Tile own;
if (!TileWalk().find(at, block, own)) return;
const Index batch = own.batch, first_m = own.first_m, first_n = own.first_n;
const u32 row = thread / side, column = thread % side;
T sums[cells][cells] = {};
for (Index first_k = own.first_k; first_k < own.end_k; first_k += depth) {
  EACH(slot, int(depth * tile / threads)) {
    const u32 index = slot * threads + thread;
    const u32 m = $left_in_k ? index / depth : index % tile, left_k = $left_in_k ? index % depth : index / tile;
    const u32 n = $right_in_k ? index / depth : index % tile, right_k = $right_in_k ? index % depth : index / tile;
    const bool has_left = first_m + m < own.end_m && first_k + left_k < own.end_k;
    const bool has_right = first_n + n < size_n && first_k + right_k < own.end_k;
    lefts[left_k][m] = has_left ? left(at, batch, first_m + m, first_k + left_k) : 0;
    rights[right_k][n] = has_right ? right(at, batch, first_n + n, first_k + right_k) : 0;
  }
  barrier();
  EACH(k, int(depth)) EACH(i, int(cells)) EACH(j, int(cells)) {
    sums[i][j] = multiply_add(lefts[k][i * side + row], rights[k][j * side + column], sums[i][j]);
  }
  barrier();
}
EACH(i, int(cells)) EACH(j, int(cells)) {
  const Index m = first_m + i * side + row, n = first_n + j * side + column;
  if (m < own.end_m && n < size_n) finish(at, batch, m, n, sums[i][j]);
}
)cuda";

/// A thread makes one element, for products too thin to fill a tile.
inline constexpr std::string_view direct_product = R"cuda(
const Index index = block * threads + thread;
if (index >= $count) return;
$coordinates
T sum = 0;
#pragma unroll $unroll
for (Index k = 0; k < size_k; ++k) sum = multiply_add(left(at, batch, m, k), right(at, batch, n, k), sum);
finish(at, batch, m, n, sum);
)cuda";

inline Program contraction_program(const Dataflow& flow, bool is_tiled) {
  constexpr int threads = 256;
  constexpr int tile = 64;  // as in `tiled_product`
  const ValueId result = flow.anchors().front();
  const Product product = product_of(flow, flow.producer(result));
  Program program = start_program(flow);
  program.source += fill(product_functions, {{"type", flow.producer(result).compute},
                                             {"m", product.m},
                                             {"n", product.n},
                                             {"k", product.k},
                                             {"coordinates", product.coordinates},
                                             {"left", product.left.element},
                                             {"left_exists", product.left.exists},
                                             {"right", product.right.element},
                                             {"right_exists", product.right.exists},
                                             {"id", result},
                                             {"epilogue", Body(flow, product.result).evaluate(flow.outputs())}});
  if (is_tiled) {
    program.source += tile_walk(product, tile, tile);
    program.add_stage({"weft_tiled_product", most_tiles(product, tile, tile), threads},
                      fill(tiled_product, {{"left_in_k", product.left.is_contiguous_in_k},
                                           {"right_in_k", product.right.is_contiguous_in_k}}));
  } else {
    const std::int64_t count = count_of(product.nesting);
    program.add_stage({"weft_direct_product", ceil_div(count, threads), threads},
                      fill(direct_product, {{"count", count},
                                            {"coordinates", unflatten("index", product.nesting)},
                                            {"unroll", product.k <= 32 ? 32 : 4}}));
  }
  return program;
}

inline Offer offer_contraction(Variants variants) {
  const Dataflow& flow = variants.flow();
  const ValueId result = flow.anchors().front();
  const Node& node = flow.producer(result);
  if (!flow[node.inputs[0]].is_input() || !flow[node.inputs[1]].is_input()) {
    return decline("the factors of ", node.name, " are not in memory");
  }
  for (const ValueId id : flow.outputs()) {
    if (flow[id].dims != flow[result].dims) return decline(flow[id].name, " does not have the shape of ", node.name);
  }
  if (node.op.as<PackedMatmul>() != nullptr) return offer_packed_product(std::move(variants), node);
  if (const auto matvec = matvec_of(flow)) return offer_matvec(std::move(variants), *matvec);
  if (Depthwise::serves(flow)) return offer_depthwise(std::move(variants));
  const Product product = product_of(flow, node);
  const bool is_tiled = is_grouped(node.op) || std::min(product.m, product.n) >= 8;
  if (add_tensor_core_variants(variants, node)) return variants.offer();
  if (node.op.is_compound()) return decline("only aligned 16-bit factors run in this form");
  // No library has a grouped matmul, so this kernel has to keep its epilogue.
  variants.add(is_tiled ? "tiled product" : "direct product", is_grouped(node.op) ? last_resort / 2 : last_resort,
               [is_tiled](const Dataflow& step) { return contraction_program(step, is_tiled); });
  return variants.offer();
}

}  // namespace weft::detail::jit
