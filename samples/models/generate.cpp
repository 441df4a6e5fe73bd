// Continues a prompt with GPT-2 or a Llama-style model, and streams the text.
#include <chrono>
#include <cstdint>
#include <iostream>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "arguments.hpp"
#include "generation_config.hpp"
#include "generator.hpp"
#include "gpu.hpp"
#include "streams.hpp"
#include "tokenizer.hpp"

namespace models {
namespace {

class Session {
 public:
  Session(const Arguments& arguments, const Path& folder)
      : limit_(arguments.tokens),
        prints_ids_(arguments.prints_ids),
        logits_(arguments.logits),
        profile_(arguments.profile),
        tokenizer_(folder / "tokenizer.json"),
        settings_(folder),
        device_(open_device(arguments.tunes)),
        generator_(*device_, folder,
                   {.type = arguments.type,
                    .capacity = arguments.capacity.value_or(GeneratorOptions().capacity),
                    .chunk = arguments.chunk}) {
    std::cerr << "Running in " << to_string(generator_.type()) << " on " << device_->description() << ".\n";
  }

  void answer(const std::string& text) {
    const Tokens prompt = tokenizer_.encode(text);
    if (prints_ids_) {
      for (const std::int32_t token : prompt) std::cout << token << ' ';
    }
    std::cout << (prints_ids_ ? "\n" : text) << std::flush;
    if (limit_ == 0) {
      std::cout << std::endl;
      return;
    }

    Utf8Stream stream;
    std::vector<Clock::time_point> times = {Clock::now()};  // the start, and then when each token came
    const auto print = [&](std::int32_t token) {
      times.push_back(Clock::now());
      const bool ends = settings_.ends_text(token);
      if (logits_) logits_.write(generator_.logits());
      if (prints_ids_) std::cout << token << ' ';
      if (!prints_ids_ && !ends) std::cout << stream.push(tokenizer_.decode(token));
      return std::cout.flush() && !ends;
    };
    generator_.generate(prompt, limit_, print, static_cast<bool>(logits_));
    std::cout << stream.finish() << std::endl;
    report(std::ssize(prompt), times);
  }

  void finish() {
    if (profile_) profile_.write(generator_.profile());
  }

 private:
  using Clock = std::chrono::steady_clock;

  void report(std::int64_t prompt, const std::vector<Clock::time_point>& times) const {
    using Seconds = std::chrono::duration<double>;
    const std::int64_t made = std::ssize(times) - 1;
    std::cerr << prompt << " tokens read in " << Seconds(times[1] - times[0]).count() << " s, " << made << " made";
    if (made > 1) std::cerr << " at " << (made - 1) / Seconds(times.back() - times[1]).count() << " tokens/s";
    std::cerr << (prompt + made > generator_.capacity() ? "; the sequence is at its capacity\n" : "\n");
  }

  std::int64_t limit_;
  bool prints_ids_;
  OutputFile logits_, profile_;
  Tokenizer tokenizer_;
  GenerationConfig settings_;
  std::unique_ptr<Device> device_;
  Generator generator_;
};

/// Returns how many of them failed.
int answer_lines(Session& session) {
  int unanswered = 0;
  LineReader lines(std::cin, "the standard input");
  while (const std::optional<std::string> line = lines.next()) {
    try {
      if (!line->empty()) session.answer(*line);
    } catch (const std::runtime_error& error) {
      std::cerr << '\n' << error.what() << '\n';
      ++unanswered;
    }
  }
  return unanswered;
}

void run(const Arguments& arguments) {
  Session session(arguments, arguments.folder);
  for (const std::string& prompt : arguments.operands) session.answer(prompt);
  const int unanswered = arguments.operands.empty() ? answer_lines(session) : 0;
  session.finish();
  if (unanswered > 0) fail(unanswered, " of the lines got no answer");
}

}  // namespace
}  // namespace models

int main(int argc, char** argv) { return models::run_main(argc, argv, models::Command::generate, models::run); }
