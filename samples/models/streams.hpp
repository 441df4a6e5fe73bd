// The lines that the programs read, and the files that they write.
#pragma once

#include <cerrno>
#include <cstring>
#include <fstream>
#include <istream>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "files.hpp"

namespace models {

/// The lines of a UTF-8 text, without a byte-order mark. LF, CRLF and CR each end one, and no read waits past that.
class LineReader {
 public:
  LineReader(std::istream& stream, std::string name) : stream_(stream), name_(std::move(name)) {}

  std::optional<std::string> next() {
    std::string line;
    for (char letter = 0; stream_.get(letter);) {
      const bool follows_cr = std::exchange(last_, letter) == '\r';
      if (letter == '\0') fail(name_, " has a zero byte, as UTF-16 does: save it as UTF-8");
      if (letter == '\n' && follows_cr) continue;
      if (letter == '\n' || letter == '\r') return without_mark(std::move(line));
      line += letter;
    }
    if (line.empty()) return std::nullopt;
    return without_mark(std::move(line));
  }

 private:
  /// Files that were joined have one on a later line.
  static std::string without_mark(std::string line) {
    constexpr std::string_view mark = "\xEF\xBB\xBF";
    if (line.starts_with(mark)) line.erase(0, mark.size());
    return line;
  }

  std::istream& stream_;
  std::string name_;
  char last_ = 0;
};

/// The file that an option names, if it is given.
class OutputFile {
 public:
  explicit OutputFile(const std::optional<std::string>& path) {
    if (!path) return;
    path_ = *path;
    file_.open(path_, std::ios::binary);
    if (!file_) fail(path_, ": ", std::strerror(errno));
  }

  explicit operator bool() const { return file_.is_open(); }

  /// Appends the bytes of a string or a vector.
  template <class Array>
  void write(const Array& array) {
    file_.write(reinterpret_cast<const char*>(array.data()), array.size() * sizeof(array[0]));
    if (!file_.flush()) fail(path_, ": ", std::strerror(errno));
  }

 private:
  std::string path_;
  std::ofstream file_;
};

}  // namespace models
