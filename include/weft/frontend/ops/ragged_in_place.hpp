// Attention that reads and writes ragged tensors where they are, as an op whose tensors have offsets of their own.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>
#include <vector>

#include "weft/frontend/ops/ragged.hpp"

namespace weft::frontend {

class RaggedInPlace {
  using Op = detail::Attention;

 public:
  explicit RaggedInPlace(Call& call) : call_(call), lowering_(call.lowering), is_forward_(call.node.op == "sdpa") {}

  /// Whether any data is ragged, and no step but attention itself has to touch it.
  bool is_possible(const SdpaOptions& options) const {
    if (!options.seq_len_q || !options.seq_len_kv || !has_only_fused_options()) return false;
    bool has_ragged_data = false;
    for (int part = 0; part < Op::parts; ++part) {
      if (!call_.has(port_of(part))) continue;
      const TensorRecord& tensor = call_.record(port_of(part));
      const bool is_factor = part < Op::o_part;
      if (is_factor && (tensor.is_virtual || tensor.type != call_.record("q").type)) return false;
      if (tensor.is_ragged() ? !suits(tensor, part) : part >= Op::dq_part) return false;
      has_ragged_data = has_ragged_data || tensor.is_ragged();
    }
    return has_ragged_data;
  }

  /// The memory at `port`, as [1, heads, tokens, head].
  Tensor tokens(std::string_view port) const {
    const TensorRecord& tensor = call_.record(port);
    Storage storage(tensor);
    storage.dims = token_dims(tensor);
    return lowering_.declare(call_.id(port), storage);
  }

  /// Adds the op, and returns its results. `inputs` are by `Attention::Part`, and `scores` are the dims of all of them.
  template <class Pass>
  std::vector<Tensor> add(const std::vector<Tensor>& inputs, SdpaOptions options, const Dims& scores) const {
    const auto where = SourceLocation::current();
    options.max_seq_len_q = scores[2];
    options.max_seq_len_kv = options.page_table ? 0 : scores[3];
    std::vector<Operand> operands = detail::attention_operands(inputs[0], inputs[1], inputs[2], options, where);
    operands.resize(Op::offsets_port(Op::parts));
    std::array<std::int64_t, Op::parts> units = {};
    for (int part = 0; part < Op::parts; ++part) {
      if (part < std::ssize(inputs)) operands[Op::data_port(part)] = inputs[part];
      if (!call_.has(port_of(part)) || !call_.record(port_of(part)).is_ragged()) continue;
      const TensorRecord& tensor = call_.record(port_of(part));
      operands[Op::data_port(part)] = tokens(port_of(part));
      operands[Op::offsets_port(part)] = ragged_offsets(lowering_, tensor);
      units[part] = tensor.strides[2] / tensor.offset_factor;
    }
    Pass op{detail::attention_attributes(options, operands, where)};
    op.offset_units = units;
    op.sequences = scores[0];
    return detail::add_node(detail::Access::state(call_.g), op, operands, options.name, {}, {}, where);
  }

 private:
  static constexpr std::int64_t vector_elements = 8;

  std::string_view port_of(int part) const {
    using Names = std::array<std::string_view, Op::parts>;
    constexpr Names forward = {"q", "k", "v", "O", "dO", "Stats", "dQ", "dK", "dV"};
    constexpr Names backward = {"q", "k", "v", "o", "dO", "stats", "dQ", "dK", "dV"};
    return (is_forward_ ? forward : backward)[part];
  }

  bool has_only_fused_options() const {
    const auto has = [&](const char* port) { return call_.has(port); };
    const auto others = {"descale_q", "scales_q", "dropout_mask", "Max", "Sum_exp", "dBias"};
    if (std::ranges::any_of(others, has) || (!is_forward_ && has("sink_token"))) return false;
    if (detail::Access::state(call_.g)->options().compute_data_type != f32) return false;
    if (!has("attn_scale")) return true;
    const std::vector<Assumptions::Value>& known = lowering_.assumptions.values;
    const auto scale = std::ranges::find(known, call_.id("attn_scale"), &Assumptions::Value::tensor);
    const std::optional<DataType> type = weft_type(call_.record("attn_scale").type);
    return scale != known.end() && type && detail::is_float(*type) && detail::load<double>(*type, &scale->bits, 0) > 0;
  }

  /// Whether the kernels on tensor cores can address a ragged `tensor` by whole tokens.
  bool suits(const TensorRecord& tensor, int part) const {
    const Dims& dims = tensor.dims;
    const Dims& strides = tensor.strides;
    const Dims& side = heads_at(call_, Op::is_of_keys(part) ? "k" : "q").dims;
    if (tensor.is_virtual || dims.size() != 4 || strides.size() != 4 || detail::element_count(dims) == 0) return false;
    if (dims[0] != side[0] || dims[2] != side[2] || is_shared(part)) return false;
    if (Op::is_of_keys(part) && (call_.has("k_table") || call_.has("v_table"))) return false;
    if (strides[1] < 0 || strides[2] <= 0 || tensor.offset_factor <= 0 || strides[2] % tensor.offset_factor != 0)
      return false;
    // A single token's stride may be any number.
    if (dims[2] == 1 && strides[2] > dims[1] * dims[3]) return false;
    const bool is_result = part >= (is_forward_ ? Op::o_part : Op::dq_part);
    if (is_result && dims[1] > 1 && (strides[1] < dims[3] || strides[2] < token_span(tensor))) return false;
    if (part == Op::stats_part) return tensor.type == Type::FLOAT && dims[3] == 1;
    const std::int64_t steps = dims[3] | strides[2] | (dims[1] > 1 ? strides[1] : 0);
    return (tensor.type == Type::HALF || tensor.type == Type::BFLOAT16) && tensor.type == call_.record("q").type &&
           strides[3] == 1 && strides[2] >= dims[3] && steps % vector_elements == 0 &&
           tensor.alignment >= detail::default_alignment;
  }

  /// Whether another node has the tensor too. That one may declare its memory with other dims.
  bool is_shared(int part) const {
    const Id id = call_.id(port_of(part));
    const auto has_it = [&](const NodeRecord& node) {
      return std::ranges::find(node.parts, id, &Field::tensor) != node.parts.end();
    };
    return std::ranges::count_if(lowering_.description.nodes, has_it) > 1;
  }

  static std::int64_t token_span(const TensorRecord& tensor) {
    return (tensor.dims[1] - 1) * tensor.strides[1] + tensor.dims[3];
  }

  /// With as many tokens as its offsets can reach, unless it is taken to hold full sequences.
  Dims token_dims(const TensorRecord& tensor) const {
    constexpr std::int64_t most_narrow = std::numeric_limits<std::int32_t>::max();
    constexpr std::int64_t most_wide = std::int64_t{1} << 40;
    constexpr std::int64_t most_tokens = std::int64_t{1} << 30;
    const Dims& dims = tensor.dims;
    std::int64_t elements = dims[0] * sequence_span(tensor);
    if (lowering_.assumptions.has_unknown_tokens)
      elements = lowering_[tensor.offsets].type == Type::INT32 && tensor.offset_factor == 1 ? most_narrow : most_wide;
    const std::int64_t fitting = (elements - token_span(tensor)) / tensor.strides[2] + 1;
    return {1, dims[1], std::max(std::min(fitting, most_tokens), dims[2]), dims[3]};
  }

  Call& call_;
  Lowering& lowering_;
  bool is_forward_;
};

}  // namespace weft::frontend
