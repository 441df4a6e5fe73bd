#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "weft/ops/activation_backward.hpp"
#include "weft/ops/pooling.hpp"

namespace weft::detail {

/// An average shares each window's gradient among its taps, and needs only the input's dims. A maximum passes it to
/// one tap: in row-major order the first NaN, or else the first of the largest.
struct PoolBackward {
  static constexpr Role role = Role::reduction;

  enum Input { input, dy };

  Pool pool = {};
  bool is_global = false;  ///< Once settled, its window is the whole image.

  static void fields(auto& self, auto&& each) {
    auto& [pool, is_global] = self;  // the signature carries `is_global`
    Pool::fields(pool, each);
  }

  bool is_max() const { return pool.mode == ReductionMode::max; }

  Signature signature() const {
    const std::string_view name = is_max() ? "global_max_pool_backward" : "global_avg_pool_backward";
    return {is_global ? name : name.substr(name.find('_') + 1), {"input", "dy"}, {"DX"}};
  }

  Inference infer(const Operands& in) {
    const Inference forward = is_global ? GlobalPool::infer(in) : pool.infer(in);
    if (is_global) {
      const std::string given = Op(pool).attributes();
      pool.taps = spatial_dims(in[input].dims);
      for (std::int64_t& taps : pool.taps) taps = std::max<std::int64_t>(taps, 1);
      const Dims zeros(pool.taps.size(), 0);
      pool.window = {zeros, zeros, pool.taps, Dims(pool.taps.size(), 1)};
      pool.count_padding = false;
      in.require(!in.is_from_caller() || given == Op(Pool{}).attributes() || given == Op(pool).attributes(),
                 "its window is the whole image, so it needs", Op(pool).attributes());
    }
    return {{gradient_of_data(in, dy, forward.results.front().dims)}, forward.compute};
  }
};

/// The pooling that a node runs, forwards or backwards; null for any other node.
inline const Pool* pool_of(const Node& node) {
  const auto* backward = node.op.as<PoolBackward>();
  return backward != nullptr ? &backward->pool : node.op.as<Pool>();
}

/// Each takes the gradient of the forward op's result, and that op's input and options.
template <class Graph>
class PoolingBackwardOps {
  using Mode = ReductionMode;
  using Where = SourceLocation;

 public:
  /// The gradient of the input of `max_pool`.
  /// Python: (..., window) without count_padding
  Tensor max_pool_backward(const Tensor& dy, const Tensor& input, const PoolingOptions& options,
                           Where where = Where::current()) {
    return build(*this, PoolBackward{Pool::from(Mode::max, options)}, {input, dy}, options, where).front();
  }
  /// The gradient of the input of `avg_pool`.
  /// Python: (..., window)
  Tensor avg_pool_backward(const Tensor& dy, const Tensor& input, const PoolingOptions& options,
                           Where where = Where::current()) {
    return build(*this, PoolBackward{Pool::from(Mode::mean, options)}, {input, dy}, options, where).front();
  }

  /// The gradient of the input of `global_max_pool`.
  Tensor global_max_pool_backward(const Tensor& dy, const Tensor& input, const GlobalPoolingOptions& options = {},
                                  Where where = Where::current()) {
    return build(*this, PoolBackward{{Mode::max}, true}, {input, dy}, options, where).front();
  }
  /// The gradient of the input of `global_avg_pool`.
  Tensor global_avg_pool_backward(const Tensor& dy, const Tensor& input, const GlobalPoolingOptions& options = {},
                                  Where where = Where::current()) {
    return build(*this, PoolBackward{{Mode::mean}, true}, {input, dy}, options, where).front();
  }
};

}  // namespace weft::detail
