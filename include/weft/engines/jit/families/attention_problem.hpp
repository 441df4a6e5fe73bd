// An attention step as device/attention/sequence.cuh sees it: its operands and options.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/core/philox.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/codegen/score_function.hpp"
#include "weft/ops/attention.hpp"
#include "weft/ops/score_slope.hpp"

namespace weft::detail::jit {

/// Whether the step has stand-ins only in what the kernels take as extents: the batch, the lengths, the count of
/// pages, and their strides.
inline bool has_fixed_heads(const Step& step) {
  const Node& node = step.ir.nodes.front();
  Dims fixed;
  for (const int port : {Attention::q, Attention::k, Attention::v}) {
    const Value& value = step.ir[node.inputs[port]];
    fixed.insert(fixed.end(), {value.dim(1), value.dim(3)});
    if (port != Attention::q && node.inputs[Attention::page_table] != none) fixed.push_back(value.dim(2));
  }
  for (const ValueId id : step.operands) {
    if (step.ir[id].rank() == 4 && id != node.inputs[Attention::bias])
      fixed.push_back(broadcast_strides(step.ir[id], 4)[3]);
  }
  const bool has_ranged_dbias = node.op.as<SdpaBackward>() != nullptr && step.is_ranged() &&
                                step.operand_index(node.outputs[SdpaBackward::dbias]) != none;
  return !step.symbols().is_ranged(fixed) && !has_ranged_dbias;
}

/// For a step that is one `Sdpa` or `SdpaBackward`.
class AttentionProblem {
 protected:
  explicit AttentionProblem(const Dataflow& flow)
      : flow_(flow),
        node_(flow.step().ir.nodes.front()),
        op_(*attention_of(node_.op)),
        size_(op_.sizes(flow.step().ir, node_)),
        packed_heads_(std::gcd(readers_of(input(Attention::k)), readers_of(input(Attention::v)))) {}

  SymInt sized(std::int64_t number) const { return flow_.symbols()(number); }
  bool has(int port) const { return node_.inputs[port] != none; }
  const Value& input(int port) const { return flow_[node_.inputs[port]]; }

  /// The heads of q that share a head of `value`.
  std::int64_t readers_of(const Value& value) const { return std::max<std::int64_t>(size_.heads / value.dim(1), 1); }

  bool is_forward() const { return node_.op.as<Sdpa>() != nullptr; }
  bool wants(int port) const { return contains(flow_.outputs(), node_.outputs[port]); }

  /// The rows that q has for one batch entry, or for all if they share its ragged offsets. Likewise those of k.
  std::int64_t query_tokens() const { return op_.has_own_offsets() ? size_.queries : input(Attention::q).dim(2); }
  std::int64_t key_tokens() const {
    return op_.has_own_offsets() || has(Attention::page_table) ? size_.keys : input(Attention::k).dim(2);
  }

  /// Of one head, in the whole batch.
  std::int64_t query_rows() const { return (has(Attention::ragged_offsets_q) ? 1 : size_.batch) * query_tokens(); }

  /// The elements of the compute type in 16 bytes.
  int vector_width() const { return widest_access / element_bytes(node_.compute); }

  /// Whether each `width` elements of a row are one aligned vector.
  static bool has_row_vectors(const Value& value, int width) {
    const Dims strides = broadcast_strides(value, 4);
    return strides[3] == 1 &&
           std::gcd(std::gcd(strides[0], strides[1]), std::gcd(strides[2], value.dim(3))) % width == 0 &&
           alignment_of(value) >= std::min(width * element_bytes(value.type), widest_access);
  }

  /// Whether rows can be copied 16 bytes at a time.
  bool can_copy(int port) const {
    const Value& value = input(port);
    return value.elements() > 0 && has_row_vectors(value, widest_access / element_bytes(value.type));
  }

  /// For boxes of `rows`, in which `heads` alternate. A column is 16 bits. Nothing if TMA cannot address the tensor.
  std::optional<TensorMap> tensor_map(int port, int rows, int heads) const {
    const Value& value = input(port);
    const int bytes = element_bytes(value.type);
    const Dims strides = broadcast_strides(value, 4);
    TensorMap map{flow_.step().operand_index(node_.inputs[port]), 2, {{value.dim(3) * bytes / 2, 2, 64}}, 128};
    for (const auto& [axis, box] : {std::pair{1, heads}, {2, rows / heads}, {0, 1}}) {
      const bool is_broadcast = strides[axis] == 0;
      if ((is_broadcast && box > 1) || value.dim(axis) < box ||
          !TensorMap::can_address(value.dim(axis), bytes * strides[axis]))
        return std::nullopt;
      map.axes.push_back({sized(is_broadcast ? 1 : value.dim(axis)),
                          sized(is_broadcast ? widest_access : bytes * strides[axis]), box});
    }
    return map;
  }

