// Attention and its gradients, a row of scores at a time.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "weft/core/philox.hpp"
#include "weft/ops/attention.hpp"
#include "weft/ops/score_slope.hpp"
#include "weft/reference/reduction.hpp"
#include "weft/reference/score_function.hpp"

namespace weft::detail::cpu {

inline double dot(const double* a, const double* b, Index size) {
  double sum = 0;
  for (Index i = 0; i < size; ++i) sum += a[i] * b[i];
  return sum;
}

inline void add_scaled(double* sums, double factor, const double* row, Index size) {
  for (Index i = 0; i < size; ++i) sums[i] += factor * row[i];
}

/// The operands that both passes share.
class AttentionCall {
  using Port = Attention::Input;

 public:
  struct Query {
    Index batch, head, position;
    Index row;  ///< Its place among the rows of q.
  };

  /// A key that a query sees.
  struct Link {
    Index position;
    Index key, value;  ///< Where its rows start in k and v.
    double score;
    double slope;   ///< Of the score, by the product of q and k.
    double factor;  ///< Dropout's.
    double bias_slope = 1;
  };

  AttentionCall(const Attention& op, const Call& call)
      : size(op.sizes(call.operand(Port::q), call.operand(Port::k), operand(call, Port::ragged_offsets_q),
                      operand(call, Port::ragged_offsets_kv), operand(call, Port::page_table))),
        key_size(call.operand(Port::k).dim(-1)),
        value_size(call.operand(Port::v).dim(-1)),
        q(call.elements(Port::q).data()),
        k(call.elements(Port::k).data()),
        v(call.elements(Port::v).data()),
        op_(op),
        call_(call),
        scale_(call.scalar(Port::scale)),
        query_dims_(attention_dims(call.dims(Port::q))),
        key_dims_(attention_dims(call.dims(Port::k))),
        value_dims_(attention_dims(call.dims(Port::v))),
        bias_strides_(score_strides(Port::bias)),
        mask_strides_(score_strides(Port::mask)),
        block_strides_(score_strides(Port::block_mask)) {
    const auto function = [&](const std::string& source) {
      return Attention::function(source, call.ir(), call.node());
    };
    const int first_table = Attention::first_table(call.node());
    if (!op.score_mod.empty()) score_mod_.emplace(with_slope(function(op.score_mod)), call, first_table);
    if (!op.mask_mod.empty()) mask_mod_.emplace(function(op.mask_mod), call, first_table);
    for (int part = 0; part < Attention::parts; ++part) {
      if (op.has_offsets(part)) require_whole_tokens(part);
    }
    if (call.has(Port::block_mask)) block_readers_ = size.heads / attention_dims(call.dims(Port::block_mask))[1];
  }

  AttentionSizes size;
  Index key_size, value_size;
  const double *q, *k, *v;

  Index query_count(Index batch) const { return queries_of(batch).length; }
  double sink(Index head) const { return call_.has(Port::sinks) ? real(Port::sinks, head) : -infinity; }

  Query query(Index batch, Index head, Index position) const {
    return {batch, head, position, row_in(Attention::q_part, batch, head, position)};
  }

  /// The place of a query, or of a key that is not paged, among the rows of a `part`. `head` is one of q.
  Index row_in(int part, Index batch, Index head, Index position) const {
    const bool is_key = Attention::is_of_keys(part);
    const bool is_value = part == Attention::v_part || part == Attention::dv_part;
    const Dims& dims = is_value ? value_dims_ : is_key ? key_dims_ : query_dims_;
    Sequence own = is_key ? keys_of(batch) : queries_of(batch);
    Index tokens = !op_.has_own_offsets() ? dims[2] : is_key ? size.keys : size.queries;
    if (op_.has_offsets(part)) {
      const Index token = integer(Attention::offsets_port(part), batch) / op_.offset_units[part];
      tokens = call_.dims(Attention::data_port(part))[2];
      own = {0, std::clamp<Index>(token, 0, tokens - own.length), own.length};
    }
    return (own.block * dims[1] + head / (size.heads / dims[1])) * tokens + own.start + position;
  }

  Index row_in(int part, const Query& at) const { return row_in(part, at.batch, at.head, at.position); }

