// The `weft` program. docs/tool.md describes it.
#include <exception>
#include <iostream>
#include <span>
#include <string>
#include <string_view>

#include "doctor.hpp"
#include "session.hpp"

namespace tool {
namespace {

void run(const Arguments& arguments) {
  Subject subject(arguments);
  subject.fill(arguments);
  const std::string lack = arguments.reference ? "" : why_no_gpu();
  if (!lack.empty() && !arguments.save.empty()) throw std::runtime_error("no plan can be saved: " + lack);
  if (!lack.empty()) std::cerr << "weft: running on the CPU reference, since " << lack << '\n';
  if (arguments.reference || !lack.empty()) {
    subject.run_on_reference();
  } else {
    Session(subject, arguments).run();
  }
  for (const Buffer& buffer : subject.buffers) {
    if (buffer.tensor.is_output()) std::cout << buffer.summary() << '\n';
  }
  for (const auto& [name, path] : arguments.outputs) {
    detail::write_file(path, {subject[name].bytes.data(), subject[name].bytes.size()});
  }
}

void explain(const Arguments& arguments) {
  Subject subject(arguments);
  const std::string lack = why_no_gpu();
  const bool needs_plan = arguments.dot || !arguments.save.empty();
  if (!lack.empty() && needs_plan) throw std::runtime_error("no plan can be made: " + lack);
  if (!arguments.dot) std::cout << subject.graph << '\n';
  if (subject.saved && !needs_plan) {
    std::cout << to_string(*subject.saved);
    for (const std::string& difference : lack.empty() ? subject.saved->differences() : std::vector{lack}) {
      std::cout << "It cannot be restored here: " << difference << '\n';
    }
  } else if (!lack.empty()) {
    std::cout << "There is no plan to show, since " << lack << '\n';
  } else {
    subject.fill(arguments);
    const Session session(subject, arguments);
    std::cout << (arguments.dot ? session.plan().to_dot() : to_string(session.plan()));
  }
}

void bench(const Arguments& arguments) {
  Subject subject(arguments);
  const std::string gpu = detail::current_gpu().name;
  subject.fill(arguments);
  const Session session(subject, arguments);
  std::cout << session.profile() << detail::fixed(session.microseconds(), 1) << " us for a run on " << gpu << '\n';
}

void cache(std::span<char* const> words) {
  const std::string_view action = words.empty() ? "list" : words[0];
  if (words.size() > 1 || (action != "list" && action != "clear")) throw UsageError("cache takes list or clear");
  const weft::Cache own;
  const std::vector<weft::CacheEntry> entries = own.entries();
  std::size_t bytes = 0;
  for (const weft::CacheEntry& entry : entries) {
    bytes += entry.bytes;
    if (action == "list")
      std::cout << entry.bytes << '\t' << (entry.subject.empty() ? "damaged: " + entry.path : entry.subject) << '\n';
  }
  if (action == "clear") own.clear();
  std::cout << (action == "clear" ? "Removed " : "") << entries.size() << " entries, " << bytes << " bytes, in "
            << (own.directory().empty() ? "no folder: the cache is off" : own.directory()) << '\n';
}

int dispatch(std::span<char* const> words) {
  if (words.empty()) throw UsageError("a command is missing");
  const std::string command = words[0];
  const std::span<char* const> rest = words.subspan(1);
  if (command == "run") {
    run(Arguments(rest));
  } else if (command == "explain") {
    explain(Arguments(rest));
  } else if (command == "bench") {
    bench(Arguments(rest));
  } else if (command == "cache") {
    cache(rest);
  } else if (command == "doctor" && rest.empty()) {
    return Doctor().examine() ? 0 : 1;
  } else if (command == "--help" || command == "-h") {
    std::cout << usage;
  } else if (command == "--version") {
    std::cout << "weft " WEFT_VERSION_STRING "\n";
  } else {
    throw UsageError("unknown command \"" + command + '"');
  }
  return 0;
}

}  // namespace
}  // namespace tool

int main(int count, char** words) try {
  return tool::dispatch(std::span(words, count).subspan(1));
} catch (const tool::UsageError& error) {
  std::cerr << "weft: " << error.what() << "\n\n" << tool::usage;
  return 2;
} catch (const std::exception& error) {
  std::cerr << "weft: " << error.what() << '\n';
  return 1;
}