  /// Gives `config` the function `map`.
  static void add_tensor_maps(Program& program, Struct& config, const TensorMap& first, const TensorMap& second) {
    const std::string first_map = program.add_tensor_map(first);
    config.function("const TensorMap& map(const Arguments& at, int tensor)",
                    text("return tensor == 0 ? ", first_map, " : ", program.add_tensor_map(second), ';'));
  }

  bool has_room_for_maps(const Program& program) const {
    return program.parameters.fit_beside(flow_.step().operands.size() + 2 * TensorMap::pointers);
  }

  /// Whether some tokens may be no query, and the step must write their results.
  bool clears_idle_rows() const {
    const auto has_all_rows = [&](int port, Attention::Part part) { return wants(port) && !op_.has_offsets(part); };
    return op_.guards_itself && is_forward() && (has(Attention::ragged_offsets_q) || has(Attention::seq_len_q)) &&
           (has_all_rows(Sdpa::o, Attention::o_part) || has_all_rows(Sdpa::stats, Attention::stats_part));
  }

  /// For the kernels that do not clear those themselves.
  void add_idle_rows_kernel(Program& program) const {
    constexpr int threads = 256;
    constexpr std::int64_t most_blocks = 512;
    if (!clears_idle_rows()) return;
    const std::int64_t blocks = ceil_div(sized(query_rows()).most(), threads / 32);
    program.include("attention/idle_rows.cuh");
    program.add_kernel({"weft_attention_idle_rows", std::min(blocks, most_blocks), threads},
                       template_id("attention::idle_rows", "Problem", threads));
  }

  /// A program that defines `Problem`. A backward one also has the kernel for the deltas.
  Program start(const std::vector<std::string>& headers) const {
    Program program = start_program(flow_, headers);
    Struct problem("Problem");
    problem.type("Arguments", "ProgramArguments").type("T", node_.compute).type("Position", position_type());
    add_tensors(program, problem);
    add_sequences(problem);
    add_cache(program, problem);
    add_masks(program, problem);
    add_scores(program, problem);
    program.define(problem);
    if (!is_forward() && op_.softmax) add_delta_kernel(program);
    return program;
  }

  const Dataflow& flow_;
  const Node& node_;
  const Attention& op_;
  AttentionSizes size_;
  std::int64_t packed_heads_;  ///< The neighbouring heads of q whose rows alternate in a tile.
  /// Whether the count of pages and the table's width are arguments, so that caches of all sizes share machine code.
  bool takes_any_cache_ = false;

 private:
  /// What the kernels are compiled for.
  std::int64_t key_bound() const {
    constexpr std::int64_t least_bound = 1 << 20;
    return takes_any_cache_ ? round_up(size_.keys, least_bound) : size_.keys;
  }

  /// No key is further than this from a diagonal.
  std::int64_t furthest() const { return size_.queries + key_bound(); }

  DataType position_type() const {
    const Value& q = input(Attention::q);
    const Value& v = input(Attention::v);
    const std::int64_t largest =
        std::max({furthest() * packed_heads_, query_tokens(), q.dim(3), key_tokens(), v.dim(3)});
    return largest < std::numeric_limits<std::int32_t>::max() / 4 ? i32 : i64;
  }

  /// A statement that returns an element of an operand as `type`, with an index for each axis that it may have.
  std::string element(DataType type, int port, std::initializer_list<std::string_view> indices = {},
                      std::int64_t otherwise = 0) const {
    if (!has(port)) return text("return ", spell(sized(otherwise)), ';');
    const Value& value = input(port);
    if (value.literal) return text("return ", flow_.literal(node_.inputs[port]), ';');
    const Dims strides = broadcast_strides(value, value.rank());
    std::string offset = "0";
    for (std::size_t axis = 0; axis < std::min(indices.size(), strides.size()); ++axis) {
      if (strides[axis] != 0) offset += text(" + Index(", indices.begin()[axis], ") * ", spell(sized(strides[axis])));
    }
    return text("return ", cast(type, text("at.p", node_.inputs[port], '[', offset, ']')), ';');
  }

