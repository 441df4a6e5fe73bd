// Assertions on what a call throws.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <functional>
#include <string>

#include "weft/core/error.hpp"

namespace weft::test {

/// `call` must throw an `Error` with `code` whose message holds `words`.
inline void check_error(ErrorCode code, const std::string& words, const std::function<void()>& call, int line) {
  CAPTURE(line, words);
  try {
    call();
    FAIL_CHECK("nothing was thrown");
  } catch (const Error& error) {
    const std::string message = error.what();
    CAPTURE(message);
    CHECK(error.code() == code);
    CHECK(message.find(words) != std::string::npos);
  }
}

}  // namespace weft::test

#define CHECK_INVALID_GRAPH(words, ...) \
  ::weft::test::check_error(            \
      ::weft::ErrorCode::invalid_graph, words, [&] { __VA_ARGS__; }, __LINE__)

#define CHECK_INVALID_ARGUMENT(words, ...) \
  ::weft::test::check_error(               \
      ::weft::ErrorCode::invalid_argument, words, [&] { __VA_ARGS__; }, __LINE__)
