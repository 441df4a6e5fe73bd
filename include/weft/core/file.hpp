// Reading, replacing and locking whole files.
#pragma once

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "weft/core/error.hpp"

namespace weft::detail {

struct FileCloser {
  void operator()(std::FILE* file) const noexcept { std::fclose(file); }
};

using File = std::unique_ptr<std::FILE, FileCloser>;

[[noreturn]] inline void fail_on_file(std::string_view action, const std::string& path, int cause) {
  fail(ErrorCode::io, "cannot ", action, " \"", path, "\": ", std::generic_category().message(cause));
}

inline std::string read_file(const std::string& path, std::size_t max_bytes) {
  const File file(std::fopen(path.c_str(), "rbe"));
  if (!file) fail_on_file("read", path, errno);
  std::string bytes;
  char block[1 << 14];
  while (const std::size_t count = std::fread(block, 1, sizeof block, file.get())) {
    if (count > max_bytes - bytes.size()) {
      fail(ErrorCode::io, "cannot read \"", path, "\": it is larger than the limit of ", max_bytes, " bytes");
    }
    within_memory([&] { bytes.append(block, count); }, "the file \"", path, '"');
  }
  if (std::ferror(file.get()) != 0) fail_on_file("read", path, errno);
  return bytes;
}

/// Returns `call()`, and puts `path` before the message of any `Error`.
template <class Call>
auto naming_file(const std::string& path, const Call& call) {
  try {
    return within_memory(call, "its contents");
  } catch (const Error& error) {
    fail(error.code(), path, ": ", error.what());
  }
}

/// Returns `parse` of the file's bytes. Every `Error` names the file.
template <class Parse>
auto parse_file(const std::string& path, std::size_t max_bytes, const Parse& parse) {
  const std::string bytes = read_file(path, max_bytes);
  return naming_file(path, [&] { return parse(bytes); });
}

/// Ends the name of a file that `write_file` has not finished.
inline constexpr std::string_view unfinished_suffix = ".partial";

/// Writes and closes.
inline bool fill_file(File file, std::string_view bytes) {
  return file && std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size() &&
         std::fclose(file.release()) == 0;
}

/// A reader finds the old contents or the new ones, even if this process is killed or another writes at the same time.
/// A link is followed, a file keeps its permissions, and a device or a pipe is simply written to.
inline void write_file(const std::string& path, std::string_view bytes) {
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    if (!fill_file(File(std::fopen(path.c_str(), "wbe")), bytes)) fail_on_file("write", path, errno);
    return;
  }
  char resolved[PATH_MAX];
  const std::string target = exists && realpath(path.c_str(), resolved) != nullptr ? resolved : path;

  static std::atomic<unsigned> drafts = 0;
  std::string draft;
  File file;
  do {  // processes in different containers can have one id
    draft = text(target, '.', getpid(), '-', drafts++, unfinished_suffix);
    file.reset(std::fopen(draft.c_str(), "wbxe"));
  } while (!file && errno == EEXIST);
  if (!file) fail_on_file("write", path, errno);
  if (exists) fchmod(fileno(file.get()), old.st_mode & ACCESSPERMS);
  if (fill_file(std::move(file), bytes) && std::rename(draft.c_str(), target.c_str()) == 0) return;
  const int cause = errno;
  std::remove(draft.c_str());
  fail_on_file("write", path, cause);
}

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
