// A model's settings for generating text.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "bpe.hpp"
#include "config.hpp"

namespace models {

/// As in transformers, they come from one file: generation_config.json, or config.json if there is none.
/// Those of sampling and the number of tokens are left to each request.
class GenerationConfig {
 public:
  explicit GenerationConfig(const Path& folder) {
    const Path own = folder / "generation_config.json";
    const Config config(exists(own) ? own : folder / "config.json");
    for (const char* key : {"num_beams", "repetition_penalty", "encoder_repetition_penalty", "guidance_scale"}) {
      config.allow_only(key, {1});
    }
    for (const char* key :
         {"min_length", "min_new_tokens", "no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "penalty_alpha"}) {
      config.allow_only(key, {0});
    }
    config.allow_only("token_healing", {false});
    config.refuse({"bad_words_ids", "begin_suppress_tokens", "constraints", "dola_layers",
                   "exponential_decay_length_penalty", "force_words_ids", "forced_bos_token_id", "forced_eos_token_id",
                   "sequence_bias", "stop_strings", "suppress_tokens", "watermarking_config"});

    if (!config.has("eos_token_id")) return;
    config.each("eos_token_id", [&](const std::string& /*index*/, const Json& id) { ends_.insert(token_of(id)); });
  }

  bool ends_text(std::int32_t token) const { return ends_.contains(token); }

 private:
  std::set<std::int32_t> ends_;
};

}  // namespace models
