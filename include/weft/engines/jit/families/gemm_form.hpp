// Which matmuls the tensor-core kernel takes, and how it can reach their tensors.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/families/column_writes.hpp"
#include "weft/engines/jit/families/gemm_problem.hpp"
#include "weft/ops/scaled_matmul.hpp"

namespace weft::detail::jit {

/// A batch of matrices as a tensor map without its boxes: along the index `inner`, then the other one, then the batch
/// if the matrices differ. Nothing unless each index is one evenly spaced axis.
inline std::optional<TensorMap> matrix_map(const Dataflow& flow, ValueId id, const Space& space,
                                           const std::string& inner) {
  if (!has_vectors(flow[id], space, inner)) return std::nullopt;
  TensorMap map{flow.step().operand_index(id), element_bytes(flow[id].type), {3, {1, widest_access}}};
  for (const Group& group : space.groups) {
    const LoopNest loops = coalesce(space.dims, {space.strides(flow[id])}, group.axes);
    if (loops.sizes.size() > 1) return std::nullopt;
    if (loops.sizes.empty() || (group.index == "batch" && loops.strides[0][0] == 0)) continue;
    const std::int64_t stride = loops.strides[0][0] * map.element_bytes;
    if (stride == 0 || !TensorMap::can_address(loops.sizes[0], stride)) return std::nullopt;
    const TensorMap::Axis axis{flow.symbols()(loops.sizes[0]), flow.symbols()(stride)};
    map.axes[group.index == inner ? 0 : group.index == "batch" ? 2 : 1] = axis;
  }
  return map;
}

struct GemmFactor {
  std::string index;  ///< "m" or "n".
  Space space;
  bool in_k = false;                  ///< Whether it is contiguous along k, and not along `index`.
  Values tensors = {};                ///< For each set one, or one for each group. All have the same strides.
  ValueId rows = none;                ///< The indices at which its rows are gathered.
  std::optional<TensorMap> map = {};  ///< Of the first tensor, if TMA loads it.
  bool has_windows = false;           ///< It is an image, and each of its rows a window.
  bool is_reversed = false;           ///< It is the weight of a transposed convolution.
  bool is_scaled_in_k = false;        ///< Whether its scales change along k.
  std::int64_t scale_block = 1;       ///< The columns that share a scale.
};

/// The statements that return which row of the factor row `m` takes. They treat an index as a gather does.
inline std::string source_row(const Dataflow& flow, const GemmFactor& factor) {
  if (factor.rows == none) return "return m;";
  return fill("const i64 given = $index, row = given < 0 ? given + $size : given;\nreturn u64(row) < $size ? row : -1;",
              {{"index", element_of(flow, factor.rows, {flow[factor.rows].dims, {{"m", {0}}}})},
               {"size", spell(flow.symbols()(flow[factor.tensors.front()].dim(0)))}});
}

/// Gives a factor's struct `is_batched`, and `map(at, set)`: the map for each of `tensors`.
inline void define_maps(Struct& factor, Program& program, const Dataflow& flow, TensorMap map, const Values& tensors) {
  std::vector<std::string> maps;
  for (const ValueId id : tensors) {
    map.operand = flow.step().operand_index(id);
    maps.push_back(program.add_tensor_map(map));
  }
  factor.constant("is_batched", map.axes[2].size.most() > 1)
      .function("const TensorMap& map(const Arguments& at, int set)",
                text("return set == 0 ? ", maps.front(), " : ", maps.back(), ';'));
}

/// What the pointwise work on the sums takes, for each element.
struct EpilogueCost {
  int row_bytes = 0;     ///< Of the inputs that differ between rows.
  int column_bytes = 0;  ///< Of the others.
  int instructions = 0;
  int outputs = 0;

