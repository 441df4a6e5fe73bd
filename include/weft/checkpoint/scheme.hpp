// What a checkpoint's config says of its quantized layers. Which layers those are, their tensors show.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/checkpoint/name_pattern.hpp"
#include "weft/core/config.hpp"
#include "weft/graph.hpp"

namespace weft::detail {

struct QuantizationScheme {
  enum class Packing { bytes, compressed_tensors, awq, gptq, gptq_v2, gpt_oss };

  Packing packing = Packing::bytes;

  // For 4 bits.
  BlockFormat format = BlockFormat::int4;
  std::optional<std::int64_t> group = {};  ///< The columns that share a scale, unless it is all.
  bool is_symmetric = true;
  bool is_shuffled = false;  ///< If so, only a g_idx tells which group a column is in.

  // For 8 bits.
  DataType type = f8_e4m3;
  bool quantizes_inputs = true;  ///< To the same type.
  Dims block = {};               ///< Empty for a scale for each row, or one for all.
  bool has_static_inputs = false;
  Dims input_block = {};
};

struct QuantizationConfig {
  struct Target {
    std::string text;  ///< A layer's name, a class such as "Linear", or "re:" and a pattern.
    std::optional<NamePattern> pattern;
    QuantizationScheme scheme;
  };

  std::vector<Target> targets = {};               ///< The first that names or matches a layer counts.
  std::optional<QuantizationScheme> others = {};  ///< For the remaining quantized layers.

  /// Null if there is none.
  const QuantizationScheme* scheme_of(const std::string& layer) const {
    for (const Target& target : targets) {
      if (target.pattern ? target.pattern->matches(layer) : target.text == layer) return &target.scheme;
    }
    return others ? &*others : nullptr;
  }
};

/// `path` is a config.json.
WEFT_ENTRY QuantizationConfig read_quantization_config(const std::string& path);

}  // namespace weft::detail
