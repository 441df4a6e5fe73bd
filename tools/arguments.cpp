// CLI11 is slow to compile, so this file alone includes it.
#include "arguments.hpp"

#include <CLI/CLI.hpp>
#include <charconv>
#include <exception>
#include <functional>
#include <iostream>
#include <type_traits>
#include <weft/core/printable.hpp>
#include <weft/version.hpp>

namespace tool {
namespace {

template <class T>
T value_of(const std::string& letters) {
  if constexpr (std::is_same_v<T, std::string>) {
    return letters;
  } else {
    T number{};
    const auto [end, error] = std::from_chars(letters.data(), letters.data() + letters.size(), number);
    if (error == std::errc() && *end == '\0') return number;
    throw CLI::ValidationError('"' + letters + "\" is not a " + (std::is_integral_v<T> ? "whole number" : "number"));
  }
}

/// An option that may be repeated.
void add_each(CLI::App& command, const char* name, const char* form, const char* help,
              const std::function<void(const std::string&)>& read) {
  command.add_option_function(name, read, help)->type_name(form)->trigger_on_parse();
}

template <class T>
void add_settings(CLI::App& command, const char* name, const char* form, const char* help,
                  std::map<std::string, T>& settings) {
  add_each(command, name, form, help, [form, &settings](const std::string& setting) {
    const std::size_t sign = setting.find('=');
    if (sign == std::string::npos) throw CLI::ValidationError('"' + setting + "\" must have the form " + form);
    settings[setting.substr(0, sign)] = value_of<T>(setting.substr(sign + 1));
  });
}

void add_file_options(CLI::App& command, Arguments& arguments) {
  command.add_option("FILE", arguments.file, "A saved graph or plan")->type_name("")->required();
  command.option_defaults()->take_last();
  add_settings(command, "--size", "RANGE=N", "The size of a range; its largest unless given", arguments.sizes);
  add_settings(command, "--input", "NAME=FILE", "An input's raw bytes; seeded random numbers unless given",
               arguments.inputs);
  add_settings(command, "--fill", "NAME=NUMBER",
               "One value for all of an input's elements; integers are 0 unless given", arguments.fills);
  add_settings(command, "--output", "NAME=FILE", "Where run writes an output's raw bytes", arguments.outputs);
  add_each(command, "--constant", "NAME", "Give an input at compile time",
           [&arguments](const std::string& name) { arguments.constants.insert(name); });
  command.add_flag("--tuned", arguments.tuned, "Time rival kernels and cuts");
  command.add_option("--save", arguments.save, "Save the plan")->type_name("FILE");
  command.add_flag("--reference", arguments.reference, "Make run use the CPU reference");
  command.add_flag("--dot", arguments.dot, "Make explain print the plan for Graphviz");
}

void describe(CLI::App& app, Arguments& arguments) {
  const auto add = [&arguments](CLI::App& parent, const char* name, Command command, const char* help) -> CLI::App& {
    return *parent.add_subcommand(name, help)->preparse_callback([&arguments, command](std::size_t /*words*/) {
      arguments.command = command;
    });
  };
  app.set_version_flag("--version", "weft " WEFT_VERSION_STRING);
  app.require_subcommand(0, 1);  // with a least of 1, CLI11 would not name a command that it does not know
  add_file_options(add(app, "run", Command::run, "Run a saved graph or plan once, and summarise its outputs"),
                   arguments);
  add_file_options(add(app, "explain", Command::explain, "Print its graph and its plan"), arguments);
  add_file_options(add(app, "bench", Command::bench, "Time a launch, and each step"), arguments);
  CLI::App& cache = add(app, "cache", Command::list_cache, "List or remove the cache's entries");
  add(cache, "list", Command::list_cache, "List them, which is the default");
  add(cache, "clear", Command::clear_cache, "Remove them");
  add(app, "doctor", Command::doctor, "Report the GPU, the libraries, and what is missing");
  // Last, or each command would inherit these.
  app.usage("Usage: weft COMMAND [OPTION...]");
  app.footer("weft COMMAND --help lists the options of a command.");
}

}  // namespace

int run_main(int count, char** words, int (*dispatch)(const Arguments&)) {
  Arguments arguments;
  CLI::App app("", "weft");
  try {
    describe(app, arguments);
    app.parse(count, words);
    if (app.get_subcommands().empty()) throw CLI::RequiredError("a command");
    return dispatch(arguments);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    std::cerr << weft::detail::text_line("weft: ", error.what()) << '\n' << app.help();
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "weft: " << weft::detail::printable(error.what(), true) << '\n';
    return 1;
  }
}

}  // namespace tool