  bool is_light() const { return 2 * row_bytes + column_bytes <= 6 && instructions <= 20 && outputs == 1; }
};

/// `column_axis` counts from the end.
inline EpilogueCost epilogue_cost(const Dataflow& flow, const Node& node, int column_axis = -1) {
  Values results = flow.outputs();
  if (flow.quantizer() != nullptr) results.push_back(flow.quantized());
  EpilogueCost cost{.instructions = flow.cost(results) + (flow.quantizer() != nullptr ? 6 : 0),
                    .outputs = static_cast<int>(results.size())};
  for (const ValueId id : flow.step().operands) {
    const auto reads_it = [&](const Node& each) {
      return &each != &node && contains(flow.results(), each.outputs.front()) && contains(each.inputs, id);
    };
    const auto& nodes = flow.step().ir.nodes;
    if (!flow[id].is_input() || std::none_of(nodes.begin(), nodes.end(), reads_it)) continue;
    const std::int64_t columns = flow[id].rank() >= -column_axis ? flow[id].dim(column_axis) : 1;
    if (is_quantized(flow[node.inputs[0]].type) && columns == 1) continue;  // a row's scale takes two registers in all
    const bool has_rows = flow[id].elements() > columns;
    (has_rows ? cost.row_bytes : cost.column_bytes) += element_bytes(flow[id].type);
  }
  return cost;
}

/// A matmul, grouped or not, whose factors can be copied 16 bytes at a time.
struct GemmForm {
  ImplicitGemm product;
  GemmExtents extents;
  GemmFactor left;
  GemmFactor right;
  int sets = 1;  ///< Of right factors, each with a result of its own.
  bool is_hopper = false;
  ValueId staged = none;  ///< The output that TMA stores.
  TensorMap staged_map = {};
  EpilogueCost epilogue = {};
  int head = 0;              ///< Of a rotary embedding, which needs whole heads in a tile.
  ValueId squares = none;    ///< The second output of a `ResidualMatmul`.
  DataType type = f16;       ///< Of the left factor.
  ValueId bytes = none;      ///< The 8-bit output that threads store 8 bytes at a time, if none is staged.
  int quantized_block = 0;   ///< If `bytes` is the data of a quantizer.
  int line_bytes = 128;      ///< Of a stage.
  int short_depth = 0;       ///< If a stage uses only a part of its lines.
  int vector_lanes = 0;      ///< The most columns of a thread's vector, if the weight's can be interleaved.
  int joined_groups = 1;     ///< Of a convolution, in one batch. See device/gemm/diagonal.cuh.
  ValueId realigned = none;  ///< The output with unaligned rows that goes through shared memory, if none is staged.
  bool is_convolution = false;
  double row_bytes = 0;  ///< That a convolution reads and writes for each row of a batch, without the weights.

  int line() const { return line_bytes / element_bytes(type); }          ///< The elements in one of a stage.
  int depth() const { return short_depth != 0 ? short_depth : line(); }  ///< The elements of k in a stage.
  bool has_stage_scales() const { return left.is_scaled_in_k || right.is_scaled_in_k; }
  /// Whether each stage's sums are added up in f32. See device/gemm/bytes.cuh.
  bool promotes() const { return is_fp8(type) || has_stage_scales(); }
  bool has_maps() const { return left.map && right.map; }

