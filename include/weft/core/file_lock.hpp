// Taking turns with other processes.
#pragma once

#include <sys/file.h>

#include <cerrno>
#include <cstdio>
#include <string>

#include "weft/core/file.hpp"

namespace weft::detail {

/// Waits for an exclusive `flock` on `path`, which it creates if need be. Closing the result releases it.
inline File locked_file(const std::string& path) {
  File file(std::fopen(path.c_str(), "ae"));
  if (!file) fail_on_file("lock", path, errno);
  while (flock(fileno(file.get()), LOCK_EX) != 0) {
    if (errno != EINTR) fail_on_file("lock", path, errno);
  }
  return file;
}

}  // namespace weft::detail
