// The lines that the programs read, and the files that they write.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <deque>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "files.hpp"

namespace models {

/// The lines of a UTF-8 text, without a byte-order mark. LF, CRLF and CR each end one, and no read waits past that.
class LineReader {
 public:
  /// "-" is the standard input.
  explicit LineReader(const std::string& path)
      : name_(path == "-" ? "the standard input" : path),
        file_(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (file_ < 0) fail(name_, ": ", std::strerror(errno));
  }

  LineReader(const LineReader&) = delete;
  LineReader& operator=(const LineReader&) = delete;
  ~LineReader() { close(file_); }

  /// Whether there is a line to take, after waiting for one or for the end.
  bool wait() { return fill(-1); }
  /// Whether there is one now.
  bool has_line() { return fill(0); }

  /// If it throws, the line is skipped.
  std::string take() {
    std::string line = std::move(lines_.front());
    lines_.pop_front();
    ++number_;
    if (line.find('\0') != std::string::npos) fail(name_, " has a zero byte, as UTF-16 does: save it as UTF-8");
    constexpr std::string_view mark = "\xEF\xBB\xBF";  // files that were joined have one on a later line
    if (line.starts_with(mark)) line.erase(0, mark.size());
    return line;
  }

  /// Of the line that was last taken, from 1.
  std::int64_t number() const { return number_; }

 private:
  bool fill(int timeout) {
    pollfd wanted = {file_, POLLIN, 0};
    while (lines_.empty() && !has_ended_ && poll(&wanted, 1, timeout) != 0) {
      std::array<char, 1 << 16> bytes;
      const ssize_t count = read(file_, bytes.data(), bytes.size());
      if (count < 0) fail(name_, ": ", std::strerror(errno));
      has_ended_ = count == 0;
      for (const char letter : std::string_view(bytes.data(), count)) add(letter);
      if (has_ended_ && !started_.empty()) add('\n');
    }
    return !lines_.empty();
  }

  void add(char letter) {
    const bool follows_cr = std::exchange(last_, letter) == '\r';
    if (letter == '\n' && follows_cr) return;
    if (letter == '\n' || letter == '\r') return lines_.push_back(std::exchange(started_, {}));
    started_ += letter;
  }

  std::string name_;
  int file_;
  std::deque<std::string> lines_;
  std::string started_;
  char last_ = 0;
  bool has_ended_ = false;
  std::int64_t number_ = 0;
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
