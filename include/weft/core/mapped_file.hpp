#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "weft/core/file.hpp"

namespace weft::detail {

/// A file's bytes, which the system pages in as they are read.
struct MappedFile {
  std::shared_ptr<const void> owner;
  std::string_view bytes;

  static MappedFile of(const std::string& path) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0) fail_on_file("read", path, errno);
    if (!S_ISREG(status.st_mode)) fail(ErrorCode::io, "cannot read \"", path, "\": it is no regular file");
    const auto size = static_cast<std::size_t>(status.st_size);
    if (size == 0) return {};
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0) fail_on_file("read", path, errno);
    void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
    const int cause = errno;
    close(file);
    if (address == MAP_FAILED) fail_on_file("read", path, cause);
    return {std::shared_ptr<void>(address, [size](void* mapped) { munmap(mapped, size); }),
            {static_cast<const char*>(address), size}};
  }
};

}  // namespace weft::detail
