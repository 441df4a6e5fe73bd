// Byte-pair encoding of one word, from the "model" object of a tokenizer.json.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <queue>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "config.hpp"

namespace models {

using Tokens = std::vector<std::int32_t>;

inline std::int32_t token_of(const Json& id) { return natural(id, 1 << 24); }

class Bpe {
 public:
  explicit Bpe(const Config& model) : prefers_words_(model.get("ignore_merges", false)) {
    model.allow_only("type", {"BPE"});
    model.allow_only("byte_fallback", {false});
    model.allow_only("dropout", {0});
    for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) model.allow_only(affix, {""});
    model.each("vocab", [&](const std::string& spelling, const Json& id) {
      const std::string bytes = bytes_of(spelling);
      ids_[bytes] = token_of(id);
      bytes_[token_of(id)] = bytes;
    });
    if (!model.get<std::string>("unk_token", "").empty()) {
      for (int byte = 0; byte < 256; ++byte) {
        if (!ids_.contains({static_cast<char>(byte)}))
          model.reject("unk_token", "is not supported where a byte has no token");
      }
    }
    // A merge is a pair of strings or, in older files, one string with a space in it.
    std::size_t rank = 0;
    model.each("merges", [&](const std::string& /*index*/, const Json& merge) {
      ++rank;
      if (merge.is_array()) return add_merge(rank, merge.at(0).get<std::string>(), merge.at(1).get<std::string>());
      const auto both = merge.get<std::string>();
      add_merge(rank, both.substr(0, both.find(' ')), both.substr(both.find(' ') + 1));
    });
  }

  /// Joins neighbours for as long as a merge applies: the earliest merge first, and then from the left.
  void encode(std::string_view word, Tokens& tokens) const {
    if (const auto whole = ids_.find(std::string(word)); prefers_words_ && whole != ids_.end()) {
      return tokens.push_back(whole->second);
    }
    struct Symbol {
      std::int32_t id;  // -1 once it is part of the one before
      int previous, next;
    };
    std::vector<Symbol> symbols;
    for (const char byte : word) {
      // As in transformers, a byte that the vocabulary lacks is dropped.
      const int index = static_cast<int>(symbols.size());
      if (const auto id = ids_.find({byte}); id != ids_.end()) symbols.push_back({id->second, index - 1, index + 1});
    }
    const int end = static_cast<int>(symbols.size());
    const auto merge_at = [&](int left) -> const Merge* {
      if (left < 0 || symbols[left].next == end) return nullptr;
      const auto merge = merges_.find({symbols[left].id, symbols[symbols[left].next].id});
      return merge != merges_.end() ? &merge->second : nullptr;
    };
    using Candidate = std::pair<std::size_t, int>;  // a rank, and the left symbol
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
    const auto consider = [&](int left) {
      if (const Merge* merge = merge_at(left)) candidates.emplace(merge->rank, left);
    };
    for (int left = 0; left < end; ++left) consider(left);
    while (!candidates.empty()) {
      const auto [rank, left] = candidates.top();
      candidates.pop();
      const Merge* merge = merge_at(left);
      if (merge == nullptr || merge->rank != rank) continue;  // one of the two has changed since
      Symbol& right = symbols[symbols[left].next];
      symbols[left] = {merge->result, symbols[left].previous, right.next};
      if (right.next != end) symbols[right.next].previous = left;
      right.id = -1;
      consider(symbols[left].previous);
      consider(left);
    }
    for (int index = 0; index != end; index = symbols[index].next) tokens.push_back(symbols[index].id);
  }

  /// Nothing for a number that the vocabulary lacks: models pad theirs to a round size.
  std::string_view decode(std::int32_t token) const {
    const auto found = bytes_.find(token);
    return found != bytes_.end() ? found->second : std::string_view();
  }

 private:
  struct Merge {
    std::size_t rank;
    std::int32_t result;
  };

  /// The file spells a printable Latin-1 byte as that character, and the others as U+0100 and up, in order.
  static std::string bytes_of(std::string_view spelling) {
    static const std::map<std::string, char, std::less<>> alphabet = [] {
      std::map<std::string, char, std::less<>> letters;
      for (int byte = 0, spare = 0x100; byte < 256; ++byte) {
        const int code = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD) ? byte : spare++;
        const std::string wide = {static_cast<char>(0xC0 | code >> 6), static_cast<char>(0x80 | (code & 0x3F))};
        letters[code < 0x80 ? std::string(1, static_cast<char>(code)) : wide] = static_cast<char>(byte);
      }
      return letters;
    }();
    std::string bytes;
    for (std::string_view rest = spelling; !rest.empty();) {
      const auto letter = alphabet.find(rest.substr(0, (rest.front() & 0x80) != 0 ? 2 : 1));
      if (letter == alphabet.end()) return std::string(spelling);  // a special token, which is plain text
      bytes += letter->second;
      rest.remove_prefix(letter->first.size());
    }
    return bytes;
  }

  /// Of a pair that is listed twice, the later rank counts.
  void add_merge(std::size_t rank, const std::string& left, const std::string& right) {
    const auto id_of = [&](const std::string& spelling) {
      const auto id = ids_.find(bytes_of(spelling));
      if (id == ids_.end()) fail("the vocabulary lacks \"", spelling, '"');
      return id->second;
    };
    merges_[{id_of(left), id_of(right)}] = {rank, id_of(left + right)};
  }

  bool prefers_words_;  // whether a word in the vocabulary is one token, whatever the merges would make of it
  std::unordered_map<std::string, std::int32_t> ids_;
  std::unordered_map<std::int32_t, std::string> bytes_;
  std::map<std::pair<std::int32_t, std::int32_t>, Merge> merges_;
};

}  // namespace models
