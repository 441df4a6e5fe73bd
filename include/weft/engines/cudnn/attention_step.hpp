// An attention step as cuDNN sees it, and the forms that both passes leave to other engines.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "weft/engines/cudnn/lowering.hpp"
#include "weft/ops/attention.hpp"

namespace weft::detail::cudnn {

/// A tensor with a row for each token, in the dims [batch, heads, length, head] that it would have if padded.
struct Rows {
  enum Axis { batch, heads, length, head };

  ValueId id = none;
  View view = {};
  std::optional<Attention::Input> starts = {};  ///< If it is ragged, the port of its offsets.

  Rows transposed() const { return {id, view.transposed(), starts}; }
};

/// Its constructor throws the reason to decline.
struct AttentionStep {
  static constexpr std::int64_t max_head_size = 256;

  explicit AttentionStep(const Step& step)
      : ir(step.ir), node(ir.nodes.front()), op(*attention_of(node.op)), size(op.sizes(ir, node)) {
    require(ir.node_count() == 1, "attention has no epilogue");
    require(size.batch <= max_grid_size && size.heads <= max_grid_size, "the batch or the heads exceed ",
            max_grid_size);
    require(!op.is_custom(), "it has a score function, a block mask or no softmax");
    require(!op.guards_itself, "only generated kernels take this cache, or so many short windows");
    require(size.keys > 1, "there is a single key");
    require(op.dropout == 0 || op.library_dropout, "cuDNN draws another dropout mask");
    q = rows(node.inputs[Attention::q], Attention::q_starts);
    k = rows(node.inputs[Attention::k], Attention::k_starts);
    v = rows(node.inputs[Attention::v], Attention::v_starts);
    require(k.view.dims[Rows::heads] == v.view.dims[Rows::heads], "k and v differ in their heads");

    check_scale();
    check_packing();
    check_bounds();
    if (has(Attention::bias)) bias = bias_view();
  }

  bool has(int port) const { return node.inputs[port] != none; }
  const Value& input(int port) const { return ir[node.inputs[port]]; }
  DataType data_type() const { return input(Attention::q).type; }
  bool has_lengths() const { return has(Attention::seq_len_q); }
  bool is_ragged() const { return has(Attention::ragged_offsets_q); }
  bool is_paged() const { return has(Attention::page_table); }
  bool has_bounds() const { return op.left || op.right; }
  std::int64_t group() const { return size.heads / k.view.dims[Rows::heads]; }

  /// Whether the scores are only scaled, and cut off at the lengths.
  bool has_plain_scores() const {
    return !has_bounds() && !has(Attention::bias) && !has(Attention::alibi_slopes) && op.soft_cap == 0 &&
           op.dropout == 0;
  }

  /// q, k, v, the result, or a gradient of one of them.
  Rows rows(ValueId id, std::optional<Attention::Input> starts) const {
    const Value& value = ir[id];
    require(is_half(value.type) && value.type == data_type(), "q, k, v and the results need one 16-bit type");
    require(value.dims[Rows::head] <= max_head_size, "the head size is larger than ", max_head_size);
    Rows result = starts && has(*starts) ? ragged(id, *starts)
                                         : Rows{id, View{value.dims, strides_of(value)}.normalized(row_major)};
    require_vectors(value, result.view, Rows::head);
    return result;
  }

  Rows stats(ValueId id) const {
    const Value& value = ir[id];
    require(value.type == f32 && value.alignment >= vector_bytes && (is_ragged() || is_dense(value, row_major)),
            value.name, " is not dense, aligned f32");
    if (is_ragged()) return ragged(id, Attention::stats_starts);
    return {id, View::dense(reduced_dims(q.view.dims, {Rows::head}))};
  }

  const Ir& ir;
  const Node& node;
  const Attention& op;
  AttentionSizes size;
  Rows q, k, v;
  View bias;

 private:
  Rows ragged(ValueId id, Attention::Input starts) const {
    const Value& value = ir[id];
    const bool is_of_keys = starts == Attention::k_starts || starts == Attention::v_starts;
    const std::int64_t length = is_of_keys ? size.keys : size.queries;
    const std::int64_t heads = value.dims[Rows::heads];
    const std::int64_t head = value.dims[Rows::head];
    const Dims strides = {length * heads * head, head, heads * head, 1};
    require(has(starts) && same_strides(value.dims, strides_of(value), strides), "ragged ", value.name,
            " is not dense in the order [tokens, heads, head]");
    return {id, {{size.batch, heads, length, head}, strides}, starts};
  }

  /// Some engines are right only for a positive scale. Canonical form has one, but f32 may not hold it.
  void check_scale() const {
    const Value& factor = input(Attention::scale);
    require(factor.literal ? std::isnormal(static_cast<float>(factor.literal->real)) && factor.literal->real > 0
                           : factor.type == f32,
            "the scale is not a positive f32");
  }

  void check_packing() const {
    require(is_paged() || is_ragged() == has(Attention::ragged_offsets_kv), "only the queries or the keys are ragged");
    require(!(is_ragged() || is_paged()) || !(has(Attention::bias) || has(Attention::alibi_slopes)),
            "ragged or paged data takes no bias or ALiBi");
    require(!is_paged() || op.has_every_page, "it cannot skip absent pages where the positions of keys matter");
    const std::int64_t page = k.view.dims[Rows::length];
    require(!is_paged() || (page & (page - 1)) == 0, "the page size is not a power of two");
  }

  void check_bounds() const {
    constexpr std::int64_t exact_in_f32 = 1 << 24;  // cuDNN's windows compare floats
    require(size.queries > 1 || has_plain_scores(), "cuDNN's masks are faulty for a single query");
    require(!has(Attention::alibi_slopes) || (op.right == 0 && !op.bottom_right),
            "ALiBi needs the top-left causal mask");
    if (!has_bounds()) return;
    require(size.queries + size.keys < exact_in_f32, "the sequences are too long for a mask");
    require(!op.bottom_right || !has(Attention::bias), "a bottom-right mask takes no bias");
    require(!(op.bottom_right || op.left) || has_lengths() || size.queries <= size.keys,
            "a window or a bottom-right mask has more queries than keys");
    // It multiplies whole tiles of v, and 0 times a NaN is NaN.
    require(!op.bottom_right || !op.left || (!has_lengths() && size.keys <= size.queries + *op.left),
            "it would read the keys behind every query's window");
  }

  /// cuDNN broadcasts along the batch and the heads itself, and along the queries by a stride of 0.
  View bias_view() const {
    const Value& value = input(Attention::bias);
    require(value.type == data_type(), "the bias is ", value.type, ", not ", data_type());
    require(value.dims[3] == size.keys, "the bias is the same for every key");
    View view = {value.dims, strides_of(value)};
    view.dims[3] = round_up(size.keys, vector_bytes / element_bytes(value.type));  // a row may end inside a vector
    view = view.normalized(row_major);
    require_vectors(value, view, 3);
    if (view.dims[Rows::length] == 1) view.strides[Rows::length] = 0;
    return {{view.dims[Rows::batch], view.dims[Rows::heads], size.queries, size.keys}, view.strides};
  }
};

}  // namespace weft::detail::cudnn
