// Matmuls of 16-bit floats on tensor cores, grouped or not, with their pointwise epilogues.
//
// A block stays on its multiprocessor and takes every n-th tile. Its last warpgroup copies the factors into a ring of
// stages in shared memory, and runs ahead into the next tile while the others multiply and store. It copies thread by
// thread, and not through a tensor map, so rows can be gathered on the way and each group can have its own address.
// No sum is shared between blocks, so results repeat bit for bit.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "weft/engines/jit/codegen/body.hpp"
#include "weft/engines/jit/families/tensor_core_shape.hpp"
#include "weft/engines/jit/families/warpgroup.hpp"

namespace weft::detail::jit {

inline constexpr std::string_view tensor_core_functions = R"cuda(

using T = $type;
constexpr Index size_m = $m, size_n = $n, size_k = $k, blocks = $blocks, absent = ~Index(0);
constexpr bool left_in_k = $left_in_k, right_in_k = $right_in_k;
constexpr u32 tile_height = $height, tile_width = $width, sets = $sets, set_width = tile_width / sets;
using TileWalk = TileScheduler<Problem, tile_height, set_width>;
using Tile = TileWalk::Tile;
constexpr Index across = (size_n + set_width - 1) / set_width;
$warpgroup

constexpr u32 stages = $stages, loaders = 128, multipliers = 2 * tile_height;

struct Ring {
  struct { char left[tile_height * line_bytes], right[tile_width * line_bytes]; } tiles[stages];
  u64 filled[stages], freed[stages];  // gates
};

// A place in the ring, and whether an odd number of laps lie behind it.
struct Turn {
  u32 stage = 0, lap = 0;

