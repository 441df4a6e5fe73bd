// Whole recurrent networks. The backend API has none, so this is the one use of another: `cudnnRNNForward`.
#pragma once

#include <cudnn_adv.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "weft/core/archive.hpp"
#include "weft/engines/cudnn/lowering.hpp"
#include "weft/engines/cudnn/options.hpp"
#include "weft/ops/recurrent_packed.hpp"

namespace weft::detail::cudnn {

struct RnnRecipe {
  static constexpr char tag = 'r';

  PackedRecurrent op = {};
  cudnnRNNAlgo_t algorithm = CUDNN_RNN_ALGO_STANDARD;
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  cudnnMathType_t math = CUDNN_FMA_MATH;
  int steps = 0;
  int batch = 0;
  int features = 0;
  std::array<int, 4> inputs = {};   ///< By port, the position among a launch's operands, or `none`.
  std::array<int, 3> outputs = {};  ///< Likewise.
  std::size_t weight_bytes = 0;
  std::size_t scratch_bytes = 0;  ///< For y if it is not wanted, since cuDNN always writes it.
  std::size_t own_bytes = 0;      ///< cuDNN's workspace, which follows the scratch.

  static void fields(auto& self, auto&& each) {
    auto& [op, algorithm, type, math, steps, batch, features, inputs, outputs, weight_bytes, scratch_bytes, own_bytes] =
        self;
    each("op", op);
    each("algorithm", algorithm);
    each("type", type);
    each("math", math);
    each("steps", steps);
    each("batch", batch);
    each("features", features);
    each("inputs", inputs);
    each("outputs", outputs);
    each("weight_bytes", weight_bytes);
    each("scratch_bytes", scratch_bytes);
    each("own_bytes", own_bytes);
  }

  /// Whether every index in it is one that a launch may follow, and its sizes are ones that cuDNN could be given.
  bool fits(std::size_t operand_count) const {
    const auto is_valid = [&](int index) { return index == none || static_cast<std::size_t>(index) < operand_count; };
    const bool has_sizes = batch > 0 && op.layers > 0 && op.hidden > 0 &&
                           within_limits({2, op.layers, batch, op.hidden}) &&
                           std::in_range<int>(2 * op.hidden * op.layers * batch);
    return has_sizes && std::all_of(inputs.begin(), inputs.end(), is_valid) &&
           std::all_of(outputs.begin(), outputs.end(), is_valid);
  }
};

template <class Handle, auto Destroy>
Owned<Handle, Destroy> created(cudnnStatus_t (*create)(Handle*)) {
  Handle handle = nullptr;
  check(create(&handle), "create a descriptor");
  return Owned<Handle, Destroy>(handle);
}

/// Making these needs neither a handle nor a GPU.
struct RnnDescriptors {
  using Sequences = Owned<cudnnRNNDataDescriptor_t, cudnnDestroyRNNDataDescriptor>;

  explicit RnnDescriptors(const RnnRecipe& recipe)
      : network(created<cudnnRNNDescriptor_t, cudnnDestroyRNNDescriptor>(cudnnCreateRNNDescriptor)),
        x(sequences(recipe, recipe.features)),
        y(sequences(recipe, recipe.op.form.directions() * static_cast<int>(recipe.op.hidden))),
        state(tensor()) {
    const PackedRecurrent& op = recipe.op;
    const int hidden = static_cast<int>(op.hidden);
    check(cudnnSetRNNDescriptor_v8(network.get(), recipe.algorithm, cell_mode(op.form),
                                   op.has_biases ? CUDNN_RNN_DOUBLE_BIAS : CUDNN_RNN_NO_BIAS,
                                   op.form.directions() == 2 ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL,
                                   CUDNN_LINEAR_INPUT, recipe.type,
                                   recipe.type == CUDNN_DATA_DOUBLE ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT, recipe.math,
                                   recipe.features, hidden, hidden, op.layers, nullptr, CUDNN_RNN_PADDED_IO_DISABLED),
          "accept the network");
    const int dims[] = {op.sets(), recipe.batch, hidden};
    const int strides[] = {recipe.batch * hidden, hidden, 1};
    check(cudnnSetTensorNdDescriptor(state.get(), recipe.type, 3, dims, strides), "accept the states");
  }

