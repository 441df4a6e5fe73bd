// The program's command line.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

namespace tool {

enum class Command { run, explain, bench, list_cache, clear_cache, doctor };

struct Arguments {
  Command command = Command::run;
  std::string file;
  std::map<std::string, std::int64_t> sizes;
  std::map<std::string, std::string> inputs;
  std::map<std::string, double> fills;
  std::map<std::string, std::string> outputs;
  std::set<std::string> constants;
  std::string save;
  bool tuned = false;
  bool reference = false;
  bool dot = false;
};

/// Returns the exit status: that of `dispatch`, 1 if it throws, or 2 for a wrong command line.
int run_main(int count, char** words, int (*dispatch)(const Arguments&));

}  // namespace tool