  /// `values` as the result for a `part`. If that has offsets, the rows of no sequence stay as they are.
  Array result(int part, Reals values) const {
    if (!op_.has_offsets(part)) return Array(std::move(values));
    const Value& memory = call_.operand(Attention::data_port(part));
    const Array rounded = converted(Array(std::move(values)), memory.type);
    Array next = call_.unconverted(Attention::data_port(part));
    next.untouched.assign(memory.elements(), true);
    for (Index batch = 0; batch < size.batch; ++batch) {
      const Index length = (Attention::is_of_keys(part) ? keys_of(batch) : queries_of(batch)).length;
      for (Index head = 0; head < size.heads; ++head) {
        const Index first = row_in(part, batch, head, 0) * memory.dim(3);
        std::copy_n(rounded.reals.begin() + first, length * memory.dim(3), next.reals.begin() + first);
        std::fill_n(next.untouched.begin() + first, length * memory.dim(3), false);
      }
    }
    return next;
  }

  /// The strides that read operand `port` as if it had the dims of the scores.
  Dims score_strides(int port) const {
    if (!call_.has(port)) return {};
    const Dims dims = attention_dims(call_.dims(port));
    return broadcast_strides(dims, dense_strides(dims), 4);
  }

  static Index score_offset(const Dims& strides, const Query& at, Index key) {
    return at.batch * strides[0] + at.head * strides[1] + at.position * strides[2] + key * strides[3];
  }

  std::vector<Link> links(const Query& at) const {
    interruption_point();
    const Sequence keys = keys_of(at.batch);
    const Index diagonal = at.position + (op_.bottom_right ? keys.length - query_count(at.batch) : 0);
    std::vector<Link> seen;
    std::vector<Number> values;  // of a function
    for (Index j = 0; j < keys.length; ++j) {
      if ((op_.left && diagonal - j > *op_.left) || (op_.right && j - diagonal > *op_.right)) continue;
      if (call_.has(Port::mask) && integer(Port::mask, score_offset(mask_strides_, at, j)) == 0) continue;
      const double bias = call_.has(Port::bias) ? real(Port::bias, score_offset(bias_strides_, at, j)) : 0;
      if (bias == -infinity || !is_present(at, j) || !block_shows(at, j, values)) continue;
      const Index key = start_of(Port::k, at, j);
      Link link{j, key, start_of(Port::v, at, j), 0, scale_, dropout_factor(at, j)};
      link.score = scale_ * dot(q + at.row * key_size, k + key, key_size);
      if (op_.soft_cap != 0) {
        const double squashed = std::tanh(link.score / op_.soft_cap);
        link.score = op_.soft_cap * squashed;
        link.slope *= 1 - squashed * squashed;
      }
      link.score += bias;
      if (call_.has(Port::alibi_slopes)) {
        link.score -= real(Port::alibi_slopes, at.head) * static_cast<double>(std::abs(j - diagonal));
      }
      if (link.score != -infinity) modify(link, at, values);
      if (link.score != -infinity) seen.push_back(link);
    }
    return seen;
  }

 private:
  /// Where a sequence lies on the first and the third axis.
  struct Sequence {
    Index block, start, length;
  };

  static const Value* operand(const Call& call, int port) { return call.has(port) ? &call.operand(port) : nullptr; }

  double real(int port, Index index) const { return call_.unconverted(port).reals[index]; }
  Index integer(int port, Index index) const { return call_.unconverted(port).integers[index]; }
  Index clamped(int port, Index index, Index most) const { return std::clamp<Index>(integer(port, index), 0, most); }

  /// Rows between two tokens are no elements of the operand.
  void require_whole_tokens(int part) const {
    const int port = Attention::offsets_port(part);
    for (Index batch = 0; batch < size.batch; ++batch) {
      if (integer(port, batch) % op_.offset_units[part] == 0) continue;
      fail(ErrorCode::unsupported, call_.node().op.name(), " \"", call_.node().name, "\": on the reference, each of ",
           call_.operand(port).name, " must be a multiple of the tokens' stride, ", op_.offset_units[part]);
    }
  }

  Sequence queries_of(Index batch) const {
    return sequence(batch, Port::seq_len_q, Port::ragged_offsets_q, query_dims_[2], size.queries);
  }

  Sequence keys_of(Index batch) const {
    return sequence(batch, Port::seq_len_kv, Port::ragged_offsets_kv, key_dims_[2], size.keys);
  }

  Sequence sequence(Index batch, int lengths, int offsets, Index tokens, Index longest) const {
    const Index length = call_.has(lengths) ? clamped(lengths, batch, longest) : longest;
    if (!call_.has(offsets)) return {batch, 0, length};
    const Index start = clamped(offsets, batch, tokens);
    return {0, start, std::clamp<Index>(clamped(offsets, batch + 1, tokens) - start, 0, length)};
  }

