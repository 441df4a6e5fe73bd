// Reading the "quantization_config" of a config.json.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/checkpoint/scheme.hpp"
#include "weft/core/file.hpp"
#include "weft/json/document.hpp"

namespace weft::detail {

/// An object of settings, in which null counts as absent.
class QuantizationSettings {
 public:
  explicit QuantizationSettings(JsonReader in) : in_(std::move(in)) {}

  std::optional<JsonReader> find(std::string_view key) const {
    const std::optional<JsonReader> found = in_.find(key);
    return found && !found->json().is_null() ? found : std::nullopt;
  }

  JsonReader operator[](std::string_view key) const { return in_[key]; }

  bool flag(std::string_view key, bool otherwise) const { return find(key) ? in_[key].boolean() : otherwise; }

  /// One of the `supported` values, of which the first is the default. The case of letters does not matter.
  Json choice(std::string_view key, std::initializer_list<Json> supported) const {
    if (!find(key)) return *supported.begin();
    std::string given = in_[key].json().dump();
    for (char& letter : given) letter += letter >= 'A' && letter <= 'Z' ? 'a' - 'A' : 0;
    std::vector<std::string> known;
    for (const Json& value : supported) {
      if (known.emplace_back(value.dump()) == given) return value;
    }
    refuse(key, "; Weft reads ", joined(known, ", "));
  }

  /// A positive multiple of `step`.
  static std::int64_t size(const JsonReader& in, std::int64_t step) {
    const std::int64_t number = in.integer(1, max_elements);
    if (number % step == 0) return number;
    fail(ErrorCode::unsupported, in.path(), ": ", number, " is not supported; Weft reads multiples of ", step);
  }

  /// Any other key must be null, false or empty.
  void allow_only(std::initializer_list<std::string_view> known) const {
    for (const std::string& key : in_.keys()) {
      const Json& value = in_[key].json();
      if (!value.empty() && value != false && std::find(known.begin(), known.end(), key) == known.end()) refuse(key);
    }
  }

  template <class... Parts>
  [[noreturn]] void refuse(std::string_view key, const Parts&... cause) const {
    fail(ErrorCode::unsupported, in_.path(), '.', JsonReader::excerpt(key), ": ",
         find(key) ? JsonReader::excerpt(in_[key].json().dump()) : "null", " is not supported", cause...);
  }