  /// A result that is not wanted has rows of no elements.
  Struct tensor(std::string_view name, ValueId id, std::string_view addressing,
                std::optional<Attention::Part> part) const {
    const bool has_offsets = part && op_.has_offsets(*part);
    const bool exists = id != none && flow_.step().operand_index(id) != none;
    const Value& value = exists ? flow_[id] : input(Attention::q);
    const Dims strides = exists ? broadcast_strides(value, 4) : Dims(4, 0);
    return Struct(text("Tensor", name))
        .type("Element", value.type)
        .type("Pointer", exists && value.is_input() ? "const Element*" : "Element*")
        .function("Pointer data(const Arguments& at)", exists ? text("return at.p", id, ';') : "return nullptr;")
        .constant("auto", "addressing", text("attention::Addressing::", addressing))
        .constant("size", exists ? value.dim(3) : 0)
        .constant("heads", value.dim(1))
        .constant("readers", readers_of(value))
        .extent("batch_stride", sized(strides[0]))
        .extent("head_stride", sized(strides[1]))
        .extent("row_stride", sized(strides[2]))
        .constant("column_stride", strides[3])
        .constant("has_offsets", has_offsets)
        .function("i64 offset(const Arguments& at, Index batch)",
                  has_offsets ? element(i64, Attention::offsets_port(*part), {"batch"}) : "return 0;")
        .constant("u64", "offset_unit", text(has_offsets ? op_.offset_units[*part] : 1))
        .extent("tokens", sized(has_offsets ? value.dim(2) : 0))
        .constant("is_vectorized", exists && has_row_vectors(value, vector_width()));
  }

  void add_tensors(Program& program, Struct& problem) const {
    using Op = SdpaBackward;
    const auto add = [&](std::string_view name, ValueId id, std::string_view addressing,
                         std::optional<Op::Part> part = {}) {
      problem.type(name, program.define(tensor(name, id, addressing, part)));
    };
    const std::string_view of_keys = has(Op::page_table) ? "page_table" : "key_offset";
    add("Q", node_.inputs[Op::q], "query_offset", Op::q_part);
    add("K", node_.inputs[Op::k], of_keys, Op::k_part);
    add("V", node_.inputs[Op::v], of_keys, Op::v_part);
    problem.constant("quantizes", flow_.quantizer() != nullptr);
    if (const Node* quantizer = flow_.quantizer()) {
      add("O", quantizer->outputs[DynamicQuantize::data], "query_offset");
      add("Scales", quantizer->outputs[DynamicQuantize::scales], "query_offset");
    } else {
      add("O", is_forward() ? node_.outputs[Sdpa::o] : node_.inputs[Op::o], "query_offset", Op::o_part);
    }
    add("Stats", is_forward() ? node_.outputs[Sdpa::stats] : node_.inputs[Op::stats], "query_offset", Op::stats_part);
    if (is_forward()) return;
    add("DO", node_.inputs[Op::d_o], "query_offset", Op::d_o_part);
    add("DQ", node_.outputs[Op::dq], "query_offset", Op::dq_part);
    add("DK", node_.outputs[Op::dk], of_keys, Op::dk_part);
    add("DV", node_.outputs[Op::dv], of_keys, Op::dv_part);
    add("DBias", node_.outputs[Op::dbias], "position");
  }

  void add_sequences(Struct& problem) const {
    using Op = Attention;
    const auto add_position = [&](std::string_view name, Op::Input port, std::int64_t otherwise) {
      problem.function(text("i64 ", name, "(const Arguments& at, Index batch)"),
                       element(i64, port, {"batch"}, otherwise));
    };
    add_position("seq_len_q", Op::seq_len_q, size_.queries);
    add_position("seq_len_kv", Op::seq_len_kv, key_bound());
    add_position("query_offset", Op::ragged_offsets_q, 0);
    add_position("key_offset", Op::ragged_offsets_kv, 0);
    problem.constant("heads", size_.heads)
        .constant("packed_heads", static_cast<int>(packed_heads_))
        .extent("sequences", sized(size_.batch))
        .extent("max_queries", sized(size_.queries), "Position")
        .extent("query_tokens", sized(query_tokens()), "Position")
        .constant("has_ragged_queries", has(Op::ragged_offsets_q))
        .constant("has_own_offsets", op_.has_own_offsets())
        .constant("clears_idle_rows", clears_idle_rows());
  }

  void add_cache(Program& program, Struct& problem) const {
    using Op = Attention;
    const bool is_paged = has(Op::page_table);
    const auto extent = [&](std::int64_t size, std::int64_t bound) {
      return takes_any_cache_ ? Extent(bound, program.add_scalar(size)) : Extent(sized(size));
    };
    const auto entry = [&](int port) {
      if (!takes_any_cache_ || !has(port)) return element(i64, port, {"batch", "column"});
      const Dims strides = broadcast_strides(input(port), 2);
      return text("return at.p", node_.inputs[port], "[batch * Index(", program.add_scalar(strides[0]), ") + column * ",
                  strides[1], "];");
    };
    problem.extent("max_keys", extent(size_.keys, key_bound()), "Position")
        .extent("key_tokens", extent(key_tokens(), key_bound()), "Position")
        .constant("may_lack_pages", is_paged && !op_.has_every_page)
        .extent("pages", extent(input(Op::k).dim(0), std::numeric_limits<std::int32_t>::max()))
        .constant("page_size", is_paged ? std::max<std::int64_t>(input(Op::k).dim(2), 1) : 1)
        .constant("has_table_pair", is_paged && has(Op::v_page_table))
        .function("i64 page_entry(const Arguments& at, Index batch, Index column)", entry(Op::page_table))
        .function("i64 v_page_entry(const Arguments& at, Index batch, Index column)", entry(Op::v_page_table));
  }

