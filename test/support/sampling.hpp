// Rows of logits and filters that are hard on a selection.
#pragma once

#include "support/case.hpp"

namespace weft::test {

/// Flat, peaked, sorted and constant rows, and rows of ties, masks, NaNs and infinities, by turns.
Tensor hard_logits(TestGraph& g, const Shape& shape);

/// A value of each for each row, in many mixes. Some are out of range.
SamplingOptions mixed_filters(TestGraph& g, const Shape& rows);

/// One op on hard logits: `sample` with mixed filters, `sampling_probabilities` with them, and `top_k`.
Case hard_sample_case(const Dims& dims, DataType type);
Case hard_probabilities_case(const Dims& dims, DataType type);
Case hard_top_k_case(const Dims& dims, DataType type, const Dim& k, bool largest = true);

}  // namespace weft::test
