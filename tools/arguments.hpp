// The program's command line.
#pragma once

#include <charconv>
#include <map>
#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <weft/graph.hpp>

namespace tool {

inline constexpr std::string_view usage = R"(Usage:
  weft run FILE [OPTION...]      Run a saved graph or plan once, and summarise its outputs
  weft explain FILE [OPTION...]  Print its graph and its plan
  weft bench FILE [OPTION...]    Time a launch, and each step
  weft cache [list | clear]      List or remove the cache's entries
  weft doctor                    Report the GPU, the libraries, and what is missing
  weft --version

Options:
  --size RANGE=N      The size of a range; its largest unless given
  --input NAME=FILE   An input's raw bytes; seeded random numbers unless given
  --fill NAME=NUMBER  One value for all of an input's elements; integers are 0 unless given
  --output NAME=FILE  Where run writes an output's raw bytes
  --constant NAME     Give an input at compile time
  --tuned             Time rival kernels and cuts
  --save FILE         Save the plan
  --reference         Make run use the CPU reference
  --dot               Make explain print the plan for Graphviz
)";

class UsageError : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// What follows run, explain or bench.
struct Arguments {
  explicit Arguments(std::span<char* const> words) {
    for (std::size_t at = 0; at < words.size(); ++at) {
      const std::string word = words[at];
      const auto value = [&]() -> std::string {
        if (++at == words.size()) throw UsageError(word + " needs a value");
        return words[at];
      };
      if (word == "--size") {
        const auto [name, size] = split(value());
        sizes[name] = number<std::int64_t>(size);
      } else if (word == "--fill") {
        const auto [name, fill] = split(value());
        fills[name] = number<double>(fill);
      } else if (word == "--input" || word == "--output") {
        const auto [name, path] = split(value());
        (word == "--input" ? inputs : outputs)[name] = path;
      } else if (word == "--constant") {
        constants.insert(value());
      } else if (word == "--save") {
        save = value();
      } else if (word == "--tuned" || word == "--reference" || word == "--dot") {
        (word == "--tuned" ? tuned : word == "--reference" ? reference : dot) = true;
      } else if (word.starts_with('-') || !file.empty()) {
        throw UsageError("unknown argument \"" + word + '"');
      } else {
        file = word;
      }
    }
    if (file.empty()) throw UsageError("the file of a graph or a plan is missing");
  }

  std::string file;
  weft::Sizes sizes;
  std::map<std::string, std::string> inputs;
  std::map<std::string, double> fills;
  std::map<std::string, std::string> outputs;
  std::set<std::string> constants;
  std::string save;
  bool tuned = false;
  bool reference = false;
  bool dot = false;

 private:
  static std::pair<std::string, std::string> split(const std::string& setting) {
    const std::size_t sign = setting.find('=');
    if (sign == std::string::npos) throw UsageError('"' + setting + "\" must have the form NAME=VALUE");
    return {setting.substr(0, sign), setting.substr(sign + 1)};
  }

  template <class T>
  static T number(const std::string& digits) {
    T parsed{};
    const std::from_chars_result result = std::from_chars(digits.data(), digits.data() + digits.size(), parsed);
    if (result.ec != std::errc() || result.ptr != digits.data() + digits.size()) {
      throw UsageError('"' + digits + "\" is not a " + (std::is_integral_v<T> ? "whole number" : "number"));
    }
    return parsed;
  }
};

}  // namespace tool
