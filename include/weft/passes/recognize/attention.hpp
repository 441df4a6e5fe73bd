// softmax(scores of q and k) v. For finite q, k and v the attention gives what the plain ops do, also where a row of
// scores is hidden altogether. A cast of the probabilities to the type of v is left to the kernel.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "weft/ops/attention.hpp"
#include "weft/passes/recognize/factors.hpp"
#include "weft/passes/recognize/scores.hpp"
#include "weft/passes/recognize/statistic.hpp"

namespace weft::detail {

struct AttentionRule final : Rule {
  Pattern logits = pattern::tensor();
  Pattern softmax = pattern::op(pattern::is<Softmax>, {logits}).rounding();
  Pattern early_cast = pattern::op(PointwiseMode::identity, {softmax}).rounding();
  Pattern weights = pattern::either({softmax, early_cast});
  Statistic peak{logits};
  /// The two ways to give zeros to a row that sees no key, as attention does.
  Pattern is_empty = pattern::either({pattern::op(PointwiseMode::cmp_neq, {weights, weights}),
                                      pattern::op(PointwiseMode::cmp_eq, {peak.value, minus_infinity})});
  Pattern guarded = pattern::op(PointwiseMode::binary_select, {0, weights, is_empty});
  Pattern late_cast = pattern::op(PointwiseMode::identity, {guarded}).rounding();
  Pattern left = pattern::either({weights, guarded, late_cast});
  Pattern rebatched = pattern::op(pattern::is<Reshape>, {left});

  Pattern pattern() const override { return pattern::op(pattern::is<Matmul>, {pattern::either({left, rebatched})}); }

  bool replace(Matcher& m, Emitter& e) const override {
    const Dims& weight_dims = m.value(softmax).dims;
    const ValueId values = narrowest_values(m, e);
    const DataType type = e[values].type;
    if (!has_weights_of(m, type) || e[e.input(0)].type != e[e.input(1)].type) return false;
    const Dims left_dims = e[e.input(0)].dims;
    if (!has_same_matrices(left_dims, weight_dims) || element_count(left_dims) != element_count(weight_dims) ||
        batch_dims(e[e.output()].dims) != batch_dims(left_dims)) {
      return false;
    }
    std::optional<Scores> scores = scores_of(m, m[logits], weight_dims, type);
    if (!scores || scores->soft_cap < 0 || rank(scores->dims) > 5) return false;
    const Dims& dims = scores->dims;
    for (const ScoreTerm& term : scores->terms) {
      if (!term.is_sum && scores->terms.size() > 1) return false;
    }
    for (const ValueId id : scores->path) m.absorb(id);

    const std::vector<ValueId> product = m.producer(scores->product)->inputs;
    if (e[product[0]].rank() < 2 || e[product[1]].rank() < 2 || e[e.input(1)].rank() < 2) return false;
    const Factor q = factor_of(m, product[0], type, true);
    Factor k = factor_of(m, product[1], type, true);
    k.views.insert(k.views.begin(), Transpose::of_matrices(e[product[1]].rank()));
    const Factor v = factor_of(m, values, type, false);
    const double scale = scores->scale * q.source.factor * k.source.factor;
    if (e[q.source.id].type != type || e[k.source.id].type != type || !is_positive_f32(scale)) return false;
    if (scores->soft_cap != 0 && !is_positive_f32(scores->soft_cap)) return false;

    for (ScoreTerm& term : scores->terms) {
      if (!term.bias_dims.empty()) term.bias = emit_reshape(e, term.bias, term.bias_dims);
    }
    Masking masking = emit_masking(m, e, scores->terms, dims, type);
    masking.form.soft_cap = scores->soft_cap;
    const bool gives_nan = masking.may_hide_rows && m[guarded] == none;
    const bool has_bounds = masking.form.left || masking.form.right;
    if (gives_nan && !has_bounds) poison_hidden_rows(e, masking, type);

    std::vector<ValueId> inputs(Attention::shared_ports, none);
    inputs[Attention::q] = emit_factor(m, e, q);
    inputs[Attention::k] = emit_factor(m, e, k);
    inputs[Attention::v] = emit_factor(m, e, v);
    const Dims& product_dims = e[scores->product].dims;
    if (!split_batch(e, inputs[Attention::q], product_dims, dims) ||
        !split_batch(e, inputs[Attention::k], product_dims, dims) ||
        !split_batch(e, inputs[Attention::v], left_dims, dims)) {
      return false;
    }
    inputs[Attention::bias] = masking.bias;
    inputs[Attention::mask] = masking.mask;
    if (!fold_batches(e, inputs, dims) || !is_worthwhile(m, e, masking, inputs)) return false;
    inputs[Attention::scale] = e.literal(usual_scale(scale, e[inputs[Attention::q]].dim(-1), e.node().compute));
    emit_attention(e, masking.form, inputs, gives_nan && has_bounds);
    return true;
  }

 private:
  static constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

  static bool is_positive_f32(double number) { return number > 0 && std::isnormal(static_cast<float>(number)); }

  /// v before its cast, if it has the 16 bits of the scores' product. Rounding the probabilities to that type then does
  /// less than the rounding of the scores may.
  ValueId narrowest_values(Matcher& m, Emitter& e) const {
    const ValueId narrow = m.uncast(e.input(1));
    const DataType type = e[narrow].type;
    if (narrow == e.input(1) || !is_half(type)) return e.input(1);
    const std::optional<Scores> scores = scores_of(m, m[logits], m.value(softmax).dims, type);
    return scores && e[scores->product].type == type ? narrow : e.input(1);
  }

