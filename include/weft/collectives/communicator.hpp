// Collectives as custom ops. Which ranks take part, and how the data travels, is the transport's affair.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/graph.hpp"

namespace weft {

/// Each works on one dense input and one dense result, which it divides or joins along the first axis.
enum class Collective { all_reduce, all_gather, reduce_scatter, all_to_all };

constexpr std::string_view to_string(Collective collective) {
  constexpr std::string_view names[] = {"all_reduce", "all_gather", "reduce_scatter", "all_to_all"};
  return names[static_cast<int>(collective)];
}

/// One rank's end of a group. Copies are the same communicator.
class Communicator {
 public:
  using Transport = std::function<void(Collective, const CustomCall&)>;

  /// Its ops are named as in "`name`.all_reduce". `enqueue` serves plans and `host` the reference; either may be empty.
  Communicator(const std::string& name, int size, const Transport& enqueue, const Transport& host) : size_(size) {
    if (size < 1) detail::fail(ErrorCode::invalid_argument, "communicator \"", name, "\" needs a rank, and has ", size);
    using enum Collective;
    for (const Collective collective : {all_reduce, all_gather, reduce_scatter, all_to_all}) {
      const auto infer = [=](const std::vector<TensorType>& inputs) {
        return CustomResults{{result_of(collective, size, inputs)}};
      };
      ops_.emplace_back(CustomOpDefinition{.name = detail::text(name, '.', collective),
                                           .infer = infer,
                                           .enqueue = bound(enqueue, collective),
                                           .host = bound(host, collective),
                                           // In the others, padding would move each rank's part.
                                           .runs_padded = collective == all_reduce});
    }
  }

  int size() const { return size_; }
  const CustomOp& op(Collective collective) const { return ops_[static_cast<int>(collective)]; }

  /// For `load_graph` and `load_plan`.
  const std::vector<CustomOp>& ops() const { return ops_; }

 private:
  static std::function<void(const CustomCall&)> bound(const Transport& transport, Collective collective) {
    if (!transport) return {};
    return [=](const CustomCall& call) { transport(collective, call); };
  }

  static TensorType result_of(Collective collective, int size, const std::vector<TensorType>& inputs) {
    using enum Collective;
    const auto require = [](bool holds, const auto&... rule) {
      if (!holds) detail::fail(ErrorCode::invalid_graph, rule...);
    };
    require(inputs.size() == 1, "it takes one input");
    TensorType result = inputs.front();
    const bool can_sum = detail::is_wide_float(result.data_type) || result.data_type == i32 || result.data_type == i64;
    require(can_sum || collective == all_gather || collective == all_to_all, "it cannot sum ", result.data_type);
    if (collective == all_reduce) return result;
    require(!result.dims.empty(), "the input needs an axis");
    std::int64_t& length = result.dims.front();
    if (collective == all_gather) {
      require(detail::within_limits({length, size}), "the result is too large");
      length *= size;
    } else {
      require(length % size == 0, "an axis of ", length, " cannot be divided among ", size, " ranks");
      if (collective == reduce_scatter) length /= size;
    }
    return result;
  }

  int size_;
  std::vector<CustomOp> ops_;
};

}  // namespace weft
