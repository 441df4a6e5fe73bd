// The one list of the ops that a saved graph can hold.
#pragma once

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/json/graph_fields.hpp"

namespace weft::detail {

/// What an op's methods guarantee through the types of their parameters. Every rule on values is in its `infer`.
struct OperandRules {
  std::vector<std::string_view> numbers = {};   ///< The ports that take a number in place of a tensor.
  std::vector<std::string_view> unused = {};    ///< The ports that only other forms of the op fill.
  bool has_list = false;                        ///< Whether any number of tensors follows the named ports.
  std::vector<std::string_view> integers = {};  ///< Of an op that takes sizes, the attributes that take no `Dim`.

  bool takes_number(std::string_view port) const { return std::count(numbers.begin(), numbers.end(), port) > 0; }
  bool is_unused(std::string_view port) const { return std::count(unused.begin(), unused.end(), port) > 0; }
};

struct SavedOp {
  /// `blank` has the attributes that the op's name stands for, and the defaults of the others.
  template <class T>
  SavedOp(const T& op, OperandRules operand_rules = {})
      : blank(op),
        name(blank.name()),
        rules(std::move(operand_rules)),
        takes_sizes(requires { T::takes_sizes; }),
        write(write_fields<T>),
        read(read_fields<T>) {}

  Op blank;
  std::string_view name;
  OperandRules rules;
  bool takes_sizes;
  void (*write)(const Op& op, FieldWriter& writer);
  Op (*read)(const Op& blank, FieldReader& reader);

 private:
  template <class T>
  static void write_fields(const Op& op, FieldWriter& writer) {
    T::fields(*op.as<T>(), writer);
  }

  template <class T>
  static Op read_fields(const Op& blank, FieldReader& reader) {
    T op = *blank.as<T>();
    T::fields(op, reader);
    return op;
  }
};

inline std::vector<SavedOp> list_saved_ops() {
  using Pass = Convolution::Pass;
  using Kind = NormBackward::Kind;
  constexpr ReductionMode max = ReductionMode::max;
  constexpr ReductionMode mean = ReductionMode::mean;
  const OperandRules attention = {
      {"attn_scale"}, {"q_starts", "k_starts", "v_starts", "o_starts", "stats_starts"}, true};
  const OperandRules norm = {{"epsilon"}};
  std::vector<SavedOp> ops = {
      {Accumulate{}, {{"addend"}}},
      {Accumulate{.replaces = true}, {{"value"}}},
      {ActivationBackward{}},
      {Argmax{}},
      {Argmax{.largest = false}},
      {BatchNorm{}, {{"epsilon", "momentum"}}},
      {BatchNormInference{}},
      {BlockDequantize{}},
      {BlockQuantize{}},
      {CacheWrite{}, {{"position"}}},
      {CacheWrite{.is_paged = true}, {{"position"}}},
      {Channelwise{PointwiseMode::add}, {{"bias"}}},
      {Channelwise{PointwiseMode::mul}, {{"scale"}}},
      {Concat{}, {.has_list = true}},
      {Convolution{Pass::fprop}},
      {Convolution{Pass::dgrad}},
      {Convolution{Pass::wgrad}},
      {Dropout{}, {{"seed", "offset"}}},
      {Gather{}},
      {GlobalPool{max}},
      {GlobalPool{mean}},
      {GroupedMatmul{}, {.unused = {"rows"}, .has_list = true}},
      {GroupedWgrad{}},
      {GroupNorm{}, norm},
      {GroupNorm{.is_instance = true}, norm},
      {Linear{}},
      {Matmul{}},
      {Norm{}, norm},
      {Norm{.centered = false}, {{"epsilon"}, {"bias"}}},
      {NormBackward{Kind::layer}},
      {NormBackward{Kind::rms}, {.unused = {"mean"}}},
      {NormBackward{Kind::batch}},
      {NormBackward{Kind::instance}},
      {NormBackward{Kind::group}},
      {Pad{}},
      {Pool{max}},
      {Pool{mean}},
      {PoolBackward{{max}}},
      {PoolBackward{{mean}}},
      {PoolBackward{{max}, true}},
      {PoolBackward{{mean}, true}},
      {Quantization{}, {{"scale"}}},
      {Quantization{.target = i8}, {{"scale"}}},
      {Recurrent{RecurrentCell::gru}, {.has_list = true}},
      {Recurrent{RecurrentCell::lstm}, {.has_list = true}},
      {Recurrent{RecurrentCell::rnn_relu}, {.has_list = true}},
      {Recurrent{RecurrentCell::rnn_tanh}, {.has_list = true}},
      {Reduce{}},
      {Reshape{}},
      {Resize{}},
      {Rotary{}},
      {Sdpa{}, attention},
      {SdpaBackward{}, attention},
      {Slice{}, {.integers = {"step"}}},
      {Softmax{}},
      {SoftmaxBackward{}},
      {SortByExpert{}},
      {TopK{}},
      {Transpose{}},
  };
  for (int mode = 0; mode < mode_count; ++mode) {
    ops.push_back({Pointwise{static_cast<PointwiseMode>(mode)}, {{"a", "b"}}});
  }
  return ops;
}

inline const std::vector<SavedOp>& saved_ops() {
  static const std::vector<SavedOp> ops = list_saved_ops();
  return ops;
}

/// Null if there is none.
inline const SavedOp* find_saved_op(std::string_view name) {
  for (const SavedOp& op : saved_ops()) {
    if (op.name == name) return &op;
  }
  return nullptr;
}

}  // namespace weft::detail
