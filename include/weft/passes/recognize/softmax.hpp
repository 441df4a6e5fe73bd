// Softmax and its logarithm, written out with a shift by the maximum.
#pragma once

#include "weft/passes/recognize/statistic.hpp"

namespace weft::detail {

struct ShiftedExponentials : Rule {
  Pattern x = pattern::tensor();
  Statistic peak{x};
  Pattern shifted = x - peak.value;
  Pattern weights = pattern::op(PointwiseMode::exp, {shifted});
  Statistic total{weights};

  /// None unless the maximum and the sum are over the same.
  Axes axes(const Matcher& m) const {
    const Axes summed = total.axes(m, ReductionMode::sum);
    return summed == peak.axes(m, ReductionMode::max) ? summed : Axes{};
  }
};

struct SoftmaxRule final : ShiftedExponentials {
  Pattern pattern() const override {
    return pattern::either({weights / total.value, weights * pattern::inverse(total.value)});
  }

  bool replace(Matcher& m, Emitter& e) const override {
    const Axes over = axes(m);
    if (over.size() == 1) e.define({e.output()}, Softmax{over[0]}, {m[x]});
    return over.size() == 1;
  }
};

/// The largest term of the sum is 1. It would absorb the small ones, and with them the logarithm of a probability that
/// is close to 1. So the maxima are counted apart, in the same pass over the data.
struct LogSoftmaxRule final : ShiftedExponentials {
  Pattern pattern() const override { return shifted - pattern::op(PointwiseMode::log, {total.value}); }

  bool replace(Matcher& m, Emitter& e) const override {
    using enum PointwiseMode;
    const Axes over = axes(m);
    if (over.empty()) return false;
    const ValueId below = emit(e, sub, {m[x], e.add(Reduce{ReductionMode::max, over}, {m[x]})});
    const ValueId is_peak = emit(e, cmp_eq, {below, e.literal(0)});
    const ValueId small = emit(e, binary_select, {e.literal(0), emit(e, exp, {below}), is_peak});
    const ValueId peaks = e.add(Reduce{ReductionMode::sum, over}, {emit_cast(e, is_peak, e[below].type)});
    const ValueId others = e.add(Reduce{ReductionMode::sum, over}, {small});
    const ValueId rest = emit(e, add, {others, emit(e, sub, {peaks, e.literal(1)})});
    emit_into(e, e.output(), sub, {below, emit_log1p(e, rest)});
    return true;
  }

 private:
  /// The quotient undoes the rounding of 1 + x.
  static ValueId emit_log1p(Emitter& e, ValueId id) {
    using enum PointwiseMode;
    const ValueId sum = emit(e, add, {id, e.literal(1)});
    const ValueId ratio = emit(e, div, {id, emit(e, sub, {sum, e.literal(1)})});
    const ValueId corrected = emit(e, mul, {emit(e, log, {sum}), ratio});
    return emit(e, binary_select, {id, corrected, emit(e, cmp_eq, {sum, e.literal(1)})});
  }
};

}  // namespace weft::detail
