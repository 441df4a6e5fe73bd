// Custom ops that only move bytes, so that one definition serves the host and a GPU, and graphs that hold them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <vector>

#include "support/ranged.hpp"

namespace weft::test {

using CopyBytes = void (*)(void* to, const void* from, std::size_t bytes, CUstream_st* stream);

inline void copy_on_host(void* to, const void* from, std::size_t bytes, CUstream_st* /*stream*/) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

inline std::size_t bytes_in(const TensorType& type) {
  return detail::element_count(type.dims) * detail::element_bytes(type.data_type);
}

struct MovingOps {
  /// Plans use `copy`, and the reference always `copy_on_host`.
  explicit MovingOps(CopyBytes copy = copy_on_host)
      : roll({"roll", same_with_workspace, with(copy, run_roll), with(copy_on_host, run_roll)}),
        halve({"halve", halves, with(copy, run_halve), with(copy_on_host, run_halve)}),
        trade({"trade", same_with_workspace, with(copy, run_trade), with(copy_on_host, run_trade), {1, 0}}) {}

  std::vector<CustomOp> all() const { return {roll, halve, trade}; }

  CustomOp roll;   ///< Moves the first element to the end, in row-major order.
  CustomOp halve;  ///< The two halves of the first axis.
  CustomOp trade;  ///< Swaps two dense inputs in place, and also yields what the first one held.

 private:
  static std::function<void(const CustomCall&)> with(CopyBytes copy, void (*run)(const CustomCall&, CopyBytes)) {
    return [=](const CustomCall& call) { run(call, copy); };
  }

  static CustomResults same_with_workspace(const std::vector<TensorType>& inputs) {
    return {{inputs[0]}, bytes_in(inputs[0])};
  }

  static CustomResults halves(const std::vector<TensorType>& inputs) {
    TensorType half = inputs[0];
    if (half.dims.empty() || half.dims[0] % 2 != 0) throw std::invalid_argument("the first axis must be even");
    half.dims[0] /= 2;
    return {{half, half}};
  }

  /// The address, once what Weft promises of the tensor holds.
  static char* dense(const CustomTensor& tensor) {
    if (tensor.strides != detail::dense_strides(tensor.dims)) throw std::logic_error("a tensor is not dense");
    if (reinterpret_cast<std::uintptr_t>(tensor.data) % 16 != 0) throw std::logic_error("a tensor is not aligned");
    return static_cast<char*>(tensor.data);
  }

  static void run_roll(const CustomCall& call, CopyBytes copy) {
    const CustomTensor& input = call.inputs[0];
    if (input.elements() == 0) return;
    const std::size_t first = detail::element_bytes(input.data_type);
    const std::size_t rest = bytes_in(input) - first;
    copy(call.workspace, dense(input), first + rest, call.stream);
    copy(dense(call.results[0]), static_cast<char*>(call.workspace) + first, rest, call.stream);
    copy(dense(call.results[0]) + rest, call.workspace, first, call.stream);
  }

  static void run_halve(const CustomCall& call, CopyBytes copy) {
    const std::size_t bytes = bytes_in(call.results[0]);
    copy(dense(call.results[0]), dense(call.inputs[0]), bytes, call.stream);
    copy(dense(call.results[1]), dense(call.inputs[0]) + bytes, bytes, call.stream);
  }