 private:
  JsonReader in_;
};

inline std::optional<std::int64_t> read_group_size(const QuantizationSettings& in) {
  if (!in.find("group_size")) return 128;
  if (in["group_size"].integer() == -1) return std::nullopt;
  return QuantizationSettings::size(in["group_size"], 32);
}

/// The kernels for 8 bits take no other blocks.
inline Dims read_weight_block(const JsonReader& in) {
  const std::vector<JsonReader> sizes = in.items(2);
  if (sizes.size() != 2) in.reject("it must have 2 entries");
  return {QuantizationSettings::size(sizes[0], 8), QuantizationSettings::size(sizes[1], 128)};
}

/// AWQ's config is an extension of GPTQ's. Most keys only say how the weights were found, or pick a library's kernel.
inline QuantizationScheme read_awq_or_gptq(const QuantizationSettings& in, bool is_awq) {
  using enum QuantizationScheme::Packing;
  // clang-format off
  in.allow_only({"quant_method", "bits", "group_size", "sym", "zero_point", "version", "format", "checkpoint_format",
                 "pack_dtype", "desc_act", "act_group_aware", "hyb_act", "static_groups", "true_sequential", "lm_head",
                 "damp_percent", "damp_auto_increment", "mse", "meta", "method", "dataset", "tokenizer", "batch_size",
                 "pad_token_id", "model_seqlen", "model_name_or_path", "model_file_base_name", "cache_block_outputs",
                 "modules_to_not_convert", "modules_in_block_to_quantize", "block_name_to_quantize",
                 "module_name_preceding_first_block", "backend", "use_exllama", "disable_exllama", "exllama_config",
                 "use_cuda_fp16", "max_input_length", "do_fuse", "fuse_max_seq_len", "modules_to_fuse"});
  // clang-format on
  in.choice("bits", {4});
  in.choice("pack_dtype", {"int32"});
  if (is_awq) {
    for (const char* key : {"version", "format", "checkpoint_format"}) in.choice(key, {"gemm"});
    in.choice("zero_point", {true});
    if (in.find("backend") && in["backend"].json() == "llm-awq") in.refuse("backend");
    return {.packing = awq, .group = read_group_size(in), .is_symmetric = false};
  }
  const Json format = in.choice(in.find("checkpoint_format") ? "checkpoint_format" : "format", {"gptq", "gptq_v2"});
  return {.packing = format == "gptq" ? gptq : gptq_v2,
          .group = read_group_size(in),
          .is_symmetric = in.flag("sym", true),
          .is_shuffled = in.flag("desc_act", false) && !in.flag("static_groups", false)};
}

inline QuantizationScheme read_fp8(const QuantizationSettings& in) {
  in.allow_only({"quant_method", "activation_scheme", "weight_block_size", "fmt", "scale_fmt", "expert_dtype",
                 "modules_to_not_convert", "modules_to_convert", "ignored_layers", "kv_cache_scheme", "dequantize"});
  in.choice("fmt", {"e4m3"});
  in.choice("scale_fmt", {"float", "ue8m0"});
  in.choice("expert_dtype", {"fp8"});
  QuantizationScheme scheme{.has_static_inputs = in.choice("activation_scheme", {"dynamic", "static"}) == "static"};
  if (in.find("weight_block_size")) scheme.block = read_weight_block(in["weight_block_size"]);
  if (!scheme.block.empty() && !scheme.has_static_inputs) scheme.input_block = {scheme.block[1]};
  return scheme;
}

/// The "weights" or "input_activations" of a group of compressed-tensors.
inline QuantizationSettings read_quantization_args(const QuantizationSettings& group, std::string_view key) {
  QuantizationSettings in(group[key]);
  in.allow_only({"num_bits", "type", "symmetric", "strategy", "group_size", "block_structure", "dynamic", "actorder",
                 "scale_dtype", "zp_dtype", "observer", "observer_kwargs"});
  return in;
}

inline QuantizationScheme read_8_bit_group(const QuantizationSettings& group, const QuantizationSettings& weights) {
  const Json type = weights.choice("type", {"int", "float"});
  QuantizationScheme scheme{.type = type == "int" ? i8 : f8_e4m3};
  weights.choice("symmetric", {true});
  if (weights.choice("strategy", {"tensor", "channel", "block"}) == "block") {
    scheme.block = read_weight_block(weights["block_structure"]);
  }
  if (!group.find("input_activations")) {
    if (scheme.type == i8 || !scheme.block.empty())
      group.refuse("input_activations", " with weights in INT8, or in blocks of FP8");
    scheme.quantizes_inputs = false;
    return scheme;
  }
  const QuantizationSettings inputs = read_quantization_args(group, "input_activations");
  inputs.choice("num_bits", {8});
  inputs.choice("type", {type});
  inputs.choice("symmetric", {true});
  scheme.has_static_inputs = inputs.choice("dynamic", {false, true}) == false;
  if (scheme.has_static_inputs) {
    inputs.choice("strategy", {"tensor"});
  } else if (inputs.choice("strategy", {"tensor", "token", "group"}) == "group") {
    scheme.input_block = {QuantizationSettings::size(inputs["group_size"], 128)};
  }
  return scheme;
}

inline QuantizationScheme read_4_bit_group(const QuantizationSettings& group, const QuantizationSettings& weights) {
  QuantizationScheme scheme{.packing = QuantizationScheme::Packing::compressed_tensors};
  const bool is_float = weights.choice("type", {"int", "float"}) == "float";
  if (group.find("input_activations")) {  // Those in FP4 stay in 16 bits.
    if (!is_float) group.refuse("input_activations", " with integer weights of 4 bits");
    read_quantization_args(group, "input_activations").choice("num_bits", {4});
  }
  if (is_float) {
    weights.choice("symmetric", {true});
    const bool is_nvfp4 = weights.choice("strategy", {"group", "tensor_group"}) == "tensor_group";
    scheme.format = is_nvfp4 ? BlockFormat::nvfp4 : BlockFormat::mxfp4;
    scheme.group = info(scheme.format).block_size;
    weights.choice("group_size", {*scheme.group});
    return scheme;
  }
  scheme.is_symmetric = weights.flag("symmetric", true);
  const Json order = weights.choice("actorder", {false, "weight", "static", true, "group", "dynamic"});
  scheme.is_shuffled = order == true || order == "group" || order == "dynamic";
  if (weights.choice("strategy", {"group", "channel"}) == "group") scheme.group = read_group_size(weights);
  return scheme;
}

inline QuantizationScheme read_config_group(const QuantizationSettings& group, const QuantizationSettings& whole) {
  group.allow_only({"targets", "weights", "input_activations", "format"});
  if (!group.find("weights")) group.refuse("weights");
  const QuantizationSettings weights = read_quantization_args(group, "weights");
  weights.choice("dynamic", {false});
  const QuantizationSettings& stored = group.find("format") ? group : whole;
  if (weights.choice("num_bits", {8, 4}) == 8) {
    QuantizationScheme scheme = read_8_bit_group(group, weights);
    stored.choice("format", {"float-quantized", "int-quantized", "naive-quantized", "mixed-precision"});
    return scheme;
  }
  stored.choice("format", {"pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mixed-precision"});
  return read_4_bit_group(group, weights);
}

inline QuantizationConfig read_compressed_tensors(const QuantizationSettings& in) {
  in.allow_only({"quant_method", "config_groups", "format", "ignore", "quantization_status", "kv_cache_scheme",
                 "global_compression_ratio", "version", "sparsity_config"});
  if (const auto sparsity = in.find("sparsity_config")) QuantizationSettings(*sparsity).choice("format", {"dense"});
  if (!in.find("config_groups")) return {};
  const JsonReader groups = in["config_groups"];
  const std::vector<std::string> names = groups.keys();
  if (names.size() == 1) return {.others = read_config_group(QuantizationSettings(groups[names.front()]), in)};

  // As in compressed-tensors: names, then patterns in alphabetical order, then the class.
  std::map<std::pair<bool, std::string>, QuantizationConfig::Target> ordered;
  QuantizationConfig config;
  for (const std::string& name : names) {
    const QuantizationScheme scheme = read_config_group(QuantizationSettings(groups[name]), in);
    for (const JsonReader& target : groups[name]["targets"].items()) {
      const std::string& words = target.string();
      std::optional<NamePattern> pattern;
      if (words.starts_with("re:")) pattern = naming_file(target.path(), [&] { return NamePattern(words.substr(3)); });
      if (words == "Linear") config.others = scheme;
      ordered[{pattern.has_value(), words}] = {words, pattern, scheme};
    }
  }
  for (auto& [key, target] : ordered) config.targets.push_back(std::move(target));
  return config;
}

// NOLINTNEXTLINE(misc-definitions-in-headers): it is inline unless a single source file includes this header.
WEFT_ENTRY QuantizationConfig read_quantization_config(const std::string& path) {
  return parse_file(path, max_file_bytes, [](std::string_view source) -> QuantizationConfig {
    const Json document = parse_document(source);
    const QuantizationSettings model((JsonReader(document)));
    const auto found = model.find(model.find("quantization_config") ? "quantization_config" : "compression_config");
    if (!found || found->json().empty()) return {};
    const QuantizationSettings in(*found);
    if (!in.find("quant_method")) in.refuse("quant_method");
    const Json method = in.choice("quant_method", {"compressed-tensors", "awq", "gptq", "fp8", "mxfp4"});
    if (method == "compressed-tensors") return read_compressed_tensors(in);
    if (method == "fp8") return {.others = read_fp8(in)};
    if (method != "mxfp4") return {.others = read_awq_or_gptq(in, method == "awq")};
    in.allow_only({"quant_method", "modules_to_not_convert", "dequantize"});
    return {.others = QuantizationScheme{.packing = QuantizationScheme::Packing::gpt_oss}};
  });
}

}  // namespace weft::detail
