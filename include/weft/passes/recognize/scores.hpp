// What lies between the product of queries and keys and the softmax: a scale, a soft cap, biases and masks.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "weft/core/element.hpp"
#include "weft/ops/matmul.hpp"
#include "weft/ops/reduction.hpp"
#include "weft/ops/view.hpp"
#include "weft/passes/recognize/band.hpp"

namespace weft::detail {

inline constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

inline double rounded_to(DataType type, double number) {
  std::int64_t cell = 0;
  store(type, &cell, 0, number);
  return load<double>(type, &cell, 0);
}

/// A bias that is added, or a mask. A bias that chooses between 0 and a number is both.
struct ScoreTerm {
  ValueId bias = none;
  ValueId mask = none;
  bool keeps = true;    ///< The mask's value where the score stays.
  double filler = 0;    ///< Elsewhere: added to the score if there is a `bias`, and else in its place.
  bool is_sum = true;   ///< False if the filler takes the score's place, and their sum would not round to it.
  Dims bias_dims = {};  ///< If given, the bias is to be reshaped, since the scores' batch was.

  /// Whether the filler leaves its key no weight beside a key that stays. Only a score of its own magnitude could
  /// outweigh it, and the rounding of such a score to the `data`'s type would already decide the softmax.
  bool hides(DataType data) const { return mask != none && filler <= -65504 && absorbs(8, data); }

