// The frequencies of a rotary embedding, from a config.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <vector>

#include "config.hpp"

namespace models {

/// The angle by which each pair of a head turns from one position to the next.
inline std::vector<float> rope_frequencies(const Config& config, std::int64_t head) {
  // transformers 5 renamed this object. Where a config has both, it takes the one with the old name, whole.
  const char* name = config.is_set("rope_scaling") ? "rope_scaling" : "rope_parameters";
  const Config rope = config.section(name);
  rope.refuse({"full_attention", "sliding_attention"});  // settings for each kind of layer
  const double base = rope.positive("rope_theta", config.positive("rope_theta", 10000));
  const char* type_key = rope.has("rope_type") ? "rope_type" : "type";
  rope.allow_only(type_key, {"default", "llama3"});
  for (const Config* each : {&config, &rope}) each->allow_only("partial_rotary_factor", {1});

  std::vector<float> frequencies(head / 2);
  for (std::int64_t pair = 0; pair < head / 2; ++pair) frequencies[pair] = std::pow(base, -2.0 * pair / head);
  if (rope.get<std::string>(type_key, "default") == "default") return frequencies;

  // Llama 3 slows the pairs that turn only a few times over the context that it was first trained on.
  const double factor = rope.positive("factor");
  const double few = rope.positive("low_freq_factor");
  const double many = rope.positive("high_freq_factor");
  const char* context_key = "original_max_position_embeddings";
  const double context =
      config.positive(context_key, rope.positive(context_key, config.positive("max_position_embeddings")));
  if (many <= few) rope.reject("high_freq_factor", "is not above \"low_freq_factor\"");
  for (float& frequency : frequencies) {
    const double turns = context * frequency / (2 * std::numbers::pi);
    frequency *= std::lerp(1 / factor, 1.0, std::clamp((turns - few) / (many - few), 0.0, 1.0));
  }
  return frequencies;
}

}  // namespace models