  /// Defines a score function, and returns the call of it.
  std::string define_function(Program& program, std::string_view name, const std::string& source,
                              std::string_view score) const {
    const ScoreFunction parsed = Attention::function(source, flow_.step().ir, node_);
    program.source += ScoreFunctionWriter(flow_, node_, is_forward() ? parsed : with_slope(parsed)).source(name);
    return text(name, "::evaluate(at, ", score, ", batch, head, query, key)");
  }

  static constexpr std::string_view cell = "Index batch, Index head, Position query, Position key";

  void add_masks(Program& program, Struct& problem) const {
    using Op = Attention;
    const auto block_side = [](std::int64_t side, std::int64_t length) {
      return std::max<std::int64_t>(std::min(side, length), 1);
    };
    const std::string block_head = text("head / ", has(Op::block_mask) ? readers_of(input(Op::block_mask)) : 1);
    const bool has_mask_mod = !op_.mask_mod.empty();
    problem.constant("bottom_right", op_.bottom_right)
        .constant("has_left", op_.left.has_value())
        .constant("has_right", op_.right.has_value())
        .constant("Position", "left", text(std::min(op_.left.value_or(furthest()), furthest())))
        .constant("Position", "right", text(std::min(op_.right.value_or(furthest()), furthest())))
        .constant("has_blocks", has(Op::block_mask))
        .constant("block_queries", block_side(op_.block_queries, size_.queries))
        .constant("block_keys", block_side(op_.block_keys, size_.keys))
        .function("i32 block_entry(const Arguments& at, Index batch, Index head, Index row, Index column)",
                  element(i32, Op::block_mask, {"batch", block_head, "row", "column"}))
        .constant("has_mask_mod", has_mask_mod)
        .function(
            text("bool mask_mod(const Arguments& at, ", cell, ')'),
            text("return ",
                 has_mask_mod ? define_function(program, "mask_function", op_.mask_mod, "0") + ".value != 0" : "true",
                 ';'));
  }

  void add_scores(Program& program, Struct& problem) const {
    using Op = Attention;
    const DataType type = node_.compute;
    const bool has_score_mod = !op_.score_mod.empty();
    problem.constant("has_softmax", op_.softmax)
        .function("T scale(const Arguments& at)", element(type, Op::scale))
        .constant("f64", "soft_cap", real_literal(op_.soft_cap))
        .constant("has_bias", has(Op::bias))
        .function(text("T bias(const Arguments& at, ", cell, ')'),
                  element(type, Op::bias, {"batch", "head", "query", "key"}))
        .constant("has_alibi", has(Op::alibi_slopes))
        .function("T alibi_slope(const Arguments& at, Index head)", element(type, Op::alibi_slopes, {"head"}))
        .constant("has_sinks", has(Op::sinks))
        .function("T sink(const Arguments& at, Index head)", element(type, Op::sinks, {"head"}))
        .constant("has_score_mod", has_score_mod)
        .function(
            text("attention::Dual<T> score_mod(const Arguments& at, T score, ", cell, ')'),
            text("return ",
                 has_score_mod ? define_function(program, "score_function", op_.score_mod, "score") : "{score, 1}",
                 ';'))
        .constant("f64", "dropout", real_literal(op_.dropout))
        .constant("int", "dropout_threshold", text(drop_threshold(op_.dropout)))
        .function("i64 dropout_seed(const Arguments& at)", element(i64, Op::dropout_seed))
        .function("i64 dropout_offset(const Arguments& at)", element(i64, Op::dropout_offset));
  }

  void add_delta_kernel(Program& program) const {
    constexpr int queries = 16;
    constexpr int members = 16;
    const SymInt blocks = sized(size_.batch * size_.heads) * ceil_div(sized(size_.queries), queries);
    if (blocks.most() == 0) return;
    program.workspace_bytes = sized(size_.heads * query_rows()) * element_bytes(node_.compute);
    program.add_kernel({"weft_attention_delta", blocks, queries * members},
                       template_id("attention::compute_deltas", "Problem", queries, members));
  }
};

}  // namespace weft::detail::jit
