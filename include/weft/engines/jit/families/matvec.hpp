// A matmul of a few rows, with its pointwise epilogue. Sums are joined in a fixed order, so results repeat bit for bit.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "weft/engines/jit/families/matvec_shape.hpp"

namespace weft::detail::jit {

inline constexpr std::string_view matvec_layout = R"cuda(
constexpr bool along_k = $along_k;
constexpr int rows = $m, members = $members, teams = $teams, columns = $columns, depth = $depth, weight_width = $width;
constexpr int k_width = along_k ? weight_width : 1, n_width = along_k ? 1 : weight_width, vectors = columns / n_width;
constexpr Index size_k = $k, size_n = $n, chunks = $chunks, splits = $splits, column_blocks = $column_blocks;
const Index split = splits > 1 ? block / column_blocks : 0;
const u32 member = along_k ? thread % members : thread / teams;
const u32 team = along_k ? thread / members : thread % teams;
const Index first_n = ((block - split * column_blocks) * teams + team) * columns;
)cuda";

inline constexpr std::string_view locate_matvec_step = R"cuda(
const Index k = ((chunk * depth + step) * members + member) * k_width;
const int k_lanes = lanes_at<size_k, k_width, u64(chunks) * depth * members * k_width>(k);
)cuda";

inline constexpr std::string_view locate_matvec_weights = R"cuda(
constexpr int width = weight_width;
const Index n = first_n + vector;
const int n_lanes = lanes_at<size_n, n_width, u64(column_blocks) * teams * columns>(n);
const int lanes = along_k ? (n_lanes ? k_lanes : 0) : (k_lanes ? n_lanes : 0);
)cuda";

/// A team's results are dealt to its members.
inline constexpr std::string_view locate_matvec_result = R"cuda(
const u32 cell = slot * members + member;
const Index m = cell / columns, n = first_n + cell % columns;
const int lanes = m < rows && n < size_n;
)cuda";

/// The blocks that start while the kernel before still runs use that time to bring their first chunk into L2.
inline constexpr std::string_view matvec_prefetch = R"cuda(
$layout
if (block < $early_blocks) EACH(step, depth) EACH(vector, vectors) {
  const Index chunk = split;
  $locate_step
  $locate_weights
  if (lanes > 0) prefetch(at.p$weight + ($offset));
}
)cuda";

/// The epilogue's operands load first, which keeps their latency off the end of the kernel.
inline constexpr std::string_view matvec_sums = R"cuda(
constexpr int width = 1, slots = (rows * columns + members - 1) / members;
$epilogue_loads
Lanes<f32, columns> sums[rows] = {};
#pragma unroll 1
for (Index chunk = split; chunk < chunks; chunk += splits) {
  $weight_type weights[depth][vectors] = {};
  $x_type xs[depth][rows] = {};
  EACH(step, depth) EACH(vector, vectors) {
    $locate_step
    $locate_weights
    $load_weights
  }
  EACH(step, depth) EACH(m, rows) {
    $locate_step
    constexpr int width = k_width;
    const int lanes = k_lanes;
    $load_x
  }
  EACH(step, depth) EACH(i, k_width) EACH(j, columns) {
    const f32 weight = to<f32>(along_k ? weights[step][j % vectors][i] : weights[step][0][j]);
    EACH(m, rows) sums[m][j] += to<f32>(xs[step][m][i]) * weight;
  }
}
constexpr int member_stride = along_k ? 1 : teams;
constexpr int in_warp = members * member_stride < 32 ? members : 32 / member_stride, warps = members / in_warp;
EACH(m, rows) all_reduce<in_warp, member_stride, add_f32>(sums[m], nullptr);
SHARED Lanes<f32, columns> by_warp[warps][teams][rows];
if (warps > 1) {
  if (member % in_warp == 0) EACH(m, rows) by_warp[member / in_warp][team][m] = sums[m];
  barrier();
}
EACH(slot, slots) {
  $locate_result
  Lanes<f32, 1> r$id = {};
  if (warps == 1) {
    EACH(each, rows * columns) if (cell == each) r$id[0] = sums[each / columns][each % columns];
  } else if (lanes) {
    EACH(warp, warps) r$id[0] += by_warp[warp][team][m][cell % columns];
  }
  $finish
}
)cuda";