  static void run_trade(const CustomCall& call, CopyBytes copy) {
    const std::size_t bytes = bytes_in(call.inputs[0]);
    copy(dense(call.results[0]), dense(call.inputs[0]), bytes, call.stream);
    copy(dense(call.inputs[0]), dense(call.inputs[1]), bytes, call.stream);
    copy(dense(call.inputs[1]), dense(call.results[0]), bytes, call.stream);
  }
};

inline std::vector<Case> custom_cases(const MovingOps& ops) {
  const Hint whole = {.low = -2, .high = 2, .step = 1};
  std::vector<Case> cases;
  const auto add = [&](const char* name, const std::function<void(TestGraph&)>& build) {
    cases.push_back({.name = name, .build = build, .options = {f16}, .is_exact = true});
  };
  const auto roll = [ops](Graph& g, const Tensor& x) { return g.custom(ops.roll, {x}).front(); };
  add("between_layers", [=](TestGraph& g) {
    const Tensor x = g.input({32, 16}, {}, whole);
    const Tensor w = g.input({16, 16}, {}, whole);
    const Tensor y = roll(g, g.relu(g.matmul(x, w)));
    g.add(g.matmul(x, w), g.add(y, roll(g, y))).set_output();
  });
  add("odd_layouts", [=](TestGraph& g) {
    roll(g, g.transpose(g.input({5, 7}), {1, 0})).set_output().set_stride({1, 9});
    roll(g, g.input({2, 3, 4, 5}, {.layout = channels_last})).set_output().set_alignment(2);
    roll(g, g.slice(g.input({33}), 0, 1, 33)).set_output();
    roll(g, g.input({4, 3}, {.stride = {0, 1}})).set_output();
    roll(g, g.input({}, {i32})).set_output();
  });
  add("into_a_concatenation", [=](TestGraph& g) {
    const auto [top, bottom] = g.custom<2>(ops.halve, {g.input({6, 5}, {i64})});
    g.concat({bottom, roll(g, top), top}, 1).set_output();
  });
  add("unread_result", [=](TestGraph& g) { g.relu(g.custom<2>(ops.halve, {g.input({8, 8})})[1]).set_output(); });
  add("changed_type", [=](TestGraph& g) { roll(g, g.input({9}, {i32})).set_data_type(f32).set_output(); });
  add("constant_input", [=](TestGraph& g) {
    const Tensor w = g.input({4, 8}, {}, {.is_constant = true});
    roll(g, g.transpose(g.relu(w), {1, 0})).set_output();
  });
  add("empty", [=](TestGraph& g) { g.concat({roll(g, g.input({0, 8})), g.input({1, 8})}, 0).set_output(); });
  add("updates_after_readers", [=](TestGraph& g) {
    const Tensor a = g.input({8, 8}, {}, whole);
    const Tensor b = g.input({8, 8}, {}, whole);
    const Tensor earlier = g.sub(a, b);
    const Tensor view_of_a = g.transpose(a, {1, 0});
    const Tensor view_of_b = g.transpose(b, {1, 0});
    const auto [new_b, new_a, old_a] = g.custom<3>(ops.trade, {a, b});
    g.add(g.mul(earlier, new_a), g.sub(view_of_a, g.mul(view_of_b, old_a))).set_output();
    g.accumulate(new_b, earlier);
  });
  return cases;
}

inline RangedCase ranged_custom_case(const MovingOps& ops) {
  const auto build = [ops](TestGraph& g) {
    const Tensor x = g.input({2 * g.range("pairs", 0, 50), 8}, {}, {.low = -9, .high = 9, .step = 1});
    const auto [top, bottom] = g.custom<2>(ops.halve, {g.relu(x)});
    g.add(g.custom(ops.roll, {g.transpose(top, {1, 0})}).front(), g.transpose(bottom, {1, 0})).set_output();
  };
  return {{.name = "ranged", .build = build, .options = {f16}, .is_exact = true},
          {{{"pairs", 0}}, {{"pairs", 1}}, {{"pairs", 37}}}};
}

/// An op that runs padded, on an input, into an output, at fixed sizes, and before a sum that would show its padding.
inline RangedCase padded_custom_case(const std::function<void(const CustomCall&)>& enqueue,
                                     const std::function<void(const CustomCall&)>& host) {
  const auto same = [](const std::vector<TensorType>& inputs) { return CustomResults{{inputs[0]}}; };
  const CustomOp op({.name = "by_row", .infer = same, .enqueue = enqueue, .host = host, .runs_padded = true});
  const auto build = [op](TestGraph& g) {
    const Dim tokens = g.range("tokens", 1, 200);
    const Tensor x = g.input({tokens, 8}, {}, {.low = -9, .high = 9, .step = 1});
    const auto [y] = g.custom(op, {g.relu(g.custom(op, {x}).front())});
    const Tensor total = g.reduce(ReductionMode::sum, y, {.axes = {0}});
    g.add(total, g.custom(op, {g.input({1, 8}, {}, {.low = -9, .high = 9, .step = 1})}).front()).set_output();
    g.custom(op, {g.reshape(y, {1, tokens, 8})}).front().set_output();
  };
  return {{.name = "padded", .build = build, .options = {f32}, .is_exact = true},
          {{{"tokens", 37}}, {{"tokens", 1}}, {{"tokens", 64}}, {{"tokens", 2}}},
          true};
}

}  // namespace weft::test
