// A request's new tokens as text, in whole characters.
#pragma once

#include <string>

#include "request.hpp"
#include "tokenizer.hpp"
#include "utf8.hpp"

namespace models {

class Detokenizer {
 public:
  explicit Detokenizer(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  /// The text that this token completes, which may be none. A token that stops the request adds none of its own.
  std::string push(const Output& output) {
    std::string text = output.finish == Finish::stop ? "" : stream_.push(tokenizer_.decode(output.token));
    if (output.finish != Finish::none) text += stream_.finish();
    return text;
  }

 private:
  const Tokenizer& tokenizer_;
  Utf8Stream stream_;
};

}  // namespace models