  bool absorbs(double score, DataType type) const {
    return rounded_to(type, filler + score) == rounded_to(type, filler);
  }
};

struct Scores {
  ValueId product;
  double scale = 1;
  double soft_cap = 0;
  std::vector<ScoreTerm> terms = {};  ///< In the order in which they apply.
  std::vector<ValueId> path = {};     ///< The values from the product to the softmax's operand.
  Dims dims = {};  ///< At which the terms apply. The product and the softmax may split their batch in another way.
};

/// If `id` chooses between a tensor or number and a literal, the term for that; and what it keeps.
inline std::optional<ScoreTerm> selection_of(const Ir& ir, ValueId id, const Node& node, ValueId& kept) {
  if (mode_of(node) != PointwiseMode::binary_select) return std::nullopt;
  const std::optional<Number>& second = ir[node.inputs[1]].literal;
  const bool keeps = second && second->real != 0;
  const std::optional<Number>& filler = ir[node.inputs[keeps ? 1 : 0]].literal;
  if (!filler) return std::nullopt;
  kept = node.inputs[keeps ? 0 : 1];
  return ScoreTerm{none, node.inputs[2], keeps, rounded_to(ir[id].rounds ? ir[id].type : node.compute, filler->real)};
}

inline ScoreTerm additive_term(Matcher& m, ValueId bias) {
  bias = unexpanded(m, bias);
  const Node* node = m.producer(bias);
  ValueId kept = none;
  ScoreTerm term = node != nullptr ? selection_of(m.ir(), bias, *node, kept).value_or(ScoreTerm{}) : ScoreTerm{};
  if (term.mask == none || !m.ir()[kept].literal || m.ir()[kept].literal->real != 0) return {bias};
  m.bypass(bias);
  term.bias = bias;
  return term;
}

inline bool has_same_matrices(const Dims& a, const Dims& b) {
  return rank(a) >= 2 && rank(b) >= 2 && std::equal(a.end() - 2, a.end(), b.end() - 2);
}

/// Whether `id` is left out, or varies only along last axes that the dims `a` and `b` share.
inline bool broadcasts_alike(const Ir& ir, ValueId id, const Dims& a, const Dims& b) {
  if (id == none) return true;
  const Dims& own = ir[id].dims;
  const auto axes = own.end() - std::ranges::find_if(own, [](std::int64_t size) { return size != 1; });
  return rank(own) <= rank(b) && std::equal(a.end() - axes, a.end(), b.end() - axes);
}

/// Lets a term of scores with the dims `from` apply to them as `to`, if it can.
inline bool carry_over(const Ir& ir, ScoreTerm& term, const Dims& from, const Dims& to) {
  const bool is_alike = broadcasts_alike(ir, term.bias, from, to) && broadcasts_alike(ir, term.mask, from, to);
  if (from == to || (is_alike && term.bias_dims.empty())) return true;
  if (term.mask != none) return false;
  const Dims own = term.bias_dims.empty() ? ir[term.bias].dims : term.bias_dims;
  if (rank(own) != rank(from) || batch_dims(own) != batch_dims(from)) return false;
  term.bias_dims = with_matrix(batch_dims(to), own[rank(own) - 2], own.back());
  return true;
}

/// `id` as scores that have these `dims` all the way from their product, but for reshapes of the batch. The product's
/// factors are of the type `data`.
inline std::optional<Scores> scores_of(Matcher& m, ValueId id, const Dims& dims, DataType data, int depth = 10) {
  using enum PointwiseMode;
  id = m.uncast(id);
  const Node* node = depth > 0 && m.ir()[id].dims == dims ? m.inner(id) : nullptr;
  if (node == nullptr) return std::nullopt;
  std::optional<Scores> found;
  const auto apply = [&](const ScoreTerm& term) {
    for (ScoreTerm& earlier : found->terms) {
      if (!carry_over(m.ir(), earlier, found->dims, dims)) return found.reset();
    }
    found->terms.push_back(term);
    found->dims = dims;
  };
  ValueId kept = none;
  if (node->op.as<Matmul>() != nullptr) {
    found = Scores{.product = id, .dims = dims};
  } else if (node->op.as<Reshape>() != nullptr) {
    const Dims& before = m.ir()[node->inputs[0]].dims;
    if (has_same_matrices(before, dims)) found = scores_of(m, node->inputs[0], before, data, depth - 1);
  } else if (const std::optional<Multiple> source = m.scaling(id)) {
    found = scores_of(m, source->id, dims, data, depth - 1);
    if (!found || !found->terms.empty()) return std::nullopt;
    found->scale *= source->factor;
    found->soft_cap *= source->factor;
  } else if (mode_of(*node) == tanh) {
    found = scores_of(m, node->inputs[0], dims, data, depth - 1);
    if (!found || !found->terms.empty() || found->soft_cap != 0) return std::nullopt;
    found->soft_cap = 1;
  } else if (mode_of(*node) == add) {
    for (int port = 0; port < 2 && !found; ++port) {
      const Value& bias = m.ir()[node->inputs[1 - port]];
      if (!bias.literal && is_wide_float(bias.type)) found = scores_of(m, node->inputs[port], dims, data, depth - 1);
      if (found) apply(additive_term(m, node->inputs[1 - port]));
    }
  } else if (std::optional<ScoreTerm> term = selection_of(m.ir(), id, *node, kept); term && term->hides(data)) {
    term->is_sum = term->absorbs(65536, node->compute);  // a kernel adds in that type
    found = scores_of(m, kept, dims, data, depth - 1);
    if (found) apply(*term);
  }
  if (found) found->path.push_back(id);
  return found;
}

/// The terms of some scores, as an attention takes them.
struct Masking {
  Attention form = {};
  ValueId bias = none;
  ValueId mask = none;
  bool may_hide_rows = false;  ///< Whether every score of a row may be -infinity.
};

/// `bias` where `mask` has the value `keeps`, and else `filler`. Without a bias that is 0, and the type is `data`'s.
inline ValueId emit_filled(Emitter& e, ValueId bias, const ScoreTerm& term, DataType data) {
  DataType type = bias != none ? e[bias].type : data;
  if (std::isfinite(term.filler) && !std::isfinite(rounded_to(type, term.filler))) type = e.node().compute;
  const ValueId kept = bias != none ? bias : e.literal(0);
  const ValueId filler = e.literal(term.filler);
  const ValueId result = e.declare(type, broadcast(e[kept].dims, e[term.mask].dims).value_or(Dims{}));
  emit_into(e, result, PointwiseMode::binary_select,
            {term.keeps ? kept : filler, term.keeps ? filler : kept, term.mask});
  return result;
}

/// `bias`, with `filler` all along each row that holds nothing but -infinity.
inline ValueId emit_refilled_rows(Emitter& e, ValueId bias, double filler, DataType data) {
  const ValueId highest = e[bias].rank() > 0 ? e.add(Reduce{ReductionMode::max, {-1}}, {bias}) : bias;
  const ValueId is_hidden = emit(e, PointwiseMode::cmp_eq, {highest, e.literal(minus_infinity)});
  return emit_filled(e, bias, {none, is_hidden, false, filler}, data);
}

inline ValueId emit_sum(Emitter& e, ValueId a, ValueId b) {
  if (a == none) return b;
  const ValueId sum = e.declare(promote(e[a].type, e[b].type), broadcast(e[a].dims, e[b].dims).value_or(Dims{}));
  emit_into(e, sum, PointwiseMode::add, {a, b});
  return sum;
}

/// A mask that joins a band to something else, as a causal mask to the padding, becomes two. Kernels then skip the
/// tiles outside the band.
inline std::vector<ScoreTerm> with_bands_apart(Matcher& m, const std::vector<ScoreTerm>& terms, const Dims& dims) {
  std::vector<ScoreTerm> parts;
  for (const ScoreTerm& term : terms) {
    const Node* node = term.filler == minus_infinity ? m.producer(unexpanded(m, term.mask)) : nullptr;
    const PointwiseMode both = term.keeps ? PointwiseMode::logical_and : PointwiseMode::logical_or;
    const auto is_band = [&](ValueId mask) { return band_of(m, mask, term.keeps, dims).has_value(); };
    if (node == nullptr || mode_of(*node) != both || std::ranges::count_if(node->inputs, is_band) != 1) {
      parts.push_back(term);
      continue;
    }
    for (const ValueId mask : node->inputs) parts.push_back({none, mask, term.keeps, minus_infinity});
  }
  return parts;
}

/// A finite filler is a bias and no mask: its keys are seen in a row where other terms hide the rest.
inline Masking emit_masking(Matcher& m, Emitter& e, const std::vector<ScoreTerm>& terms, const Dims& dims,
                            DataType data) {
  const bool is_alone = terms.size() == 1;
  bool reveals = false;  // a selection may put a finite filler in the place of -infinity
  for (const ScoreTerm& term : terms) reveals = reveals || (term.bias == none && std::isfinite(term.filler));

  Masking all;
  Band band;
  int finite_fillers = 0;
  for (ScoreTerm term : reveals ? terms : with_bands_apart(m, terms, dims)) {
    const bool is_mask = term.filler == minus_infinity && !reveals;
    if (is_mask || (is_alone && term.hides(data))) {
      const std::optional<Band> own = band_of(m, term.mask, term.keeps, dims);
      if (const auto form =
              own ? own->within(band).bounds(symbols_of(m.ir()), dims[rank(dims) - 2], dims.back()) : std::nullopt) {
        band = band.within(*own);
        all.form = *form;
        continue;
      }
    }
    const bool is_finite = term.mask != none && std::isfinite(term.filler);
    all.may_hide_rows = all.may_hide_rows || !is_finite || ++finite_fillers > 1;  // a sum of two may overflow
    if (is_mask) {
      const ValueId seen = term.keeps ? term.mask : emit(e, PointwiseMode::logical_not, {term.mask});
      all.mask = all.mask == none ? seen : emit(e, PointwiseMode::logical_and, {all.mask, seen});
    } else if (term.bias == none && is_alone) {
      // The selection drops a score even if it is NaN, and only -infinity does the same. In a row of nothing but
      // fillers all keys weigh the same. A huge power of two sees to that in any kernel.
      term.filler = minus_infinity;
      const double even = e.node().compute == f64 ? -0x1p200 : -0x1p100;
      all.bias = emit_refilled_rows(e, emit_filled(e, none, term, data), even, data);
    } else if (term.bias == none) {
      all.bias = emit_filled(e, all.bias, term, data);
    } else {
      const bool is_kept = !is_finite || (e[term.bias].type == data && std::isfinite(rounded_to(data, term.filler)));
      const bool fits_data = rounded_to(data, term.filler) == term.filler;
      all.bias =
          emit_sum(e, all.bias, is_kept ? term.bias : emit_filled(e, none, term, fits_data ? data : e.node().compute));
    }
  }
  return all;
}

}  // namespace weft::detail