  /// For choosing a shape.
  GemmForm at_sizes(SymbolValues symbols) const {
    GemmForm sized = *this;
    sized.product.batches = extents.batches(symbols);
    sized.product.m = extents.m(symbols);
    sized.product.n = extents.n(symbols);
    sized.product.k = extents.k(symbols);
    sized.extents = {sized.product, {}};
    return sized;
  }
};

/// Those beside the operands' addresses: two sets of weights, the left factor and an output, three sizes, and the
/// strides of scales.
inline constexpr std::size_t most_gemm_parameters = 4 * TensorMap::pointers + 30;

inline bool has_room_for_maps(const GemmForm& form, const Dataflow& flow) {
  const std::size_t words = flow.step().operands.size() + size_words(flow.symbols().list().size());
  return form.is_hopper && words + most_gemm_parameters <= max_operands;
}

inline void add_tensor_maps(GemmForm& form, const Dataflow& flow) {
  if (!has_room_for_maps(form, flow)) return;
  // A box would take in the next group's part of the sum.
  const bool loads = form.product.grouping != ImplicitGemm::groups_k;
  for (GemmFactor* factor : {&form.left, &form.right}) {
    if (!loads || factor->rows != none || std::ssize(factor->tensors) > form.sets) continue;
    factor->map = matrix_map(flow, factor->tensors.front(), factor->space, factor->in_k ? "k" : factor->index);
  }
  for (const ValueId id : flow.outputs()) {
    if (!is_half(flow[id].type) || form.product.n % 8 != 0 || flow.quantizer() != nullptr) continue;
    const std::optional<TensorMap> map = matrix_map(flow, id, form.product.result, "n");
    if (!map) continue;
    form.staged = id;
    form.staged_map = *map;
  }
}

/// Returns false if the step has a quantizer whose data the kernel cannot store.
inline bool add_byte_output(GemmForm& form, const Dataflow& flow) {
  const auto can_store = [&](ValueId id) {
    return is_quantized(flow[id].type) && form.product.n % 8 == 0 && has_vectors(flow[id], form.product.result, "n");
  };
  if (const Node* quantizer = flow.quantizer()) {
    form.bytes = quantizer->outputs[DynamicQuantize::data];
    form.quantized_block = static_cast<int>(quantizer->op.as<DynamicQuantize>()->block.back());
    return can_store(form.bytes) && is_half(flow[flow.quantized()].type);
  }
  const auto found = std::ranges::find_if(flow.outputs(), can_store);
  if (form.staged == none && found != flow.outputs().end()) form.bytes = *found;
  return true;
}

/// See device/gemm/realigning_store.cuh.
inline void add_realigned_output(GemmForm& form, const Dataflow& flow) {
  constexpr int fewest_columns = 32, instructions = 4;
  const Space& result = form.product.result;
  if (flow.outputs().size() != 1 || !is_half(form.type) || form.head != 0 || flow.quantizer() != nullptr) return;
  const Value& output = flow[flow.outputs().front()];
  const bool is_aligned = form.product.n % 8 == 0 && has_vectors(output, result, "n");
  if (is_aligned || !is_half(output.type) || !form.extents.n.is_constant() || form.product.n < fewest_columns ||
      result.strides(output)[result.groups.back().axes.back()] != 1) {
    return;
  }
  form.realigned = flow.outputs().front();
  form.epilogue.instructions += instructions;
}

/// Finds whether the weight's columns can be interleaved. See device/gemm/interleaved.cuh.
inline void add_vector_lanes(GemmForm& form, const Dataflow& flow) {
  const Node& node = flow.step().ir.nodes.front();
  const bool is_plain = node.op.as<Matmul>() != nullptr || node.op.as<Convolution>() != nullptr;
  const bool is_one_matrix = form.right.map && form.right.in_k && form.right.map->axes[2].size.most() == 1;
  const bool has_whole_runs = form.extents.n.is_constant() && form.product.n % 32 == 0;
  if (!is_plain || !is_one_matrix || !has_whole_runs || flow.quantizer() != nullptr || !flow.caches().empty()) return;
  int lanes = form.product.n % 64 == 0 ? 16 : 8;
  for (const ValueId id : flow.outputs()) {
    if (flow[id].dims != form.product.result.dims || !has_vectors(flow[id], form.product.result, "n")) return;
    if (element_bytes(flow[id].type) > 1) lanes = 8;
  }
  form.vector_lanes = lanes;
}

inline void add_scales(GemmForm& form, const Dataflow& flow) {
  const Node& node = flow.step().ir.nodes.front();
  const auto* scaled = node.op.as<ScaledMatmul>();
  for (int factor = 0; scaled != nullptr && factor <= form.sets; ++factor) {
    const ValueId id = scaled->part(node, factor, ScaledMatmul::scale);
    if (id != none && flow[id].rank() > 0 && flow[id].dim(factor == 0 ? -1 : -2) > 1)
      (factor == 0 ? form.left : form.right).is_scaled_in_k = true;
    form.right.scale_block = scaled->right_n;
  }
}

inline bool has_tensor_cores_for(DataType left, DataType right, DataType compute, const Gpu& gpu) {
  if (multiplies_bytes(left, right)) return gpu.architecture == 90 && (compute == f32 || compute == i32);
  return is_half(left) && right == left && compute == f32;
}

/// `node` is the step's first, without any scales.
inline std::optional<GemmForm> gemm_form(const Dataflow& flow, const Node& node, const Gpu& gpu, bool merges_rows) {
  const Matrices matrices = matrices_of(flow, node, merges_rows);
  const Value& left = flow[matrices.left];
  const Value& right = flow[matrices.right];
  if (!has_tensor_cores_for(left.type, right.type, node.compute, gpu) || left.elements() == 0 ||
      right.elements() == 0 || flow.symbols()(right.dim(-2)).least() == 0) {
    return std::nullopt;
  }
  const ImplicitGemm product = matmul_gemm(flow, node, matrices);
  GemmForm form{.product = product,
                .extents = {product, flow.symbols()},
                .left = {.index = "m", .space = matrices.left_space, .tensors = {matrices.left}},
                .right = {.index = "n",
                          .space = matrices.right_space,
                          .tensors = {node.inputs.begin() + 1, node.inputs.begin() + 1 + weight_count(node.op)}},
                .sets = static_cast<int>(node.outputs.size()),
                .is_hopper = gpu.architecture == 90,
                .epilogue = epilogue_cost(flow, flow.step().ir.nodes.front()),
                .type = left.type};
  if (node.op.as<GroupedWgrad>() != nullptr) form.right.tensors = {matrices.right};
  if (node.op.as<GroupedMatmul>() != nullptr) {
    form.right.tensors = GroupedMatmul::weights(node.inputs);
    form.left.rows = node.inputs[GroupedMatmul::rows];
  }
  // A group starts anywhere, so no vector may run along the axis that the groups divide.
  for (GemmFactor* factor : {&form.left, &form.right}) {
    const Value& first = flow[factor->tensors.front()];
    factor->in_k = form.product.grouping != ImplicitGemm::groups_k && has_vectors(first, factor->space, "k");
    for (const ValueId id : factor->tensors) {
      const bool is_alike = same_strides(first.dims, strides_of(first), strides_of(flow[id]));
      if (!is_alike || !has_vectors(flow[id], factor->space, factor->in_k ? "k" : factor->index)) return std::nullopt;
    }
  }
  if (!form.left.in_k && form.product.grouping == ImplicitGemm::groups_m) return std::nullopt;
  if (is_quantized(form.type) && !(form.left.in_k && form.right.in_k)) return std::nullopt;
  add_scales(form, flow);
  add_tensor_maps(form, flow);
  add_vector_lanes(form, flow);
  if (const auto* rotary = node.op.as<RotaryMatmul>())
    form.head = static_cast<int>(std::min<std::int64_t>(rotary->head, 1024));
  for (const ValueId id : flow.outputs()) {
    if (flow[id].rank() > flow[node.outputs.front()].rank()) form.squares = id;
  }
  if (form.head != 0 && (form.head % 16 != 0 || !form.has_maps())) return std::nullopt;
  if (form.squares != none && (form.staged == none || !form.has_maps())) return std::nullopt;
  if (!flow.caches().empty() && (!is_half(form.type) || form.staged != cached_matrix(flow))) return std::nullopt;
  if (!is_grouped(node.op)) add_realigned_output(form, flow);
  return add_byte_output(form, flow) ? std::optional(form) : std::nullopt;
}

inline bool is_gemm(const Op& op) { return is_dense_matmul(op) || is_grouped(op) || op.as<ScaledMatmul>() != nullptr; }

/// Nothing if `node` is not of that kind. A batch that shares its weight counts as more rows, if TMA allows.
inline std::optional<GemmForm> gemm_form(const Dataflow& flow, const Node& node, const Gpu& gpu) {
  if (!is_gemm(node.op) || node.op.as<NormedMatmul>() != nullptr) return std::nullopt;
  const Node bare = bare_product(node);
  std::optional<GemmForm> merged = gemm_form(flow, bare, gpu, true);
  if (merged && (merged->left.map || !merged->is_hopper)) return merged;
  std::optional<GemmForm> batched = gemm_form(flow, bare, gpu, false);
  const bool is_tall = batched && batched->left.map && batched->product.m >= 128;
  return merged && !is_tall ? merged : batched;
}

}  // namespace weft::detail::jit
