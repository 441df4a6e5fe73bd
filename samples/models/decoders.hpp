// The decoder that a config describes.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "gpt2.hpp"
#include "llama.hpp"

namespace models {

inline std::unique_ptr<Decoder> decoder_for(const Config& config) {
  config.allow_only("model_type", {"gpt2", "llama"});
  config.refuse({"per_layer_config", "transformers_weights"});
  if (config.get<std::string>("model_type") == "gpt2") return std::make_unique<Gpt2>(config);
  return std::make_unique<Llama>(config);
}

/// For these models transformers applies a window to its cache but not to a prompt, so past the window a token's
/// logits depend on where the prompt ended. Within it there is one answer.
inline void require_full_attention(const Config& config, std::int64_t capacity) {
  config.allow_only("is_causal", {true});
  if (config.has("layer_types")) {  // which overrule the windows
    return config.each("layer_types", [](const std::string& /*index*/, const Json& type) {
      if (type != "full_attention") fail(type, " is not supported");
    });
  }
  for (const char* key : {"sliding_window", "attention_chunk_size"}) {
    const std::int64_t window = config.size(key, capacity);
    if (window >= capacity) continue;
    fail(config.name_of(key), " is ", window, ", and no longer sequence is supported: give --capacity ", window);
  }
}

}  // namespace models
