// Reading files and JSON. Every failure is an exception whose message names the file.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <memory>
#include <new>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>
#include <weft/core/error.hpp>

namespace models {

using Json = nlohmann::json;
using Path = std::filesystem::path;

/// A `weft::Error` escapes the control characters in what it quotes of a file.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw weft::Error(weft::ErrorCode::invalid_argument, message.str());
}

/// Calls `read`, and puts `context` before the message of whatever it throws.
template <class Read>
auto reading(const std::string& context, const Read& read) {
  try {
    return read();
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();  // it starts with a code in brackets
    fail(context, ": ", message.substr(message.find("] ") + 2));
  } catch (const std::runtime_error& error) {
    fail(context, ": ", error.what());
  } catch (const std::bad_alloc&) {
    fail(context, ": the host has too little memory for it");
  }
}

/// A file's bytes, which the system pages in as they are read.
class MappedFile {
 public:
  explicit MappedFile(const Path& path) {
    std::error_code error;
    size_ = std::filesystem::file_size(path, error);
    if (error) fail(path.string(), ": ", error.message());
    if (size_ == 0) fail(path.string(), ": the file is empty");
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0) fail(path.string(), ": ", std::strerror(errno));
    void* address = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file, 0);
    const int cause = errno;
    close(file);
    if (address == MAP_FAILED) fail(path.string(), ": ", std::strerror(cause));
    data_.reset(address, [size = size_](void* mapped) { munmap(mapped, size); });
  }

  std::string_view bytes() const { return {static_cast<const char*>(data_.get()), size_}; }

 private:
  std::shared_ptr<void> data_;
  std::size_t size_;
};

/// Deep nesting is refused, since copying and printing JSON recurse.
inline Json parse_object(std::string_view text) {
  Json json = Json::parse(text, [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > 32) fail("the JSON is nested too deeply");
    return true;
  });
  if (!json.is_object()) fail("it is no JSON object");
  return json;
}

inline Json read_json(const Path& path) {
  const MappedFile file(path);
  return reading(path.string(), [&] { return parse_object(file.bytes()); });
}

/// An integer from 0 to `most`. The JSON library would convert any other number without a word.
inline std::int64_t natural(const Json& value, std::int64_t most) {
  if (!value.is_number_unsigned() || value > most || value.get<std::int64_t>() < 0) {
    fail(value.dump(), " is no integer from 0 to ", most);
  }
  return value.get<std::int64_t>();
}

}  // namespace models
