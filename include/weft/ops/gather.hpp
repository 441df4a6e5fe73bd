#pragma once

#include <string>

#include "weft/ops/pointwise.hpp"

namespace weft {

struct GatherOptions {
  int axis = 0;
  std::string name = {};
};

namespace detail {

/// result[a..., i..., b...] = data[a..., indices[i...], b...], or 0 where there is no such position.
struct Gather {
  static constexpr Role role = Role::lookup;

  enum Input { data, indices };

  int axis = 0;

  static void fields(auto& self, auto&& each) {
    auto& [axis] = self;
    each("axis", axis);
  }

  static Signature signature() { return {"gather", {"data", "indices"}, {"Y"}}; }

  Inference infer(const Operands& in) {
    const Value& table = in[data];
    const Value& picks = in[indices];
    axis = in.axis(axis, table.rank());
    in.require(picks.type == i32 || picks.type == i64, "the indices must be i32 or i64");
    Dims dims = table.dims;
    dims.insert(dims.erase(dims.begin() + axis), picks.dims.begin(), picks.dims.end());
    in.require(rank(dims) <= max_rank, "the result would have rank ", rank(dims), ", and the rank is at most 8");
    return {{{dims, table.type}}, arithmetic_type(table.type)};
  }
};

template <class Graph>
class GatherOps {
  using Where = SourceLocation;

 public:
  /// The slices of `data` at `indices`, whose dims take the place of the axis. Negative indices count from the end,
  /// and those out of range give zeros.
  /// Python: (..., axis)
  Tensor gather(const Tensor& data, const Tensor& indices, const GatherOptions& options = {},
                Where where = Where::current()) {
    return build(*this, Gather{options.axis}, {data, indices}, options, where).front();
  }
};

}  // namespace detail
}  // namespace weft
