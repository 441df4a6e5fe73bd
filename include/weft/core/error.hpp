#pragma once

#include <new>
#include <stdexcept>
#include <string>
#include <string_view>

#include "weft/core/printable.hpp"
#include "weft/core/text.hpp"

namespace weft {

enum class ErrorCode {
  invalid_graph,     ///< A tensor or an op breaks a rule.
  invalid_argument,  ///< A variant pack, workspace, handle or option does not fit the graph or the plan.
  unsupported,       ///< The graph is valid, but this machine cannot run it.
  backend,           ///< CUDA, cuDNN, cuBLASLt or NVRTC failed.
  format,            ///< A saved graph or plan is damaged, or of a later version.
  io,                ///< A file cannot be read or written.
  mismatch,          ///< A saved plan is for another GPU or library version.
  out_of_memory,     ///< The host has too little memory for what the message names.
};

/// What every failure throws. The message names the tensor or op, and the cause.
/// Control characters in it are escaped. Only a backend's may have several lines, which are a compiler's log.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message)
      : std::runtime_error(detail::printable(message, code == ErrorCode::backend)), code_(code) {}

  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

/// The caller's file and line, when it is a default argument.
class SourceLocation {
 public:
  explicit constexpr SourceLocation(const char* file, int line) : file_(file), line_(line) {}

  static constexpr SourceLocation current(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return SourceLocation(file, line);
  }

  friend std::string to_string(SourceLocation where) {
    const std::string_view path = where.file_;
    return detail::text(path.substr(path.find_last_of("/\\") + 1), ':', where.line_);
  }

 private:
  const char* file_;
  int line_;
};

namespace detail {

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_with(ErrorCode code, std::initializer_list<Part> parts) {
  throw Error(code, text_of(parts));
}

template <class... Parts>
[[noreturn]] void fail(ErrorCode code, const Parts&... parts) {
  fail_with(code, {parts...});
}

/// Returns `call()`. If the host's memory runs out in it, the `Error` says for `what`, as in "the saved graph".
template <class Call, class... Parts>
decltype(auto) within_memory(const Call& call, const Parts&... what) {
  try {
    return call();
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::out_of_memory, "the host has too little memory for ", what...);
  } catch (const std::length_error&) {
    fail(ErrorCode::out_of_memory, "no host has enough memory for ", what...);
  }
}

}  // namespace detail
}  // namespace weft
