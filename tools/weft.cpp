// The `weft` program. docs/tool.md describes it.
#include <iostream>
#include <stdexcept>
#include <string>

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
  if (!arguments.dot) std::cout << subject.narrowed << subject.graph << '\n';
  if (!subject.stored_steps.empty() && !needs_plan) {
    std::cout << subject.stored_steps;
  } else if (subject.saved && !needs_plan) {
    std::cout << to_string(*subject.saved);
    for (const std::string& difference : lack.empty() ? subject.saved->differences() : std::vector{lack}) {
      std::cout << detail::text_line("It cannot be restored here: ", difference);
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

void cache(bool clears) {
  const weft::Cache own;
  const std::vector<weft::CacheEntry> entries = own.entries();
  std::size_t bytes = 0;
  for (const weft::CacheEntry& entry : entries) {
    bytes += entry.bytes;
    if (clears) continue;
    std::cout << entry.bytes << '\t'
              << detail::text_line(entry.subject.empty() ? "damaged: " + entry.path : entry.subject);
  }
  if (clears) own.clear();
  std::cout << (clears ? "Removed " : "") << entries.size() << " entries, " << bytes << " bytes, in "
            << (own.directory().empty() ? "no folder: the cache is off" : own.directory()) << '\n';
}

int dispatch(const Arguments& arguments) {
  switch (arguments.command) {
    case Command::run:
      run(arguments);
      break;
    case Command::explain:
      explain(arguments);
      break;
    case Command::bench:
      bench(arguments);
      break;
    case Command::list_cache:
    case Command::clear_cache:
      cache(arguments.command == Command::clear_cache);
      break;
    case Command::doctor:
      return Doctor().examine() ? 0 : 1;
  }
  return 0;
}

}  // namespace
}  // namespace tool

int main(int count, char** words) { return tool::run_main(count, words, tool::dispatch); }
