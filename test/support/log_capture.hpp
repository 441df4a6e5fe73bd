#pragma once

#include <cstdlib>
#include <fstream>
#include <string>

#include "support/scratch_folder.hpp"

namespace weft::test {

/// Turns the log on for as long as it lives, and keeps what is written.
class LogCapture {
 public:
  LogCapture() {
    setenv("WEFT_LOG_INFO", "1", 1);
    setenv("WEFT_LOG_FILE", path_.c_str(), 1);
  }
  LogCapture(const LogCapture&) = delete;
  LogCapture& operator=(const LogCapture&) = delete;
  ~LogCapture() {
    unsetenv("WEFT_LOG_INFO");
    unsetenv("WEFT_LOG_FILE");
  }

  std::string text() const {
    std::string all;
    std::ifstream file(path_);
    std::getline(file, all, '\0');
    return all;
  }

 private:
  ScratchFolder folder_;
  std::string path_ = folder_ / "log";
};

}  // namespace weft::test
