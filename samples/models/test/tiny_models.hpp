// Folders with tiny seeded models, laid out as the hub's are.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <map>
#include <random>
#include <string>
#include <vector>

#include <weft/convert.hpp>
#include <weft/core/dims.hpp>

#include "../files.hpp"

namespace models::test {

/// A temporary folder.
class Folder {
 public:
  Folder() {
    std::string pattern = std::filesystem::temp_directory_path() / "weft-models-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) fail("cannot make ", pattern);
    path = pattern;
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() { remove_all(path); }

  Path write(const std::string& name, const std::string& bytes) const {
    std::ofstream(path / name, std::ios::binary) << bytes;
    return path / name;
  }

  Path path;
};

inline std::string safetensors(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header + data;
}

struct TinyModel {
  /// Whether the projections are rounded to the values of INT4, and whether they are stored so.
  enum class Projections { plain, rounded, packed };

  Json config;
  std::map<std::string, std::vector<std::int64_t>> shapes = {};
  Projections projections = Projections::plain;

  /// The weights are random, with sizes that keep activations near 1.
  void write(const Folder& folder) const {
    std::mt19937 generator(7);
    Json header = Json::object();
    std::string data;
    const auto add = [&](const std::string& name, const char* type, const weft::Dims& dims, const auto& elements) {
      const std::size_t start = data.size();
      data.append(reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof elements[0]);
      header[name] = {{"dtype", type}, {"shape", dims}, {"data_offsets", {start, data.size()}}};
    };
    for (const auto& [name, shape] : shapes) {
      std::int64_t count = 1;
      for (const std::int64_t size : shape) count *= size;
      const bool is_scale = shape.size() == 1 && (name.ends_with("weight") || name.ends_with("var"));
      const double spread = shape.size() == 1 ? 0.25 : std::sqrt(3.0 * shape[0] / count);
      std::vector<float> values(count);
      for (float& value : values) value = (is_scale ? 1 : 0) + spread * (generator() * 0x1p-31 - 1);
      if (projections != Projections::plain && name.ends_with("_proj.weight")) {
        constexpr float scale = 0x1p-5;
        std::vector<std::uint32_t> words(count / 8);
        for (std::int64_t at = 0; at < count; ++at) {
          const float code = std::clamp(std::round(values[at] / scale), -8.0F, 7.0F);
          values[at] = code * scale;
          words[at / 8] |= static_cast<std::uint32_t>(code + 8) << (at % 8 * 4);
        }
        if (projections == Projections::packed) {
          add(name + "_packed", "I32", {shape[0], shape[1] / 8}, words);
          add(name + "_scale", "F32", {shape[0], 1}, std::vector<float>(shape[0], scale));
          continue;
        }
      }
      std::vector<std::uint16_t> halves(count);
      weft::convert_elements(weft::f32, values.data(), weft::bf16, halves.data(), count);
      add(name, "BF16", shape, halves);
    }
    Json described = config;
    if (projections == Projections::packed) {
      described["quantization_config"] = Json::parse(R"({"quant_method": "compressed-tensors",
          "config_groups": {"all": {"targets": ["Linear"], "weights": {"num_bits": 4, "strategy": "channel"}}}})");
    }
    folder.write("config.json", described.dump());
    folder.write("model.safetensors", safetensors(header.dump(), data));
  }
};

inline TinyModel tiny_gpt2() {
  TinyModel model{Json::parse(R"({"model_type": "gpt2", "vocab_size": 259, "n_positions": 24, "n_layer": 2,
                                  "n_embd": 32, "n_head": 4})")};
  model.shapes = {{"wte.weight", {259, 32}}, {"wpe.weight", {24, 32}}, {"ln_f.weight", {32}}, {"ln_f.bias", {32}}};
  for (const std::string layer : {"h.0.", "h.1."}) {
    const auto add = [&](const char* name, const std::vector<std::int64_t>& shape) {
      model.shapes[layer + name + ".weight"] = shape;
      model.shapes[layer + name + ".bias"] = {shape.back()};
    };
    add("ln_1", {32});
    add("attn.c_attn", {32, 96});
    add("attn.c_proj", {32, 32});
    add("ln_2", {32});
    add("mlp.c_fc", {32, 128});
    add("mlp.c_proj", {128, 32});
  }
  return model;
}

/// Its heads are wider than its width implies, and its rotary pairs fall into all three of Llama 3's bands.
inline TinyModel tiny_llama() {
  TinyModel model{Json::parse(R"({"model_type": "llama", "vocab_size": 259, "max_position_embeddings": 128,
      "num_hidden_layers": 2, "hidden_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16,
      "intermediate_size": 48, "rms_norm_eps": 1e-5, "rope_theta": 100.0, "rope_scaling": {"rope_type": "llama3",
      "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}})")};
  model.shapes = {{"model.embed_tokens.weight", {259, 32}}, {"model.norm.weight", {32}}, {"lm_head.weight", {259, 32}}};
  for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
    model.shapes.insert({{layer + "input_layernorm.weight", {32}},
                         {layer + "self_attn.q_proj.weight", {64, 32}},
                         {layer + "self_attn.k_proj.weight", {32, 32}},
                         {layer + "self_attn.v_proj.weight", {32, 32}},
                         {layer + "self_attn.o_proj.weight", {32, 64}},
                         {layer + "post_attention_layernorm.weight", {32}},
                         {layer + "mlp.gate_proj.weight", {48, 32}},
                         {layer + "mlp.up_proj.weight", {48, 32}},
                         {layer + "mlp.down_proj.weight", {32, 48}}});
  }
  return model;
}

/// ResNet-50 at a sixteenth of its width.
inline TinyModel tiny_resnet() {
  TinyModel model{Json::parse(R"({"architecture": "resnet50", "num_classes": 7, "num_features": 128,
      "pretrained_cfg": {"input_size": [3, 40, 40], "crop_pct": 0.9, "interpolation": "bicubic",
                         "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.25, 0.3]}})")};
  model.shapes = {{"fc.weight", {7, 128}}, {"fc.bias", {7}}};
  const auto add = [&](const std::string& conv, const std::string& norm, int filters, int channels, int taps) {
    model.shapes[conv + ".weight"] = {filters, channels, taps, taps};
    for (const char* part : {".weight", ".bias", ".running_mean", ".running_var"})
      model.shapes[norm + part] = {filters};
  };
  add("conv1", "bn1", 4, 3, 7);
  int stage = 1, width = 4, channels = 4;
  for (const int blocks : {3, 4, 6, 3}) {
    for (int block = 0; block < blocks; ++block) {
      const std::string name = "layer" + std::to_string(stage) + '.' + std::to_string(block) + '.';
      add(name + "conv1", name + "bn1", width, channels, 1);
      add(name + "conv2", name + "bn2", width, width, 3);
      add(name + "conv3", name + "bn3", 4 * width, width, 1);
      if (block == 0) add(name + "downsample.0", name + "downsample.1", 4 * width, channels, 1);
      channels = 4 * width;
    }
    ++stage;
    width *= 2;
  }
  return model;
}

/// A tokenizer in which "abcdefg" is the tests' prompt, and the end of a text, for `tiny_llama`.
inline void write_letters(const Folder& folder) {
  folder.write("tokenizer.json", R"({"pre_tokenizer": {"type": "ByteLevel"}, "model": {"merges": [], "vocab": {
      "a": 5, "b": 200, "c": 17, "d": 258, "e": 0, "f": 99, "g": 31, "\u00c3": 70, "\u00a9": 146, "!": 50, "?": 13,
      "\u010d": 2, "\u00ef": 3}}})");
  folder.write("generation_config.json", R"({"eos_token_id": [1, 13]})");
}

/// It has few of the 256 bytes. U+0120 spells a space, U+010A a line feed, and U+00C3 U+00A9 the bytes of U+00E9.
inline Json tiny_tokenizer() {
  return Json::parse(R"({"added_tokens": [{"id": 20, "content": "<s>"}, {"id": 21, "content": "<s>>"}],
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
      "model": {"type": "BPE", "merges": ["b c", "a b", "a a", ["\u0120", "a"], "1 1", "\u00c3 \u00a9"],
                "vocab": {"a": 0, "b": 1, "c": 2, "1": 3, "\u0120": 4, "\u010a": 5, "\u00c3": 6, "\u00a9": 7, "bc": 8,
                          "ab": 9, "aa": 10, "\u0120a": 11, "11": 12, "\u00c3\u00a9": 13, "cab": 14}}})");
}

}  // namespace models::test
