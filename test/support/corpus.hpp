// What the files of the corpus share.
#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include "support/case.hpp"

namespace weft::test {

using Types = std::vector<DataType>;

inline const Types float_types = {f16, bf16, f32, f64};
inline const Types every_type = {f16, bf16, f32, f64, i32, i64, boolean};

inline const TensorOptions nhwc = {.layout = channels_last};

class Corpus {
 public:
  /// Adds "name/type" for each of `types`, as the graph's I/O type. The size follows from the graph's work.
  void add(const std::string& name, const Types& types, const std::function<void(TestGraph&)>& build);

  /// The same, for data whose results must be exact.
  void add_exact(const std::string& name, const Types& types, const std::function<void(TestGraph&)>& build);

  std::vector<Case> take() { return std::move(cases_); }

 private:
  std::vector<Case> cases_;
};

/// Weights that keep the magnitude of what they multiply, when each result sums `fan_in` products.
Hint weights_for(std::int64_t fan_in, bool is_constant = false);

/// The weights [out, in, taps...] of a convolution or a linear layer.
Tensor weights(TestGraph& g, const Dims& dims, const TensorOptions& options = {}, bool is_constant = false);

/// Weights that are dequantized from random codes and scales. A `block_size` of 0 is the format's usual one.
Tensor packed_weights(TestGraph& g, Dims dims, BlockFormat format, bool is_constant = false, int block_size = 0,
                      bool has_zero_points = false);

/// "3x5x7"
std::string label(const Dims& dims);

// The parts of `op_cases`.
void add_pointwise_cases(Corpus& corpus);
void add_contraction_cases(Corpus& corpus);
void add_exact_cases(Corpus& corpus);
void add_reduction_cases(Corpus& corpus);
void add_indexing_cases(Corpus& corpus);
void add_training_cases(Corpus& corpus);
void add_attention_cases(Corpus& corpus);
void add_flex_cases(Corpus& corpus);
void add_recurrent_cases(Corpus& corpus);
void add_block_scale_cases(Corpus& corpus);
void add_expert_cases(Corpus& corpus);
void add_sampling_cases(Corpus& corpus);

// Parts of `planning_cases`: those of spellings.hpp and fusions.hpp.
void add_spelled_cases(Corpus& corpus);
void add_fusion_cases(Corpus& corpus);

}  // namespace weft::test
