// The cache writes that end a matmul's step. Each takes a run of the result's columns, through views and pointwise
// work with single numbers. Their device code is in device/gemm/cache_writes.cuh.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/families/elementwise.hpp"
#include "weft/ops/fused_matmul.hpp"
#include "weft/passes/neighbours.hpp"

namespace weft::detail::jit {

struct ColumnWrite {
  ValueId matrix = none;           ///< The output whose columns it takes.
  ValueId view = none;             ///< Those columns, with the dims of the write's values.
  std::vector<NodeId> nodes = {};  ///< The pointwise work on the view, and last the write.
  std::int64_t first = 0;          ///< Of the columns.
  Axes rows = {};                  ///< The view's axes that go down the matrix, the outermost first.
  Axes columns = {};               ///< Those that go across it.
};

/// The one operand of a pointwise node that is no single number in memory or literal, or `none`.
inline ValueId only_stream(const Dataflow& flow, const Node& node) {
  Values streams = node.inputs;
  std::erase_if(streams, [&](ValueId id) { return flow[id].producer == none && flow[id].elements() == 1; });
  const auto differs = [&](ValueId id) { return id != streams.front(); };
  if (streams.empty() || std::ranges::any_of(streams, differs)) return none;
  return flow[streams.front()].dims == flow[node.outputs.front()].dims ? streams.front() : none;
}

/// Fills in the matrix, the view and the nodes, and returns where the view lies in the matrix.
inline std::optional<StridedView> trace_values(const Dataflow& flow, ValueId cache, ColumnWrite& write) {
  const auto is_inner = [&](ValueId id) { return id != none && flow[id].producer != none && !flow[id].is_output; };
  write.nodes = {flow[cache].producer};
  ValueId id = flow.producer(cache).inputs[CacheWrite::values];
  for (; is_inner(id) && mode_of(flow.producer(id)); id = only_stream(flow, flow.producer(id)))
    write.nodes.insert(write.nodes.begin(), flow[id].producer);
  write.view = id;
  Values views;
  for (; is_inner(id) && flow.producer(id).op.role() == Role::view; id = flow.producer(id).inputs.front())
    views.push_back(id);
  if (!contains(flow.outputs(), id) || flow[id].overwrites != none || flow[id].elements() == 0) return std::nullopt;
  write.matrix = id;
  std::optional<StridedView> view = StridedView{id, dense_strides(flow[id].dims), 0};
  for (; view && !views.empty(); views.pop_back())
    view = view_through(flow.step().ir, flow.producer(views.back()), *view);
  return view;
}

/// Whether `axes` of `view`, the outermost first, count through consecutive multiples of `unit`.
inline bool is_dense_along(const Dims& dims, const StridedView& view, const Axes& axes, std::int64_t unit) {
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (view.strides[*axis] != unit) return false;
    unit *= dims[*axis];
  }
  return true;
}

/// Nothing unless the write that yields `cache` takes all rows of some columns, and puts each row in one place.
inline std::optional<ColumnWrite> column_write(const Dataflow& flow, ValueId cache) {
  ColumnWrite write;
  const std::optional<StridedView> view = trace_values(flow, cache, write);
  if (!view || flow[write.view].elements() == 0) return std::nullopt;
  const Dims& dims = flow[write.view].dims;
  const std::int64_t width = flow[write.matrix].dim(-1);
  Axes order = axis_range(0, rank(dims));
  sort_by(order, [&](int axis) { return -view->strides[axis]; });
  for (const int axis : order) {
    if (dims[axis] > 1) (view->strides[axis] < width ? write.columns : write.rows).push_back(axis);
  }
  write.first = view->offset;
  const std::int64_t count = element_count(select(dims, write.columns));
  const bool is_run = is_dense_along(dims, *view, write.columns, 1) && write.first + count <= width &&
                      is_dense_along(dims, *view, write.rows, width) &&
                      element_count(select(dims, write.rows)) * width == flow[write.matrix].elements();
  if (!is_run || write.first % 2 != 0 || count % 2 != 0 || flow.symbols().is_ranged(Dims{width, count, write.first}))
    return std::nullopt;

  const Node& node = flow.producer(cache);
  const CacheWrite& op = *node.op.as<CacheWrite>();
  const bool has_entries = op.is_paged || flow[node.inputs[CacheWrite::position]].elements() > 1;
  if (contains(write.columns, op.axis) || (has_entries && contains(write.columns, 0))) return std::nullopt;
  for (int port = 0; port < std::ssize(node.inputs); ++port) {
    if (port != CacheWrite::values && flow[node.inputs[port]].producer != none) return std::nullopt;
  }
  // A ranged matmul has its matvec only where all other ranges are at fixed sizes.
  const bool has_own_range =
      flow.symbols().is_ranged(flow[cache]) ||
      (op.is_paged && flow.symbols().is_ranged(flow[node.inputs[CacheWrite::page_table]].dim(1)));
  return has_own_range ? std::nullopt : std::optional(std::move(write));
}

