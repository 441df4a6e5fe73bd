// CLI11 is slow to compile, so this file alone includes it.
#include "arguments.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <exception>
#include <iostream>

#include <CLI/CLI.hpp>
#include <weft/core/error.hpp>

namespace models {
namespace {

[[noreturn]] void refuse(const std::string& message) { throw weft::Error(weft::ErrorCode::invalid_argument, message); }

/// In decimal: CLI11's own integers take 010 for 8.
template <class Target>
void add_count(CLI::App& app, const std::string& name, Target& target, std::int64_t least, const std::string& help) {
  const auto read = [name, least, &target](const std::string& digits) {
    std::int64_t count = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), count);
    if (error != std::errc() || *end != '\0' || count < least) {
      refuse(name + " takes an integer from " + std::to_string(least) + " up");
    }
    target = count;
  };
  app.add_option_function<std::string>(name, read, help)->type_name("N");
}

void add_type(CLI::App& app, Arguments& arguments, const std::string& defaults) {
  const auto read = [&arguments](const std::string& name) {
    for (const weft::DataType each : {weft::f16, weft::bf16, weft::f32}) {
      if (to_string(each) == name) arguments.type = each;
    }
    if (!arguments.type) refuse("--type takes f16, bf16 or f32");
  };
  app.add_option_function<std::string>("--type", read, "f16, bf16 or f32 (" + defaults + "; f32 on the reference)")
      ->type_name("TYPE");
}

void describe_generate(CLI::App& app, Arguments& arguments) {
  app.usage("Usage: generate [OPTION...] FOLDER [PROMPT...]");
  app.description("Continues each prompt, or else each line of the standard input, with the model in the folder.");
  app.add_option("--requests", arguments.requests,
                 "Serve the requests in this JSON-lines file instead, in batches; - is the standard input")
      ->type_name("FILE");
  add_count(app, "--tokens", arguments.tokens, 0, "Make at most this many tokens, unless a request says (128)");
  add_count(app, "--capacity", arguments.capacity, 1,
            "The most tokens in a sequence, if the model's context is no shorter (2048)");
  add_count(app, "--chunk", arguments.chunk, 1, "The most tokens in a batch (512)");
  add_count(app, "--sequences", arguments.sequences, 1, "The most requests in a batch (64)");
  add_count(app, "--cache", arguments.cache, 1,
            "The tokens that the cache holds, of all requests (32768 on a GPU; at least the capacity)");
  add_type(app, arguments, "on a GPU f16, or bf16 if the model is");
  app.add_flag("--ids", arguments.prints_ids,
               "Print numbers, not text: a line of the prompt's tokens, and a line of the new ones");
  app.add_option("--logits", arguments.logits, "Write the logits of each new token as raw f32")->type_name("FILE");
  app.add_option("--profile", arguments.profile, "Write the steps of the last batch, and their times")
      ->type_name("FILE");
}

void describe_resnet50(CLI::App& app, Arguments& arguments) {
  app.usage("Usage: resnet50 [OPTION...] FOLDER IMAGE...");
  app.description("Prints the five likeliest classes of each JPEG or PNG, by the model in the folder.");
  add_type(app, arguments, "f16 on a GPU");
  app.add_option("--logits", arguments.logits, "Write each image's logits as raw f32")->type_name("FILE");
  app.add_option("--profile", arguments.profile, "Write the plan's steps, and their times")->type_name("FILE");
}

/// Operands are left to `remaining`, since CLI11 would split a positional such as "[INST] a, b [/INST]" as a list.
std::vector<std::string> operands_of(const CLI::App& app) {
  std::vector<std::string> words = app.remaining();
  const auto mark = std::find_if(words.begin(), words.end(), [](const auto& word) { return word.starts_with("--"); });
  if (mark == words.end()) return words;
  if (*mark != "--") refuse("there is no option " + *mark);
  words.erase(mark);
  return words;
}

}  // namespace

int run_main(int argc, char** argv, Command command, void (*run)(const Arguments&)) {
  Arguments arguments;
  CLI::App app;
  try {
    app.allow_extras()->option_defaults()->take_last();
    app.set_help_flag("--help", "Print this");
    (command == Command::generate ? describe_generate : describe_resnet50)(app, arguments);
    app.add_flag("--tune", arguments.tunes, "Time rival kernels first");
    app.parse(argc, argv);

    const std::vector<std::string> operands = operands_of(app);
    if (operands.empty()) {
      std::cout << app.help();
      return EXIT_FAILURE;
    }
    arguments.folder = operands.front();
    arguments.operands.assign(operands.begin() + 1, operands.end());
    run(arguments);
    return EXIT_SUCCESS;
  } catch (const CLI::CallForHelp&) {
    std::cout << app.help();
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::cerr << "Error: " << error.what() << '\n';
    return EXIT_FAILURE;
  }
}

}  // namespace models