  static Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor> tensor() {
    return created<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>(cudnnCreateTensorDescriptor);
  }

  Owned<cudnnRNNDescriptor_t, cudnnDestroyRNNDescriptor> network;
  Sequences x;
  Sequences y;
  Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor> state;

 private:
  static cudnnRNNMode_t cell_mode(const RecurrentForm& form) {
    if (form.gates() > 1) return form.is_lstm() ? CUDNN_LSTM : CUDNN_GRU;
    return form.cell == RecurrentCell::rnn_relu ? CUDNN_RNN_RELU : CUDNN_RNN_TANH;
  }

  /// With equal lengths the packed layout is plain [steps, batch, features], and every algorithm takes it.
  static Sequences sequences(const RnnRecipe& recipe, int features) {
    Sequences result = created<cudnnRNNDataDescriptor_t, cudnnDestroyRNNDataDescriptor>(cudnnCreateRNNDataDescriptor);
    const std::vector<int> lengths(recipe.batch, recipe.steps);
    check(cudnnSetRNNDataDescriptor(result.get(), recipe.type, CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED, recipe.steps,
                                    recipe.batch, features, lengths.data(), nullptr),
          "accept the sequences");
    return result;
  }
};

class RnnKernel final : public Kernel {
 public:
  explicit RnnKernel(const RnnRecipe& recipe) : recipe_(recipe), descriptors_(recipe) {}

  std::size_t workspace_size() const override { return recipe_.scratch_bytes + recipe_.own_bytes; }
  std::string recipe() const override { return RnnRecipe::tag + archived(recipe_); }

  void launch(const Launch& launch) const override {
    const auto address = [&](int index) { return index != none ? launch.operands[index] : nullptr; };
    const auto& [x, weights, initial_hidden, initial_cell] = recipe_.inputs;
    const auto& [y, final_hidden, final_cell] = recipe_.outputs;
    const RnnDescriptors& of = descriptors_;
    check(cudnnRNNForward(launch.handle, of.network.get(), CUDNN_FWD_MODE_INFERENCE, nullptr, of.x.get(), address(x),
                          of.y.get(), y != none ? address(y) : launch.workspace, of.state.get(),
                          address(initial_hidden), address(final_hidden), of.state.get(), address(initial_cell),
                          address(final_cell), recipe_.weight_bytes, address(weights), recipe_.own_bytes,
                          static_cast<std::byte*>(launch.workspace) + recipe_.scratch_bytes, 0, nullptr),
          "run a recurrent network");
  }

