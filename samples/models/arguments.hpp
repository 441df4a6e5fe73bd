// A program's command line.
#pragma once

#include <cerrno>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <fstream>
#include <iostream>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <weft/weft.hpp>

#include "files.hpp"

namespace models {

/// The options are those of the usage text, where each has a line that starts "  --name" or "  --name VALUE".
class Arguments {
 public:
  Arguments(const std::vector<std::string>& words, const std::string& usage) {
    for (auto word = words.begin(); word != words.end(); ++word) {
      if (*word == "--") {
        operands.insert(operands.end(), word + 1, words.end());
        break;
      }
      if (!word->starts_with("--")) {
        operands.push_back(*word);
        continue;
      }
      const std::string heading = "\n  " + *word + ' ';
      const std::size_t line = usage.find(heading);
      if (line == std::string::npos) fail("there is no option ", *word);
      std::string& value = options_[*word];
      if (usage[line + heading.size()] == ' ') continue;
      if (word + 1 == words.end()) fail(*word, " needs a value");
      value = *++word;
    }
  }

  bool has(const std::string& name) const { return options_.contains(name); }
  const std::string& text(const std::string& name) const { return options_.at(name); }

  std::optional<std::int64_t> number(const std::string& name, std::int64_t least) const {
    if (!has(name)) return std::nullopt;
    const std::string& digits = text(name);
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc() || *end != '\0' || value < least) fail(name, " takes an integer from ", least, " up");
    return value;
  }

  std::optional<weft::DataType> type(const std::string& name) const {
    if (!has(name)) return std::nullopt;
    for (const weft::DataType each : {weft::f16, weft::bf16, weft::f32}) {
      if (to_string(each) == text(name)) return each;
    }
    fail(name, " takes f16, bf16 or f32");
  }

  std::vector<std::string> operands;

 private:
  std::map<std::string, std::string> options_;
};

/// Returns the exit code. A failure is one line on stderr.
inline int run_main(int argc, char** argv, const std::string& usage, void (*run)(const Arguments&)) {
  try {
    const Arguments arguments({argv + 1, argv + argc}, usage);
    if (arguments.has("--help") || arguments.operands.empty()) {
      std::cout << usage;
      return arguments.has("--help") ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    run(arguments);
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::cerr << "Error: " << error.what() << '\n';
    return EXIT_FAILURE;
  }
}

/// The file that an option names, if it is given.
class OutputFile {
 public:
  OutputFile(const Arguments& arguments, const std::string& option) {
    if (!arguments.has(option)) return;
    path_ = arguments.text(option);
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
