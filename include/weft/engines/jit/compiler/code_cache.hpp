// Compiled kernels, cached by all that NVRTC reads. No entry can outlive a change to a kernel's source.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <utility>

#include "weft/cache/store.hpp"
#include "weft/core/digest.hpp"
#include "weft/core/log.hpp"
#include "weft/engines/jit/compiler/compiler.hpp"

namespace weft::detail::jit {

inline std::string code_key(const std::string& source, int architecture) {
  std::string key = text("NVRTC ", Nvrtc::get().version(), "; sm_", architecture, "; ", digest_of(source));
  for (const DeviceHeader* header : headers_of(source)) key += text(' ', digest_of(header->source));
  return key;
}

/// `name` tells people what the kernel is.
inline std::string cached_code(Store& store, const std::string& name, const std::string& source, int architecture) {
  const std::string key = store.is_off() ? "" : code_key(source, architecture);
  if (std::optional<std::string> code = store.is_off() ? std::nullopt : store.find(key)) return *std::move(code);
  const auto start = std::chrono::steady_clock::now();
  std::string code = compile_code(source, architecture);
  log_info(name, " is compiled in ", fixed(seconds_since(start), 3), " s");
  if (!store.is_off()) store.keep({key, text("the code of ", name, " (sm_", architecture, ')'), code});
  return code;
}

}  // namespace weft::detail::jit