  /// Gives an operand of a matmul with the dims `from` the batch dims of `to`. False if it is broadcast.
  static bool split_batch(Emitter& e, ValueId& id, const Dims& from, const Dims& to) {
    if (from == to) return true;
    if (batch_dims(e[id].dims) != batch_dims(from)) return false;
    Dims dims = batch_dims(to);
    dims.insert(dims.end(), {e[id].dim(-2), e[id].dim(-1)});
    id = emit_reshape(e, id, dims);
    return true;
  }

  /// Whether the softmax is over the keys, and is rounded to nothing narrower than `type`.
  bool has_weights_of(const Matcher& m, DataType type) const {
    const int last = m.value(softmax).rank() - 1;
    if (last < 1 || last > 4 || m.value(softmax).elements() == 0 || !is_wide_float(type)) return false;
    if (std::max(m.value(softmax).dim(-2), m.value(softmax).dim(-1)) > std::numeric_limits<std::int32_t>::max()) {
      return false;
    }
    for (const ValueId id : {m[softmax], m[early_cast]}) {
      if (id != none && m.ir()[id].rounds && promote(m.ir()[id].type, type) != m.ir()[id].type) return false;
    }
    if (m[peak.value] != none && peak.axes(m, ReductionMode::max) != Axes{last}) return false;
    return m.node(softmax).op.as<Softmax>()->axis == last;
  }

  /// 1 / sqrt(head) itself, if only the arithmetic that spread it over q and k sets `scale` apart from it.
  static double usual_scale(double scale, std::int64_t head, DataType compute) {
    const double usual = 1 / std::sqrt(static_cast<double>(head));
    return std::abs(scale - usual) <= usual * (compute == f64 ? 0x1p-50 : 0x1p-22) ? usual : scale;
  }

  /// A softmax of nothing but -infinity is NaN, where attention gives 0. So such a row gets a bias of NaN, at the cost
  /// of one pass over the bias, which all layers share.
  static void poison_hidden_rows(Emitter& e, Masking& masking, DataType type) {
    ValueId& bias = masking.bias;
    if (masking.mask != none) bias = emit_filled(e, bias, {none, masking.mask, true, minus_infinity}, type);
    masking.mask = none;
    bias = emit_refilled_rows(e, bias, not_a_number, type);
  }

  /// Gives the operands rank 4, if their batches broadcast as attention's do. Scores of rank 5 are
  /// [batch, groups, heads of a group, queries, keys].
  static bool fold_batches(Emitter& e, std::vector<ValueId>& inputs, const Dims& scores) {
    const auto grouped = [](Dims dims) {
      dims = with_rank(dims, std::max(rank(dims), 4));
      if (rank(dims) == 4) dims.insert(dims.begin() + 2, 1);
      return dims;
    };
    const Dims all = grouped(scores);
    for (int port = 0; port < Attention::shared_ports; ++port) {
      if (inputs[port] == none) continue;
      const Dims own = grouped(with_rank(e[inputs[port]].dims, rank(scores)));
      const std::int64_t heads = own[1] * own[2];
      const bool has_all = heads == all[1] * all[2];
      const bool is_shared = port == Attention::k || port == Attention::v ? own[2] == 1 : heads == 1;
      if (!has_all && (port == Attention::q || !is_shared)) return false;
      if (port <= Attention::v && own[0] != all[0]) return false;
      inputs[port] = emit_reshape(e, inputs[port], {own[0], heads, own[3], own[4]});
    }
    return true;
  }

  /// False where the matmuls would run on tensor cores and the attention would not, unless the scores would fill much
  /// memory. Engines expand a plain attention of wide floats again.
  static bool is_worthwhile(const Matcher& m, Emitter& e, const Masking& masking, const std::vector<ValueId>& inputs) {
    constexpr std::int64_t affordable_score_bytes = 64 << 20;
    const auto suits_flash = [&](int port) {
      const std::int64_t head = e[inputs[port]].dim(-1);
      return head % 8 == 0 && head <= 256;
    };
    if (e[inputs[Attention::k]].elements() == 0 || e[inputs[Attention::v]].elements() == 0) return false;
    const DataType compute = e.node().compute;
    if (e[e.input(0)].elements() >= affordable_score_bytes / element_bytes(compute)) return true;
    if (is_half(e[inputs[Attention::v]].type))
      return compute == f32 && suits_flash(Attention::k) && suits_flash(Attention::v);
    if (!m.ir().allows_tf32) return true;
    const Attention& form = masking.form;
    return masking.bias == none && masking.mask == none && form.soft_cap == 0 && !form.bottom_right && !form.left &&
           form.right.value_or(0) == 0;
  }

  /// With `poisons`, the rows that see no key become NaN.
  static void emit_attention(Emitter& e, const Attention& form, const std::vector<ValueId>& inputs, bool poisons) {
    const Value& result = e[e.output()];
    Dims dims = e[inputs[Attention::q]].dims;
    const ValueId stats = e.declare(e.node().compute, reduced_dims(dims, {3}));
    dims.back() = result.dim(-1);
    ValueId o = result.dims == dims && !poisons ? e.output() : e.declare(result.type, dims);
    e.define({o, stats}, Sdpa{form}, inputs);
    if (poisons) {
      const ValueId is_hidden = emit(e, PointwiseMode::cmp_eq, {stats, e.literal(minus_infinity)});
      o = emit_filled(e, o, {none, is_hidden, false, not_a_number}, result.type);
    }
    if (o != e.output()) e.define({e.output()}, Reshape{result.dims}, {o});
  }
};

}  // namespace weft::detail
