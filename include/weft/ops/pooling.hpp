#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "weft/ops/reduction.hpp"
#include "weft/ops/window.hpp"

namespace weft {

/// Each list has one entry for each spatial axis, or a single one for all.
struct PoolingOptions {
  Dims window = {};
  /// The window unless given.
  Dims stride = {};
  Dims padding = {};
  /// After the last position; the same as `padding` unless given.
  Dims post_padding = {};
  Dims dilation = {};
  /// Whether an average counts the padding, as zeros. A maximum never sees it.
  bool count_padding = false;
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

struct GlobalPoolingOptions {
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

namespace detail {

/// A window that holds only padding gives what `Reduce` gives over no elements.
struct Pool {
  static constexpr Role role = Role::reduction;

  ReductionMode mode = ReductionMode::max;  ///< max or mean
  Dims taps = {};
  Window window = {};
  bool count_padding = false;

  static Pool from(ReductionMode mode, const PoolingOptions& options) {
    const Window window{options.padding, options.post_padding, options.stride, options.dilation};
    return {mode, options.window, window, options.count_padding};
  }

  static void fields(auto& self, auto&& each) {
    auto& [mode, taps, window, count_padding] = self;  // the signature carries the mode
    each("window", taps);
    Window::fields(window, each);
    each("count_padding", count_padding);
  }

  Signature signature() const { return {mode == ReductionMode::max ? "max_pool" : "avg_pool", {"input"}, {"Y"}}; }

  Inference infer(const Operands& in) {
    const Value& x = in.floats(0);
    in.require(!taps.empty(), "the call must give .window");
    Window::settle_list(in, "window", taps, 1, Dims(spatial_rank(in, x), 1));
    in.require(within_limits(taps), "the window ", taps, " is too large");
    window.settle(in, taps);
    return {{{window.output_dims(in, x.dims, x.dims[1], taps), in.float_result(x.type), in.id(0)}}, in.float_compute()};
  }
};

struct GlobalPool {
  static constexpr Role role = Role::shorthand;

  ReductionMode mode = ReductionMode::max;  ///< max or mean

  static void fields(auto& self, auto&& /*each*/) {
    [[maybe_unused]] auto& [mode] = self;  // the signature carries the mode
  }

  Signature signature() const {
    return {mode == ReductionMode::max ? "global_max_pool" : "global_avg_pool", {"input"}, {"Y"}};
  }

  static Inference infer(const Operands& in) {
    const Value& x = in.floats(0);
    const Axes spatial = axis_range(spatial_start, spatial_start + spatial_rank(in, x));
    return {{{reduced_dims(x.dims, spatial), in.float_result(x.type), in.id(0)}}, in.float_compute()};
  }

  bool canonicalize(Emitter& e) const {
    e.define({e.output()}, Reduce{mode, axis_range(spatial_start, e[e.input(0)].rank())}, {e.input(0)});
    return true;
  }
};

template <class Graph>
class PoolingOps {
  using Where = SourceLocation;

 public:
  /// The largest in each window of [N, C, spatial...]. The stride is the window unless given.
  /// Python: (..., window) without count_padding
  Tensor max_pool(const Tensor& input, const PoolingOptions& options, Where where = Where::current()) {
    return build(*this, Pool::from(ReductionMode::max, options), {input}, options, where).front();
  }
  /// The mean of each window. PyTorch's default is `count_padding=True`, which counts the padding as zeros.
  /// Python: (..., window)
  Tensor avg_pool(const Tensor& input, const PoolingOptions& options, Where where = Where::current()) {
    return build(*this, Pool::from(ReductionMode::mean, options), {input}, options, where).front();
  }

  /// The largest over all spatial axes, which stay with size 1.
  Tensor global_max_pool(const Tensor& input, const GlobalPoolingOptions& options = {},
                         Where where = Where::current()) {
    return build(*this, GlobalPool{ReductionMode::max}, {input}, options, where).front();
  }
  /// The mean over all spatial axes, which stay with size 1.
  Tensor global_avg_pool(const Tensor& input, const GlobalPoolingOptions& options = {},
                         Where where = Where::current()) {
    return build(*this, GlobalPool{ReductionMode::mean}, {input}, options, where).front();
  }
};

}  // namespace detail
}  // namespace weft