  /// The page of k, or if `of_values` that of v.
  Index page_of(const Query& at, Index key, bool of_values) const {
    const bool is_pair = Attention::is_table_pair(call_.operand(Port::page_table));
    const Index row = is_pair ? 2 * at.batch + (of_values ? 1 : 0) : at.batch;
    const Port table = of_values && call_.has(Port::v_page_table) ? Port::v_page_table : Port::page_table;
    return integer(table, (row * size.keys + key) / key_dims_[2]);
  }

  bool is_present(const Query& at, Index key) const {
    const auto exists = [&](Index page) { return page >= 0 && page < key_dims_[0]; };
    return !call_.has(Port::page_table) || (exists(page_of(at, key, false)) && exists(page_of(at, key, true)));
  }

  /// Where the row of key `position` starts in the operand `port`, which is k or v.
  Index start_of(Port port, const Query& at, Index position) const {
    const Dims& dims = port == Port::v ? value_dims_ : key_dims_;
    if (!call_.has(Port::page_table)) return row_in(port, at.batch, at.head, position) * dims[3];
    const Index page = page_of(at, position, port == Port::v);
    return ((page * dims[1] + at.head / (size.heads / dims[1])) * dims[2] + position % dims[2]) * dims[3];
  }

  bool block_shows(const Query& at, Index key, std::vector<Number>& values) const {
    Index entry = Attention::partial_block;
    if (call_.has(Port::block_mask)) {
      const Query block = {at.batch, at.head / block_readers_, at.position / op_.block_queries, 0};
      entry = integer(Port::block_mask, score_offset(block_strides_, block, key / op_.block_keys));
    }
    if (entry != Attention::partial_block || !mask_mod_) return entry != Attention::hidden_block;
    mask_mod_->run(values, 0, at.batch, at.head, at.position, key);
    return values[mask_mod_->function.result].integer != 0;
  }

  void modify(Link& link, const Query& at, std::vector<Number>& values) const {
    if (!score_mod_) return;
    const ScoreFunction& function = score_mod_->function;
    score_mod_->run(values, link.score, at.batch, at.head, at.position, link.position);
    link.score = values[function.result].real;
    link.bias_slope = function.slope != none ? values[function.slope].real : 0;
    link.slope *= link.bias_slope;
  }

  double dropout_factor(const Query& at, Index key) const {
    if (op_.dropout == 0) return 1;
    const Index index = ((at.batch * size.heads + at.head) * size.queries + at.position) * size.keys + key;
    const bool is_kept = keeps(integer(Port::dropout_seed, 0), integer(Port::dropout_offset, 0), index, op_.dropout);
    return is_kept ? 1 / (1 - op_.dropout) : 0;
  }

