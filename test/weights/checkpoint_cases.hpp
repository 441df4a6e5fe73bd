// A config for each layout, and a graph that reads a checkpoint's weights back.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "weft/reference.hpp"
#include "weights/tiny_checkpoint.hpp"

namespace weft::test {

inline std::string config_group(const std::string& weights, const std::string& inputs = "null",
                                const std::string& targets = R"("Linear")") {
  return R"({"targets": [)" + targets + R"(], "weights": {)" + weights + R"(}, "input_activations": )" + inputs + '}';
}

inline std::string compressed_tensors(const std::string& groups, const std::string& more = "") {
  return R"({"quant_method": "compressed-tensors", "ignore": ["re:(?!model).*"], )" + more +
         R"("config_groups": {"first": )" + groups + "}}";
}

inline const std::string int4_groups = R"("num_bits": 4, "strategy": "group", "group_size": 64)";
inline const std::string fp8_rows = R"("type": "float", "strategy": "channel")";
inline const std::string fp8_tokens = R"({"type": "float", "strategy": "token", "dynamic": true})";

inline std::map<std::string, TinyLayout> tiny_layouts() {
  using enum TinyLayout::Kind;
  const auto one = [](const std::string& weights, const std::string& inputs = "null") {
    return compressed_tensors(config_group(weights, inputs));
  };
  const std::string fp4 = R"("num_bits": 4, "type": "float", )";
  return {
      {"floats", {floats}},
      {"fp8 static", {fp8, one(R"("type": "float")", R"({"type": "float"})"), 0, 0, false, false, true}},
      {"fp8 dynamic", {fp8, one(fp8_rows, fp8_tokens)}},
      {"fp8 weights only", {fp8, one(fp8_rows)}},
      {"fp8 in blocks",
       {fp8,
        one(R"("type": "float", "strategy": "block", "block_structure": [16, 128])",
            R"({"type": "float", "strategy": "group", "group_size": 128, "dynamic": true})"),
        16, 128}},
      {"int8", {int8, one(R"("strategy": "channel")", R"({"strategy": "token", "dynamic": true})")}},
      {"w4a16", {packed, one(int4_groups), 1, 64}},
      {"w4a16 shuffled",
       {packed, one(int4_groups + R"(, "symmetric": false, "actorder": "group")"), 1, 64, true, true}},
      {"nvfp4", {nvfp4, one(fp4 + R"("strategy": "tensor_group", "group_size": 16)", R"({"num_bits": 4})"), 1, 16}},
      {"mxfp4", {mxfp4, one(fp4 + R"("strategy": "group", "group_size": 32)"), 1, 32}},
      {"awq", {awq, R"({"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM"})", 1, 32, true}},
      {"gptq", {gptq, R"({"quant_method": "gptq", "bits": 4, "group_size": -1})"}},
      {"gptq shuffled", {gptq, R"({"quant_method": "gptq", "sym": false, "desc_act": true})", 1, 128, true, true}},
      {"gptq v2", {gptq_v2, R"({"quant_method": "gptq", "sym": false, "checkpoint_format": "gptq_v2"})", 1, 128, true}},
      {"fp8 method", {fp8, R"({"quant_method": "fp8", "activation_scheme": "static"})", 0, 0, false, false, true}},
      {"fp8 method in blocks",
       {fp8, R"({"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]})", 128, 128, false, false,
        false, ".weight_scale_inv"}}};
}

/// Its input is the identity, which every scheme quantizes exactly. So row k of a result is column k of a weight.
struct LayerProbe {
  static constexpr std::int64_t width = 192;

  using Addresses = std::map<std::string, void*>;  ///< In host memory, of all but the weights.

  explicit LayerProbe(const Checkpoint& source, DataType type = f32) : checkpoint(source), g({.io_data_type = type}) {}
  explicit LayerProbe(const std::string& folder) : LayerProbe(Checkpoint(folder)) {}

  /// Of three experts, the second gets no row. The rows come in reverse.
  std::vector<Tensor> experts(const std::vector<std::string>& names) {
    for (int row = 0; row < width; ++row) {
      integers["tokens"].push_back(width - 1 - row);
      integers["experts"].push_back(row < 70 ? 0 : 2);
    }
    integers["counts"] = {70, 0, width - 70};
    const auto input = [&](const char* name) { return g.tensor(name, {integers[name].size()}, {i32}); };
    return checkpoint.experts(g, x, names, {input("counts"), input("tokens"), input("experts")});
  }

  /// How many elements differ from those of the layers, in whose names "*" is the row's expert. Unless `run` is
  /// given, it runs the reference.
  int errors(const std::vector<Tensor>& results, const std::vector<std::string>& names, const TinyCheckpoint& source,
             const std::function<void(const Addresses&)>& run = {}) {
    std::vector<float> identity(width * width);
    for (int k = 0; k < width; ++k) identity[k * width + k] = 1;
    Addresses addresses = {{"identity", identity.data()}};
    for (auto& [name, values] : integers) addresses[name] = values.data();
    std::vector<std::vector<float>> values;
    values.reserve(results.size());
    for (const Tensor& y : results) {
      addresses[g.cast(y, f32).set_output().name()] = values.emplace_back(width * y.dim(1)).data();
    }
    if (run) {
      run(addresses);
    } else {
      VariantPack pack = checkpoint.pack(g);
      for (const auto& [name, address] : addresses) pack.set(name, address);
      reference::execute(g, pack);
    }

    const double tolerance = x.data_type() == f32 ? 1e-6 : 0x1p-7;
    int count = 0;
    for (std::size_t part = 0; part < names.size(); ++part) {
      for (int row = 0; row < width; ++row) {
        std::string name = names[part];
        if (!integers.empty()) name[name.find('*')] = static_cast<char>('0' + integers["experts"][row]);
        const auto& [weight, bias] = source.layers.at(name);
        const int k = integers.empty() ? row : integers["tokens"][row];
        for (std::size_t n = 0; n < bias.size(); ++n) {
          const double error = values.at(part).at(row * bias.size() + n) - weight[n][k] - bias[n];
          count += std::abs(error) <= tolerance * (std::abs(weight[n][k]) + bias[n]) ? 0 : 1;
        }
      }
    }
    return count;
  }

  Checkpoint checkpoint;
  Graph g;
  Tensor x = g.identity(g.tensor("identity", {width, width}, {f32}));
  std::map<std::string, std::vector<std::int32_t>> integers;
};

}  // namespace weft::test
