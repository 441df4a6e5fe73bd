// The programs' command lines.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <weft/core/data_type.hpp>

namespace models {

enum class Command { generate, resnet50 };

struct Arguments {
  std::string folder;
  std::vector<std::string> operands;  ///< Prompts or images.
  std::optional<weft::DataType> type;
  bool tunes = false;
  std::optional<std::string> logits, profile;

  // Only `generate` has these.
  std::int64_t tokens = 128;
  std::optional<std::int64_t> capacity, chunk, sequences, cache;
  std::optional<std::string> requests;
  bool prints_ids = false;
};

/// Returns the exit code. A failure is one line on stderr.
int run_main(int argc, char** argv, Command command, void (*run)(const Arguments&));

}  // namespace models
