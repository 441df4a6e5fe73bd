// Tuning data for the operands that say where a kernel reads: random lengths or offsets would fault or time nothing.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "weft/engines/step.hpp"
#include "weft/ops/attention.hpp"
#include "weft/ops/gather.hpp"
#include "weft/ops/packed_matmul.hpp"
#include "weft/ops/recurrent_packed.hpp"
#include "weft/ops/routing.hpp"
#include "weft/ops/scaled_matmul.hpp"
#include "weft/ops/update.hpp"

namespace weft::detail {

/// Element i is (first + i * step) % period. The default suits any position, and any integer that is mere data.
struct Indices {
  std::int64_t first = 0;
  std::int64_t step = 1;
  std::int64_t period = 2;

  std::int64_t operator[](std::int64_t i) const { return (first + i * step) % period; }
};

/// Positions that are far apart, as real ones are.
inline Indices scattered_below(std::int64_t size) {
  constexpr std::int64_t prime = 7919;
  return {0, prime, std::max<std::int64_t>(size, 1)};
}

/// The groups share the rows evenly.
inline Indices grouped_indices(const Ir& ir, const Node& node, ValueId id) {
  const Value& input = ir[node.inputs[Grouped::input]];
  const bool is_matmul = node.op.as<GroupedWgrad>() == nullptr;
  const int picks = node.op.as<PackedMatmul>() != nullptr ? int{PackedMatmul::rows} : int{GroupedMatmul::rows};
  if (is_matmul && id == node.inputs[picks]) return scattered_below(input.dim(0));
  const std::int64_t rows = (is_matmul ? ir[node.outputs[0]] : input).dim(0);
  return {ceil_div(rows, std::max<std::int64_t>(ir[id].elements(), 1)), 0, max_elements};
}

/// The longest that all sequences of keys, or of queries, can be at once in the tensors with offsets of their own.
inline std::int64_t length_within_own_offsets(const Ir& ir, const Node& node, bool of_keys) {
  const Attention& op = *attention_of(node.op);
  const AttentionSizes size = op.sizes(ir, node);
  std::int64_t length = of_keys ? size.keys : size.queries;
  for (int part = 0; part < Attention::parts; ++part) {
    if (op.has_offsets(part) && Attention::is_of_keys(part) == of_keys)
      length = std::min(length, ir[node.inputs[Attention::data_port(part)]].dim(2) / size.batch);
  }
  return length;
}

/// Valid contents for an integer input. Sequences are as long as they can be, and no two share a page if none must.
inline Indices tuning_indices(const Step& step, ValueId id) {
  for (const Node& each : step.ir.nodes) {
    const auto* write = each.op.as<CacheWrite>();
    if (write != nullptr && write->is_paged && each.inputs[CacheWrite::page_table] == id) return {0, 1, max_elements};
    const auto* gather = each.op.as<Gather>();
    if (gather == nullptr || each.inputs[Gather::indices] != id) continue;
    return scattered_below(step.ir[each.inputs[Gather::data]].dims[gather->axis]);
  }
  const Node node = bare_product(step.ir.nodes.front());
  if (const auto* sort = node.op.as<SortByExpert>()) return scattered_below(sort->experts);
  if (is_grouped(node.op) || node.op.as<PackedMatmul>() != nullptr) return grouped_indices(step.ir, node, id);
  if (node.op.as<Recurrence>() != nullptr) return {step.ir[node.inputs[Recurrence::sums]].dim(0), 0, max_elements};
  const Attention* attention = attention_of(node.op);
  if (attention == nullptr) return {};
  const auto operand = [&](int port) -> const Value& { return step.ir[node.inputs[port]]; };
  const AttentionSizes size = attention->sizes(step.ir, node);
  const auto length = [&](int data, int offsets) {
    const std::int64_t longest = length_within_own_offsets(step.ir, node, data == Attention::k);
    return node.inputs[offsets] == none ? longest : std::min(longest, operand(data).dim(2) / size.batch);
  };
  const std::int64_t queries = length(Attention::q, Attention::ragged_offsets_q);
  const std::int64_t keys = length(Attention::k, Attention::ragged_offsets_kv);
  const auto token = [&](int data) { return operand(data).dim(1) * operand(data).dim(3); };
  const Indices pages = {0, 1, operand(Attention::k).dim(0)};
  const auto multiples = [](std::int64_t of) { return Indices{0, of, max_elements}; };
  for (int part = 0; part < Attention::parts; ++part) {
    if (attention->has_offsets(part) && id == node.inputs[Attention::offsets_port(part)])
      return multiples((Attention::is_of_keys(part) ? keys : queries) * attention->offset_units[part]);
  }
  switch (std::find(node.inputs.begin(), node.inputs.end(), id) - node.inputs.begin()) {
    case Attention::seq_len_q:
      return {queries, 0, max_elements};
    case Attention::seq_len_kv:
      return {keys, 0, max_elements};
    case Attention::ragged_offsets_q:
      return multiples(queries);
    case Attention::ragged_offsets_kv:
      return multiples(keys);
    case Attention::page_table:
      return pages;
    case Attention::q_starts:
      return multiples(queries * token(Attention::q));
    case Attention::k_starts:
      return multiples(keys * token(Attention::k));
    case Attention::v_starts:
      return node.inputs[Attention::page_table] != none ? pages : multiples(keys * token(Attention::v));
    case Attention::o_starts:
      return multiples(queries * size.heads * operand(Attention::v).dim(3));
    case Attention::stats_starts:
      return multiples(queries * size.heads);
    default:
      return {};
  }
}

/// Likewise for the bytes of which noise is no fair sample. It would show nearly every block of a mask, and as the
/// exponents of an MX format it would overflow every result. Zero points are small.
inline std::optional<Indices> tuning_bytes(const Step& step, ValueId id) {
  constexpr Indices small_scales{120, 0, max_elements};
  for (const Node& node : step.ir.nodes) {
    if (attention_of(node.op) != nullptr && id == node.inputs[Attention::block_mask]) return Indices{};
    const auto* packed = node.op.as<PackedMatmul>();
    const int sets = packed != nullptr ? packed->sets() : node.op.as<BlockDequantize>() != nullptr ? 1 : 0;
    for (int set = 0; set < sets; ++set) {
      const int scales = packed != nullptr ? PackedMatmul::port(PackedMatmul::scales, set) : BlockDequantize::scales;
      if (id == node.inputs[scales]) return small_scales;
      if (id == node.inputs[scales + 1]) return Indices{};
    }
  }
  return std::nullopt;
}

/// The factor on a float input's random values. With large weights a recurrent network is chaotic, and no two kernels
/// would agree.
inline double tuning_scale(const Step& step, ValueId id) {
  const Node& node = step.ir.nodes.front();
  if (!is_recurrent(node.op) || id == node.inputs.front()) return 1;
  return 1 / std::sqrt(static_cast<double>(step.ir[node.outputs[RecurrentForm::final_hidden]].dim(2)));
}

}  // namespace weft::detail
