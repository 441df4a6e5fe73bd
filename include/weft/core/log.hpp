// Logging, switched on by WEFT_LOG_INFO=1 and sent to WEFT_LOG_FILE: a path, `stdout` or `stderr`.
#pragma once

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>
#include <string_view>

#include "weft/core/printable.hpp"

namespace weft::detail {

inline double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Read on each use, so that a change after start-up counts. cudnn-frontend's variable stands in for ours.
inline std::string_view log_setting(const char* ours, const char* frontends) {
  for (const char* name : {ours, frontends}) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return {};
}

inline bool logging() {
  const std::string_view level = log_setting("WEFT_LOG_INFO", "CUDNN_FRONTEND_LOG_INFO");
  return !level.empty() && level != "0";
}

/// A file that cannot be opened sends the line to stderr: logging never fails a call.
inline void write_log(const std::string& line) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const std::string target(log_setting("WEFT_LOG_FILE", "CUDNN_FRONTEND_LOG_FILE"));
  const bool is_path = !target.empty() && target != "stdout" && target != "stderr";
  std::FILE* file = is_path ? std::fopen(target.c_str(), "a") : nullptr;
  std::FILE* console = target == "stdout" ? stdout : stderr;
  std::FILE* stream = file != nullptr ? file : console;
  std::fprintf(stream, "[weft] %s\n", line.c_str());
  std::fflush(stream);
  if (file != nullptr) std::fclose(file);
}

template <class... Parts>
void log_info(const Parts&... parts) {
  if (logging()) write_log(printable(text(parts...)));
}

/// For a listing, such as a printed graph or plan, which has escaped the line breaks in its names.
template <class... Parts>
void log_listing(const Parts&... parts) {
  if (logging()) write_log(printable(text(parts...), true));
}

}  // namespace weft::detail