  DEVICE void advance() {
    if (++stage == stages) stage = 0, lap ^= 1;
  }
};

// The row of the left factor that row m of the result takes, or `absent` for zeros.
DEVICE Index source_row(const Arguments& at, Index m) {
  $source_row
}

DEVICE const T* right_tensor(const Arguments& at, Index batch, u32 set) {
  $right_tensor
}

// A loader copies one chunk of a line in each pass.
constexpr u32 pass_lines = loaders / 8, left_passes = tile_height / pass_lines;
DEVICE u32 own_chunk() { return thread_index() % 8; }
DEVICE u32 own_line(u32 pass) { return pass * pass_lines + thread_index() / 8 % pass_lines; }

// Where in a factor's tile that chunk begins: its row or column, and its depth.
template <bool InK> DEVICE u32 own_position(u32 line) { return InK ? line : line / 64 * 64 + own_chunk() * 8; }
template <bool InK> DEVICE u32 own_depth(u32 line) { return InK ? own_chunk() * 8 : line % 64; }

DEVICE int k_lanes(Index k) { return lanes_at<size_k, 8, (u64(size_k) + tile_depth - 1) / tile_depth * tile_depth>(k); }

DEVICE void copy_left(const Arguments& at, char* target, const Tile& tile, Index first_k, const Index* rows) {
  EACH(pass, left_passes) {
    const Index batch = tile.batch, m = rows[pass], k = first_k + own_depth<left_in_k>(own_line(pass));
    const int lanes = m == absent ? 0 : left_in_k ? k_lanes(k) : k < tile.end_k ? minimum<Index>(size_m - m, 8) : 0;
    cp_async_16(target + chunk_offset(own_line(pass), own_chunk()), at.p$left + ($left_offset), 2 * lanes);
  }
}

DEVICE void copy_right(const T* tensor, char* target, const Tile& tile, Index first_k) {
  EACH(pass, set_width / pass_lines) {
    const u32 line = own_line(pass);
    // Lines are dealt so that a thread's pairs of sums from four fragments are 8 neighbouring columns.
    const u32 dealt = line / 32 * 32 + line % 8 / 2 * 8 + line % 32 / 8 * 2 + line % 2;
    const Index batch = tile.batch, n = tile.first_n + own_position<right_in_k>(right_in_k ? dealt : line);
    const Index k = first_k + own_depth<right_in_k>(line);
    const int n_lanes = lanes_at<size_n, right_in_k ? 1 : 8, u64(across) * set_width>(n);
    const int lanes = right_in_k ? (n_lanes > 0 ? k_lanes(k) : 0) : k < tile.end_k ? n_lanes : 0;
    cp_async_16(target + chunk_offset(line, own_chunk()), tensor + ($right_offset), 2 * lanes);
  }
}

// With few rows the time is that of reading the weights, and it can start before the counts are known: if no group is
// empty or taller than a tile, this is the start of the block's first tile. If some are empty, it is another block's.
DEVICE void prefetch_weights(const Arguments& at, u32 threads) {
  constexpr u32 run = 32, depth = stages * tile_depth, runs = (right_in_k ? depth : set_width) / run;
  const Index batch = block_index() / across, first_n = block_index() % across * set_width;
  if (!TileWalk::groups_rows || size_m / tile_height >= Problem::batches || batch >= Problem::batches) return;
  for (u32 piece = thread_index(); piece < set_width * depth / run; piece += threads) {
    const Index along = piece % runs * run, line = piece / runs;
    const Index n = first_n + (right_in_k ? line : along), k = right_in_k ? along : line;
    EACH(set, sets) if (n < size_n && k < size_k) prefetch(right_tensor(at, batch, set) + ($right_offset));
  }
}

DEVICE void load_tiles(const Arguments& at, Ring& ring) {
  TileWalk walk;
  Tile tile;
  Turn turn;
  for (Index number = block_index(); walk.find(at, number, tile); number += blocks) {
    Index rows[left_passes];
    EACH(pass, left_passes) {
      const Index m = tile.first_m + own_position<left_in_k>(own_line(pass));
      rows[pass] = m < tile.end_m ? source_row(at, m) : absent;
    }
    const T* rights[sets];
    EACH(set, sets) rights[set] = right_tensor(at, tile.batch, set);
#pragma unroll 1
    for (Index k = tile.first_k; k < tile.end_k; k += tile_depth, turn.advance()) {
      mbarrier_wait(&ring.freed[turn.stage], turn.lap ^ 1);
      EACH(set, sets) copy_right(rights[set], ring.tiles[turn.stage].right + set * set_width * line_bytes, tile, k);
      copy_left(at, ring.tiles[turn.stage].left, tile, k, rows);
      cp_async_mbarrier_arrive(&ring.filled[turn.stage]);
    }
  }
  cp_async_wait_all();
}

// A stage is freed when the product after its own has started. With no rows, a warpgroup only passes the stages on.
DEVICE void sum_tile(f32* sums, Ring& ring, Turn& turn, const Tile& tile, u32 first_line, bool has_rows) {
  u32 held = stages;
#pragma unroll 1
  for (Index k = tile.first_k; k < tile.end_k; k += tile_depth, turn.advance()) {
    mbarrier_wait(&ring.filled[turn.stage], turn.lap);
    const auto& tiles = ring.tiles[turn.stage];
    if (has_rows) start_product(sums, tiles.left + first_line * line_bytes, tiles.right);
    await_products<$lag>();
    if ($lag == 0) held = turn.stage;
    if (held < stages) mbarrier_arrive_as_warp(&ring.freed[held]);
    held = $lag ? turn.stage : stages;
  }
  await_sums(sums);
  if (held < stages) mbarrier_arrive_as_warp(&ring.freed[held]);
}

// A thread's 8 neighbouring sums among the 32 columns from `first` on, in its upper or lower row. Unless the columns
// were dealt for that, the four threads of a row exchange their pairs.
DEVICE Lanes<f32, 8> neighbours(const f32* sums, u32 first, u32 is_lower) {
  Lanes<f32, 8> own;
  EACH(i, 8) own[i] = sums[first / 2 + i / 2 * 4 + is_lower * 2 + i % 2];
  if constexpr (!right_in_k) {
    EACH(round, 2) EACH(i, 8) {
      const int bit = 1 << round, other = i | 2 * bit;
      if (i == other) continue;
      const bool is_later = thread_index() & bit;
      const f32 received = shuffle_xor(is_later ? own[i] : own[other], bit);
      own[i] = is_later ? received : own[i];
      own[other] = is_later ? own[other] : received;
    }
  }
  return own;
}
)cuda";

inline constexpr std::string_view locate_tensor_core_result = R"cuda(
const u32 first = (part * slots + slot) / 2 * 32, is_lower = slot % 2;
const Index m = tile.first_m + thread / 32 * 16 + is_lower * 8 + thread % 32 / 4, n = tile.first_n + first + thread % 4 * 8;
const int lanes = m < tile.end_m ? lanes_at<size_n, width, u64(across) * set_width>(n) : 0;
)cuda";

inline constexpr std::string_view tensor_core_kernel = R"cuda(
DYNAMIC_SHARED(memory, sizeof(Ring));
Ring& ring = *reinterpret_cast<Ring*>(memory);
if (thread < stages) {
  mbarrier_init(&ring.filled[thread], loaders);
  mbarrier_init(&ring.freed[thread], multipliers / 32);
}
barrier();
const u32 first_line = shuffle_uniform(thread / 128 * 64);
if (first_line == tile_height) return load_tiles(at, ring);

TileWalk walk;
Tile tile;
Turn turn;
for (Index number = block; walk.find(at, number, tile); number += blocks) {
  const bool has_rows = !TileWalk::groups_rows || tile.first_m + first_line < tile.end_m;
  f32 sums[tile_width / 2] = {};
  sum_tile(sums, ring, turn, tile, first_line, has_rows);
  if (!has_rows) continue;

  const Index batch = tile.batch;
  constexpr int width = 8, slots = 4;
  EACH(part, set_width / 16 / slots) {
    $epilogue_loads
    EACH(slot, slots) {
      $locate
      $sums
      $epilogue
    }
  }
}
)cuda";