/// The output that all the step's cache writes take columns of. It is `none` if there are none, or one does otherwise.
inline ValueId cached_matrix(const Dataflow& flow) {
  const Node& product = flow.step().ir.nodes.front();
  const auto is_view = [&](ValueId id) { return flow.producer(id).op.role() == Role::view; };
  if (!is_dense_matmul(product.op) || std::ranges::any_of(flow.results(), is_view)) return none;
  ValueId matrix = none;
  for (const ValueId cache : flow.caches()) {
    const std::optional<ColumnWrite> write = column_write(flow, cache);
    if (!write || (matrix != none && write->matrix != matrix)) return none;
    matrix = write->matrix;
  }
  return matrix;
}

/// The write as a step of its own, of which the view is an input.
inline Step separate_step(const Dataflow& flow, const ColumnWrite& write) {
  Step step = flow.step();
  const std::vector<Node> nodes = std::exchange(step.ir.nodes, {});
  for (const NodeId index : write.nodes) step.ir.append(nodes[index]);
  std::erase_if(step.operands, [&](ValueId id) { return flow[id].is_output; });
  step.ir[write.view].producer = none;
  step.operands.push_back(write.view);
  step.operands.push_back(step.ir.nodes.back().outputs.front());
  return step;
}

/// Defines a `Write` for each of the step's caches, and returns their names. The step has a `cached_matrix`, or no
/// caches. `result` is the space of the matmul's epilogue, whose points have the coordinates `indices`.
inline std::vector<std::string> define_column_writes(Program& program, const Dataflow& flow, const Space& result,
                                                     const std::vector<std::string>& indices) {
  std::vector<std::string> names;
  for (const ValueId cache : flow.caches()) {
    const std::optional<ColumnWrite> write = column_write(flow, cache);
    if (!write) fail(ErrorCode::unsupported, flow[cache].name, " is not written from a run of columns");
    const Dataflow own(separate_step(flow, *write));
    const Space space{own[write->view].dims, {{"row", write->rows}, {"column", write->columns}}, result.width};
    define_functions(program, own);
    const std::string shift = define_cache(program, text("Cache", cache), own, section_for(own, cache), space);
    const std::string functor = program.define(functor_struct(
        text("CacheFunctor", cache), own,
        {.space = space, .given = {write->view}, .stored = {cache}, .indices = {"row", "column", "shift"}}));

    Dims rows = result.dims;
    rows.back() = 1;
    const Dims row_strides = broadcast_strides(rows, dense_strides(rows), rank(rows));
    program.include("gemm/cache_writes.cuh");
    names.push_back(program.define(
        Struct(text("Write", cache))
            .type("T", flow[write->matrix].type)
            .type("Functor", functor)
            .constant("first", write->first)
            .constant("columns", space.length())
            .function(text("Index row(const Arguments& at, const Point<Index, ", indices.size(), ">& point)"),
                      text(name_coordinates(indices), "return ", result.offset(flow.symbols(), row_strides), ';'))
            .function("Index shift(const Arguments& at, Index row, int& lanes)", shift + "return shift;")));
  }
  return names;
}

}  // namespace weft::detail::jit
