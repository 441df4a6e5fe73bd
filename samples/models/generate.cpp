// Continues prompts with GPT-2 or a Llama-style model: one at a time as text, or in batches as lines of JSON.
#include <cstdint>
#include <iostream>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "arguments.hpp"
#include "detokenizer.hpp"
#include "engine.hpp"
#include "gpu.hpp"
#include "server.hpp"
#include "streams.hpp"
#include "tokenizer.hpp"

namespace models {
namespace {

EngineOptions options_of(const Arguments& arguments) {
  EngineOptions options = {.type = arguments.type, .cache = arguments.cache};
  options.capacity = arguments.capacity.value_or(options.capacity);
  options.chunk = arguments.chunk.value_or(options.chunk);
  options.sequences = arguments.requests ? arguments.sequences.value_or(options.sequences) : 1;
  options.keeps_logits = arguments.logits.has_value();
  return options;
}

class Session {
 public:
  Session(const Arguments& arguments, const Path& folder)
      : limit_(arguments.tokens),
        prints_ids_(arguments.prints_ids),
        logits_(arguments.logits),
        profile_(arguments.profile),
        tokenizer_(folder / "tokenizer.json"),
        device_(open_device(arguments.tunes)),
        engine_(*device_, folder, options_of(arguments)) {
    std::cerr << "Running in " << to_string(engine_.type()) << " on " << device_->description() << ".\n";
  }

  /// Returns how many of the requests were refused.
  std::int64_t serve(LineReader& lines) {
    Server server(engine_, tokenizer_, limit_, std::cout, logits_);
    server.serve(lines);
    std::cerr << server.summary();
    return server.refused();
  }

  /// Returns how many of the lines failed.
  std::int64_t answer_each(LineReader& lines) {
    std::int64_t unanswered = 0;
    while (lines.wait()) {
      const std::string line = lines.take();
      try {
        if (!line.empty()) start(line);
      } catch (const std::runtime_error& error) {
        std::cerr << '\n' << error.what() << '\n';
        ++unanswered;
      }
      finish_answer();
    }
    return unanswered;
  }

  void answer(const std::string& text) {
    start(text);
    finish_answer();
  }

  void write_profile() {
    if (profile_) profile_.write(engine_.profile());
  }

 private:
  /// Prints the prompt, and submits it with a listener that prints the rest.
  void start(const std::string& text) {
    const Tokens prompt = tokenizer_.encode(text);
    if (prints_ids_) {
      for (const std::int32_t token : prompt) std::cout << token << ' ';
    }
    std::cout << (prints_ids_ ? "\n" : text) << (limit_ == 0 ? "\n" : "") << std::flush;
    if (limit_ == 0) return;
    Answer answer{prompt, Detokenizer(tokenizer_)};
    engine_.submit({prompt, limit_}, [this, answer](const Output& output) mutable { print(answer, output); });
  }

  void finish_answer() {
    while (!engine_.is_idle()) engine_.step();
  }

  struct Answer {
    Tokens prompt;
    Detokenizer detokenizer;
    Clock::time_point start = Clock::now();
    double first_token_seconds = 0;
    std::int64_t made = 0;
  };

  void print(Answer& answer, const Output& output) {
    const double seconds = seconds_since(answer.start);
    if (++answer.made == 1) answer.first_token_seconds = seconds;
    if (logits_) logits_.write(output.logits);
    std::cout << (prints_ids_ ? std::to_string(output.token) + ' ' : answer.detokenizer.push(output));
    if (output.finish != Finish::none) std::cout << '\n';
    if (!std::cout.flush()) fail("the text cannot be written");
    if (output.finish == Finish::none) return;

    const std::int64_t made = answer.made;
    std::cerr << answer.prompt.size() << " tokens read in " << answer.first_token_seconds << " s, " << made << " made";
    if (made > 1) std::cerr << " at " << (made - 1) / (seconds - answer.first_token_seconds) << " tokens/s";
    std::cerr << (made == engine_.room_after(answer.prompt) ? "; the sequence is at its capacity\n" : "\n");
  }

  std::int64_t limit_;
  bool prints_ids_;
  OutputFile logits_, profile_;
  Tokenizer tokenizer_;
  std::unique_ptr<Device> device_;
  Engine engine_;
};

void run(const Arguments& arguments) {
  if (arguments.requests && (!arguments.operands.empty() || arguments.prints_ids)) {
    fail("--requests goes with neither prompts nor --ids");
  }
  if (!arguments.requests && (arguments.sequences || arguments.cache)) fail("--sequences and --cache need --requests");
  std::optional<LineReader> lines;
  if (arguments.operands.empty()) lines.emplace(arguments.requests.value_or("-"));

  Session session(arguments, arguments.folder);
  for (const std::string& prompt : arguments.operands) session.answer(prompt);
  std::int64_t unanswered = 0;
  if (lines) unanswered = arguments.requests ? session.serve(*lines) : session.answer_each(*lines);
  session.write_profile();
  if (unanswered > 0) fail(unanswered, " of the lines got no answer");
}

}  // namespace
}  // namespace models

int main(int argc, char** argv) { return models::run_main(argc, argv, models::Command::generate, models::run); }