 private:
  RnnRecipe recipe_;
  RnnDescriptors descriptors_;
};

/// All of the recipe for a step that starts with a `PackedRecurrent`, but for its algorithm and cuDNN's workspace.
inline RnnRecipe rnn_recipe(const Step& step) {
  const Node& node = step.ir.nodes.front();
  require(step.ir.node_count() == 1, "a recurrent network fuses with nothing");
  for (const Value& value : step.ir.values) {
    require(value.elements() <= std::numeric_limits<int>::max() / 2, value.name, " is too large");
  }
  for (const ValueId id : step.operands) {
    const Value& value = step.ir[id];
    require(is_dense(value, row_major) && value.alignment >= vector_bytes, value.name, " is not dense and aligned");
  }
  const Value& x = step.ir[node.inputs[PackedRecurrent::input]];
  const bool may_narrow = x.type == f32 && step.ir.allows_tf32;  // which is what the default math then does
  RnnRecipe recipe{
      .op = *node.op.as<PackedRecurrent>(),
      .type = to_cudnn(x.type),
      .math = is_half(x.type) ? CUDNN_TENSOR_OP_MATH
              : may_narrow    ? CUDNN_DEFAULT_MATH
                              : CUDNN_FMA_MATH,
      .steps = static_cast<int>(x.dim(0)),
      .batch = static_cast<int>(x.dim(1)),
      .features = static_cast<int>(x.dim(2)),
      .weight_bytes = static_cast<std::size_t>(span_bytes(step.ir[node.inputs[PackedRecurrent::weights]]))};
  const auto position = [&](ValueId id) { return step.operand_index(id); };
  std::transform(node.inputs.begin(), node.inputs.end(), recipe.inputs.begin(), position);
  std::transform(node.outputs.begin(), node.outputs.end(), recipe.outputs.begin(), position);
  if (recipe.outputs[RecurrentForm::y] == none) {
    recipe.scratch_bytes = round_up(span_bytes(step.ir[node.outputs[RecurrentForm::y]]), workspace_alignment);
  }
  return recipe;
}

/// cuDNN does not document where it expects each weight, so it is asked about every gate of every set.
inline void require_weight_layout(cudnnHandle_t handle, const RnnRecipe& recipe, const RnnDescriptors& descriptors,
                                  int element_size) {
  const PackedRecurrent& op = recipe.op;
  std::size_t bytes = 0;
  check(cudnnGetRNNWeightSpaceSize(handle, descriptors.network.get(), &bytes), "size the weights");
  require(bytes == recipe.weight_bytes, "it expects ", bytes, " bytes of weights, not ", recipe.weight_bytes);

  alignas(workspace_alignment) static constexpr char base = 0;  // only offsets from it are computed
  const auto matrix_shape = RnnDescriptors::tensor();
  const auto bias_shape = RnnDescriptors::tensor();
  const int gates = op.form.gates();
  for (int set = 0; set < op.sets(); ++set) {
    for (int index = 0; index < 2 * gates; ++index) {  // the input's gates, then the hidden state's
      void* matrix = nullptr;
      void* bias = nullptr;
      check(cudnnGetRNNWeightParams(handle, descriptors.network.get(), set, bytes, &base, index, matrix_shape.get(),
                                    &matrix, bias_shape.get(), &bias),
            "locate the weights");
      const auto is_at = [&](const void* found, Recurrent::Weight weight) {
        const auto [offset, columns] = op.part(recipe.features, set, weight);
        return reinterpret_cast<std::intptr_t>(found) - reinterpret_cast<std::intptr_t>(&base) ==
               (offset + index % gates * op.hidden * columns) * element_size;
      };
      const bool is_input = index < gates;
      require(is_at(matrix, is_input ? Recurrent::input_weight : Recurrent::hidden_weight) &&
                  (!op.has_biases || is_at(bias, is_input ? Recurrent::input_bias : Recurrent::hidden_bias)),
              "it expects the weights of set ", set, " in another place");
    }
  }
}

/// `handle` is null for a GPU that is only described. Whether a persistent algorithm takes the sizes shows at its
/// first launch, and whether it is faster only by timing.
inline Offer offer_recurrent(const Step& step, cudnnHandle_t handle, const Policy& policy) {
  const double expected = 3.5 * roofline_microseconds(step);  // each step is a matmul and a pointwise kernel
  constexpr std::pair<cudnnRNNAlgo_t, const char*> algorithms[] = {
      {CUDNN_RNN_ALGO_STANDARD, "standard"},
      {CUDNN_RNN_ALGO_PERSIST_STATIC, "persistent"},
      {CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H, "persistent for small states"}};
  if (policy.deterministic) return decline("its RNN kernels are not known to repeat their results");
  Offer offer;
  for (const auto& [algorithm, name] : algorithms) {
    try {
      RnnRecipe recipe = rnn_recipe(step);
      recipe.algorithm = algorithm;
      const RnnDescriptors descriptors(recipe);
      require(handle != nullptr, "only a GPU can say where it expects the weights");
      require_weight_layout(handle, recipe, descriptors, element_bytes(step.ir[step.operands.front()].type));
      std::size_t reserve_bytes = 0;
      check(cudnnGetRNNTempSpaceSizes(handle, descriptors.network.get(), CUDNN_FWD_MODE_INFERENCE, descriptors.x.get(),
                                      &recipe.own_bytes, &reserve_bytes),
            "size the workspace");
      offer.candidates.push_back(
          {text("rnn, ", name), expected, [recipe] { return std::make_unique<RnnKernel>(recipe); }});
    } catch (const Error& error) {
      if (error.code() == ErrorCode::backend) offer.is_lasting = false;
      if (algorithm == CUDNN_RNN_ALGO_STANDARD) return {{}, error.what(), offer.is_lasting};
    }
    if (!policy.thorough) break;
  }
  return offer;
}

}  // namespace weft::detail::cudnn