inline constexpr std::string_view store_matvec_partial =
    "if (lanes) reinterpret_cast<f32*>(at.workspace)[(split * rows + m) * size_n + n] = r$id[0];";

/// Adds up the partial sums, [splits, m, n].
inline constexpr std::string_view matvec_total = R"cuda(
constexpr int width = 1, lanes = 1;
const Index index = block * threads + thread, m = index / $n, n = index % $n;
if (index >= $count) return;
Lanes<f32, 1> r$id = {};
#pragma unroll 16
for (Index split = 0; split < $splits; ++split) r$id[0] += reinterpret_cast<f32*>(at.workspace)[split * $count + index];
$epilogue
)cuda";

inline Program matvec_program(const Dataflow& flow, const Matvec& p, const MatvecShape& shape, int multiprocessors) {
  const Body weights(flow, p.space, shape.caching);
  const Body xs(flow, row_space(flow[p.x].dims, "k", p.k_width()));
  Body results(flow, row_space(flow[p.product].dims, "n"));
  const bool is_split = shape.splits > 1;
  const std::string epilogue_loads = is_split ? "" : results.hold(flow.inputs(flow.outputs()), locate_matvec_result);
  const std::string epilogue = results.evaluate(flow.outputs());

  const std::string layout = fill(matvec_layout, {{"along_k", p.along_k},
                                                  {"m", p.m},
                                                  {"k", p.k},
                                                  {"n", p.n},
                                                  {"width", p.space.width},
                                                  {"members", shape.members},
                                                  {"teams", shape.teams},
                                                  {"columns", shape.columns},
                                                  {"depth", shape.depth},
                                                  {"chunks", shape.chunks(p)},
                                                  {"splits", shape.splits},
                                                  {"column_blocks", shape.column_blocks(p)}});
  const std::string prefetch =
      fill(matvec_prefetch, {{"layout", layout},
                             {"early_blocks", 2 * multiprocessors * saturating_residents / shape.threads()},
                             {"locate_step", locate_matvec_step},
                             {"locate_weights", locate_matvec_weights},
                             {"weight", p.weight},
                             {"offset", p.space.offset(p.space.strides(flow[p.weight]))}});
  const std::string sums =
      fill(matvec_sums, {{"epilogue_loads", epilogue_loads},
                         {"weight_type", weights.vector_type(p.weight)},
                         {"x_type", xs.vector_type(p.x)},
                         {"locate_step", locate_matvec_step},
                         {"locate_weights", locate_matvec_weights},
                         {"load_weights", weights.load(p.weight, "weights[step][vector]")},
                         {"load_x", xs.load(p.x, "xs[step][m]")},
                         {"locate_result", locate_matvec_result},
                         {"id", p.product},
                         {"finish", is_split ? fill(store_matvec_partial, {{"id", p.product}}) : epilogue}});

  Program program = start_program(flow);
  program.add_stage({"weft_matvec", shape.column_blocks(p) * shape.splits, shape.threads(), shape.resident_threads(p)},
                    sums, prefetch);
  if (is_split) {
    constexpr int threads = 64;
    const std::int64_t count = p.m * p.n;
    program.workspace_bytes = shape.splits * count * sizeof(float);
    program.add_stage(
        {"weft_matvec_total", ceil_div(count, threads), threads, saturating_residents},
        fill(matvec_total,
             {{"n", p.n}, {"count", count}, {"splits", shape.splits}, {"id", p.product}, {"epilogue", epilogue}}));
  }
  return program;
}

inline Offer offer_matvec(Variants variants, const Matvec& p) {
  // The libraries bid 1 at best. This kernel is expected to beat them at one or two rows, and is worth timing beyond.
  const double slowdown = (p.m <= 2 ? 0.95 : 1.2) * (p.vector_bytes == widest_access ? 1 : 1.25);
  const int multiprocessors = variants.target().gpu.multiprocessors;
  for (const MatvecShape& shape : MatvecShapes(p, variants.target()).all()) {
    variants.add(shape.label(p), slowdown,
                 [=](const Dataflow& step) { return matvec_program(step, p, shape, multiprocessors); });
  }
  return variants.offer();
}

}  // namespace weft::detail::jit
