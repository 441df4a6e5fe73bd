// Text to tokens and back, from a tokenizer.json of the byte-level BPE kind. It refuses a file of any other kind.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "bpe.hpp"
#include "regex.hpp"
#include "utf8.hpp"

namespace models {

class Tokenizer {
 public:
  explicit Tokenizer(const Path& path) : Tokenizer(Config(path)) {
    const Path settings = path.parent_path() / "tokenizer_config.json";
    if (!exists(settings)) return;
    const Config config(settings);
    for (const char* key : {"add_prefix_space", "split_special_tokens"}) config.allow_only(key, {false});
  }

  Tokens encode(std::string_view text) const {
    if (!is_utf8(text)) fail("the text is not valid UTF-8");
    Tokens tokens = before_;
    std::size_t done = 0;
    for (std::size_t at = 0; at < text.size();) {
      const auto [token, size] = added_at(text.substr(at));
      if (size == 0) {
        ++at;
        continue;
      }
      encode_plain(text.substr(done, at - done), tokens);
      tokens.push_back(token);
      done = at += size;
    }
    encode_plain(text.substr(done), tokens);
    tokens.insert(tokens.end(), after_.begin(), after_.end());
    return tokens;
  }

  /// A token's bytes, which need not be whole characters.
  std::string_view decode(std::int32_t token) const {
    const auto added = added_.find(token);
    return added != added_.end() ? added->second : bpe_.decode(token);
  }

 private:
  explicit Tokenizer(const Config& file) : bpe_(file.section("model")) {
    if (file.has("normalizer")) file.reject("normalizer", "is not supported");
    if (!add_splitters(file.section("pre_tokenizer"))) file.reject("pre_tokenizer", "does not end in \"ByteLevel\"");
    file.section("decoder").allow_only("type", {"ByteLevel"});
    if (file.has("post_processor")) add_template(file.section("post_processor"));
    for (const Config& added : file.sections("added_tokens")) {
      for (const char* option : {"lstrip", "rstrip", "single_word"}) added.allow_only(option, {false});
      added_[added.index("id")] = added.get<std::string>("content");
    }
  }

  /// Returns whether the last step is the one that turns text into bytes.
  bool add_splitters(const Config& step) {
    step.allow_only("type", {"Sequence", "ByteLevel", "Digits", "Split"});
    const auto type = step.get<std::string>("type");
    if (type == "Sequence") {
      bool yields_bytes = false;
      for (const Config& each : step.sections("pretokenizers")) {
        if (yields_bytes) step.reject("pretokenizers", "goes on after \"ByteLevel\"");
        yields_bytes = add_splitters(each);
      }
      return yields_bytes;
    }
    if (type == "Digits") {
      splitters_.emplace_back(step.get("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)");
    } else if (type == "Split") {
      step.allow_only("behavior", {"Isolated"});
      step.allow_only("invert", {false});
      const auto pattern = step.section("pattern").get<std::string>("Regex");
      splitters_.push_back(reading(step.name_of("pattern"), [&] { return Regex(pattern); }));
    } else {
      step.allow_only("add_prefix_space", {false});
      // GPT-2's words: an English ending, a run of one kind with the space before it, or white space.
      constexpr std::string_view words = R"('(?:[stmd]|re|ve|ll)| ?(?:\p{L}+|\p{N}+|[^\s\p{L}\p{N}]+)|\s+(?!\S)|\s+)";
      if (step.get("use_regex", true)) splitters_.emplace_back(words);
    }
    return type == "ByteLevel";
  }

  /// Finds the special tokens that go around every text, such as Llama 3's <|begin_of_text|>.
  void add_template(const Config& step) {
    step.allow_only("type", {"Sequence", "ByteLevel", "TemplateProcessing"});
    for (const Config& each : step.sections("processors")) add_template(each);
    Tokens* side = &before_;
    for (const Config& piece : step.sections("single")) {
      if (piece.has("Sequence")) {
        side = &after_;
        continue;
      }
      const Config special =
          step.section("special_tokens").section(piece.section("SpecialToken").get<std::string>("id"));
      special.each("ids", [&](const std::string& /*index*/, const Json& id) { side->push_back(token_of(id)); });
    }
  }

  /// The longest added token that `text` starts with, and its size, which is 0 if there is none.
  std::pair<std::int32_t, std::size_t> added_at(std::string_view text) const {
    std::pair<std::int32_t, std::size_t> longest;
    for (const auto& [token, content] : added_) {
      if (content.size() > longest.second && text.starts_with(content)) longest = {token, content.size()};
    }
    return longest;
  }

  void encode_plain(std::string_view text, Tokens& tokens) const {
    std::vector<std::string_view> words = {text};
    for (const Regex& splitter : splitters_) {
      for (const std::string_view piece : std::exchange(words, {})) splitter.split(piece, words);
    }
    for (const std::string_view word : words) bpe_.encode(word, tokens);
  }

  Bpe bpe_;
  std::vector<Regex> splitters_;
  std::map<std::int32_t, std::string> added_;
  Tokens before_, after_;
};

}  // namespace models