  const Attention& op_;
  const Call& call_;
  double scale_;
  Dims query_dims_, key_dims_, value_dims_, bias_strides_, mask_strides_, block_strides_;
  Index block_readers_ = 1;  // the heads that share one of the block mask
  std::optional<ScoreInterpreter> score_mod_, mask_mod_;
};

inline Arrays evaluate(const CompactPages& op, const Call& call) {
  const Integers& given = call.unconverted(CompactPages::page_table).integers;
  const Dims& dims = call.dims(CompactPages::page_table);
  Integers table(given.size());
  Integers query_counts(dims[0]);
  Integers key_counts(dims[0]);
  for (Index batch = 0; batch < dims[0]; ++batch) {
    const auto length = [&](int port, Index most) {
      return call.has(port) ? std::clamp<Index>(call.unconverted(port).integers[batch], 0, most) : most;
    };
    const Index keys = length(CompactPages::seq_len_kv, dims[1] * op.page_size);
    Index next = batch * dims[1];
    for (Index column = 0; column * op.page_size < keys; ++column) {
      const Index page = given[batch * dims[1] + column];
      if (page < 0 || page >= op.pages) continue;
      table[next++] = page;
      key_counts[batch] += std::min(keys - column * op.page_size, op.page_size);
    }
    if (key_counts[batch] > 0) query_counts[batch] = length(CompactPages::seq_len_q, op.queries);
  }
  return results(std::move(table), std::move(query_counts), std::move(key_counts));
}

inline Arrays evaluate(const Sdpa& op, const Call& call) {
  const AttentionCall a(op, call);
  Reals o(call.result(Sdpa::o).elements());
  Reals stats(call.result(Sdpa::stats).elements(), -infinity);
  // A task has one head, since ragged offsets that fall let sequences share rows.
  const Index steps = a.size.batch * a.size.queries * a.size.keys * (a.key_size + a.value_size);
  for_each_task(a.size.heads, steps, [&](Index head) {
    for (Index batch = 0; batch < a.size.batch; ++batch) {
      for (Index position = 0; position < a.query_count(batch); ++position) {
        const AttentionCall::Query query = a.query(batch, head, position);
        const std::vector<AttentionCall::Link> links = a.links(query);
        double* const output = o.data() + a.row_in(Sdpa::o_part, query) * a.value_size;
        double* const totals = stats.data() + a.row_in(Sdpa::stats_part, query) * call.result(Sdpa::stats).dim(-1);
        const auto add_value = [&](const AttentionCall::Link& link, double weight) {
          add_scaled(output, weight * link.factor, a.v + link.value, a.value_size);
        };
        if (!op.softmax) {
          for (const auto& link : links) add_value(link, link.score);
          continue;
        }
        double peak = a.sink(head);
        for (const auto& link : links) peak = maximum(peak, link.score);
        if (peak == -infinity) continue;
        double total = std::exp(a.sink(head) - peak);
        for (const auto& link : links) total += std::exp(link.score - peak);
        totals[0] = peak + std::log(total);
        if (op.has_maxima) totals[1] = peak;
        for (const auto& link : links) add_value(link, std::exp(link.score - peak) / total);
      }
    }
  });
  return results(a.result(Sdpa::o_part, std::move(o)), a.result(Sdpa::stats_part, std::move(stats)));
}

inline Arrays evaluate(const SdpaBackward& op, const Call& call) {
  using Port = SdpaBackward;
  const AttentionCall a(op, call);
  const auto zeros_like = [&](int port) { return Reals(call.has(port) ? call.operand(port).elements() : 0); };
  const bool has_all_scores = op.is_canonical && call.has(Port::bias);
  const Dims bias_strides = has_all_scores ? dense_strides(a.size.scores()) : a.score_strides(Port::bias);
  Reals dq(call.result(Port::dq).elements());
  Reals dk(call.result(Port::dk).elements());
  Reals dv(call.result(Port::dv).elements());
  Reals dbias = has_all_scores ? Reals(element_count(a.size.scores())) : zeros_like(Port::bias);
  Reals dsinks = zeros_like(Port::sinks);

  const auto add_row = [&](const AttentionCall::Query& query) {
    const double* d_o = call.elements(Port::d_o).data() + a.row_in(Port::d_o_part, query) * a.value_size;
    const double stats = op.softmax ? call.elements(Port::stats)[a.row_in(Port::stats_part, query)] : 0;
    const std::vector<AttentionCall::Link> links = a.links(query);
    if (links.empty()) return;
    const double delta =
        op.softmax
            ? dot(d_o, call.elements(Port::o).data() + a.row_in(Port::o_part, query) * a.value_size, a.value_size)
            : 0;
    if (!dsinks.empty()) dsinks[query.head] -= std::exp(a.sink(query.head) - stats) * delta;
    double* const own_dq = dq.data() + a.row_in(Port::dq_part, query) * a.key_size;
    const Index first_dk = a.row_in(Port::dk_part, query.batch, query.head, 0);
    const Index first_dv = a.row_in(Port::dv_part, query.batch, query.head, 0);
    for (const auto& link : links) {
      const double probability = op.softmax ? std::exp(link.score - stats) : link.score;
      const double d_probability = link.factor * dot(d_o, a.v + link.value, a.value_size);
      const double d_score = op.softmax ? probability * (d_probability - delta) : d_probability;
      add_scaled(own_dq, d_score * link.slope, a.k + link.key, a.key_size);
      add_scaled(dk.data() + (first_dk + link.position) * a.key_size, d_score * link.slope,
                 a.q + query.row * a.key_size, a.key_size);
      add_scaled(dv.data() + (first_dv + link.position) * a.value_size, probability * link.factor, d_o, a.value_size);
      if (dbias.empty()) continue;
      dbias[AttentionCall::score_offset(bias_strides, query, link.position)] += d_score * link.bias_slope;
    }
  };
  for (Index batch = 0; batch < a.size.batch; ++batch) {
    for (Index head = 0; head < a.size.heads; ++head) {
      for (Index position = 0; position < a.query_count(batch); ++position) add_row(a.query(batch, head, position));
    }
  }
  return results(a.result(Port::dq_part, std::move(dq)), a.result(Port::dk_part, std::move(dk)),
                 a.result(Port::dv_part, std::move(dv)), std::move(dbias), std::move(dsinks));
}

}  // namespace weft::detail::cpu