/// The body of `source_row`. It treats an index as a gather does.
inline std::string source_row(const Dataflow& flow, const TensorCoreProduct& p) {
  if (p.rows == none) return "return m;";
  return fill(
      R"cuda(
const i64 given = $index, row = given < 0 ? given + $size : given;
return u64(row) < $size ? Index(row) : absent;
)cuda",
      {{"index", element_of(flow, p.rows, {flow[p.rows].dims, {{"m", {0}}}})}, {"size", flow[p.matrices.left].dim(0)}});
}

/// The body of `right_tensor`.
inline std::string right_tensor(const TensorCoreProduct& p) {
  const std::int64_t each = std::ssize(p.rights) / p.sets;
  std::string cases;
  for (std::size_t index = 1; index < p.rights.size(); ++index) {
    cases += text("  case ", index, ": return at.p", p.rights[index], ";\n");
  }
  return text("switch (", each > 1 ? text("set * ", each, " + batch") : "set", ") {\n", cases, "  default: return at.p",
              p.rights.front(), ";\n}");
}

inline Program tensor_core_program(const Dataflow& flow, const TensorCoreProduct& p, const TileShape& shape,
                                   int multiprocessors) {
  const Node& node = flow.producer(flow.anchors().front());
  const auto& [left, right, left_space, right_space, result_space] = p.matrices;
  const int set_width = shape.width / p.sets;
  const std::int64_t blocks =
      std::min<std::int64_t>(most_tiles(p.product, shape.height, set_width), shape.residents * multiprocessors);
  Program program = start_program(flow, {"gemm/scheduler.cuh", "ptx/cp_async.cuh", "ptx/mbarrier.cuh", "ptx/mma.cuh"});
  program.define(problem_struct(p.product, p.product.m));
  program.shared_bytes = shape.shared_bytes();
  program.source += fill(tensor_core_functions,
                         {{"type", flow[left].type},
                          {"m", p.product.m},
                          {"n", p.product.n},
                          {"k", p.product.k},
                          {"blocks", blocks},
                          {"left_in_k", p.left_in_k},
                          {"right_in_k", p.right_in_k},
                          {"height", shape.height},
                          {"width", shape.width},
                          {"sets", p.sets},
                          {"stages", shape.stages},
                          {"lag", shape.lag},
                          {"warpgroup", warpgroup_functions(flow[left].type, shape.width, p.left_in_k, p.right_in_k)},
                          {"source_row", source_row(flow, p)},
                          {"right_tensor", right_tensor(p)},
                          {"left", left},
                          {"left_offset", left_space.offset(left_space.strides(flow[left]))},
                          {"right_offset", right_space.offset(right_space.strides(flow[right]))}});

  std::string sums;
  for (int set = 0; set < p.sets; ++set) {
    sums += text("const auto r", node.outputs[set], " = neighbours(sums, ", set * set_width, " + first, is_lower);\n");
  }
  Body results(flow, {result_space.dims, result_space.groups, max_width});
  const std::string epilogue_loads = results.hold(flow.inputs(flow.outputs()), locate_tensor_core_result);
  program.add_stage({"weft_tensor_core_product", blocks, shape.threads(), shape.residents * shape.threads()},
                    fill(tensor_core_kernel, {{"epilogue_loads", epilogue_loads},
                                              {"locate", locate_tensor_core_result},
                                              {"sums", sums},
                                              {"epilogue", results.evaluate(flow.outputs())}}),
                    "prefetch_weights(at, threads);");
  return program;
}

/// Adds the variants of the kernel for `node`, and returns whether there are any.
inline bool add_tensor_core_variants(Variants& variants, const Node& node) {
  const std::optional<TensorCoreProduct> p = tensor_core_product(variants.flow(), node);
  if (!p || (!is_grouped(node.op) && std::min(p->product.m, p->product.n) < 8)) return false;
  // The libraries are expected to beat it on a plain matmul, so it gets one only from tuning, or if they decline.
  const double slowdown = is_grouped(node.op) || variants.target().thorough ? 1.2 : last_resort;
  const Gpu& gpu = variants.target().gpu;
  const std::vector<TileShape> shapes = tile_shapes(*p, gpu);
  for (const TileShape& shape : shapes) {
    variants.add(shape.label(), slowdown, [p = *p, shape, count = gpu.multiprocessors](const Dataflow& step) {
      return tensor_core_program(step, p, shape, count);
    });
  }
  return !shapes.empty();
}

}  // namespace weft::detail::jit
