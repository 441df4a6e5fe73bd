// Sorting the tokens' choices of experts into the groups of a grouped matmul.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "weft/ir/builder.hpp"

namespace weft {

struct SortByExpertOptions {
  std::string name = {};
};

/// A sorted row stands for one choice of one token. All are i32.
struct SortByExpertResult {
  Tensor counts;       ///< [experts]: the rows of each.
  Tensor tokens;       ///< [rows]: the token of each row.
  Tensor permutation;  ///< [rows]: the position of each row among the flattened choices.
  Tensor inverse;      ///< [tokens, k]: the row of each choice.
};

namespace detail {

/// A stable sort, in which the choices that name no expert come last.
struct SortByExpert {
  static constexpr Role role = Role::selection;
  static constexpr bool takes_sizes = true;
  static constexpr std::int64_t most_experts = 1 << 16;

  enum Output { counts, tokens, permutation, inverse };

  std::int64_t experts = 1;

  static void fields(auto& self, auto&& each) {
    auto& [experts] = self;
    each("experts", experts);
  }

  static Signature signature() {
    return {"sort_by_expert", {"choices"}, {"counts", "tokens", "permutation", "inverse"}};
  }

  Inference infer(const Operands& in) const {
    const Value& choices = in[0];
    in.require(is_index(choices, 2), "the choices must be i32 or i64 [tokens, k]");
    in.require(choices.elements() < (std::int64_t{1} << 31), "there must be fewer than 2^31 choices");
    in.require(experts > 0 && experts <= most_experts, "it takes 1 to ", most_experts, " experts, not ", experts);
    const Result by_row{{choices.elements()}, i32};
    return {{{{experts}, i32}, by_row, by_row, {choices.dims, i32}}, choices.type};
  }
};

template <class Graph>
class RoutingOps {
 public:
  /// Sorts choices [tokens, k] by expert, and those of one expert by position. A choice outside [0, experts) counts
  /// for none, and gets a row after all others.
  SortByExpertResult sort_by_expert(const Tensor& choices, const Dim& experts, const SortByExpertOptions& options = {},
                                    SourceLocation where = SourceLocation::current()) {
    const std::vector<Tensor> results =
        build(*this, SortByExpert{experts.size()}, {choices}, options, where, {experts});
    return {results[SortByExpert::counts], results[SortByExpert::tokens], results[SortByExpert::permutation],
            results[SortByExpert::inverse]};
  }
};

}  // namespace detail
}  // namespace weft
