// Continues a prompt with GPT-2 or a Llama-style model, and streams the text.
#include <chrono>
#include <cstdint>
#include <iostream>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "arguments.hpp"
#include "generator.hpp"
#include "gpu.hpp"
#include "tokenizer.hpp"

namespace models {
namespace {

constexpr const char* usage = R"(Usage: generate [OPTION...] FOLDER [PROMPT...]
Continues each prompt, or else each line of the standard input, with the model in the folder.

  --tokens N       Make at most this many tokens (128)
  --capacity N     The most tokens in a sequence, if the model's context is no shorter (2048)
  --chunk N        The prompt's tokens in one launch (128 on a GPU, 16 on the reference)
  --type TYPE      f16, bf16 or f32 (on a GPU f16, or bf16 if the model is; f32 on the reference)
  --tune           Time rival kernels first
  --ids            Print numbers, not text: a line of the prompt's tokens, and a line of the new ones
  --logits FILE    Write the logits of each new token as raw f32
  --profile FILE   Write the steps of decoding, and their times
  --help           Print this
)";

/// The tokens with which the model ends a text.
std::set<std::int32_t> end_tokens(const Path& folder) {
  std::set<std::int32_t> tokens;
  for (const char* name : {"config.json", "generation_config.json"}) {
    if (!exists(folder / name)) continue;
    const Config config(folder / name);
    if (!config.has("eos_token_id")) continue;
    config.each("eos_token_id", [&](const std::string& /*index*/, const Json& id) { tokens.insert(token_of(id)); });
  }
  return tokens;
}

class Session {
 public:
  Session(const Arguments& arguments, const Path& folder)
      : limit_(arguments.number("--tokens", 0).value_or(128)),
        prints_ids_(arguments.has("--ids")),
        logits_(arguments, "--logits"),
        profile_(arguments, "--profile"),
        tokenizer_(folder / "tokenizer.json"),
        end_tokens_(end_tokens(folder)),
        device_(open_device(arguments.has("--tune"))),
        generator_(*device_, folder,
                   {.type = arguments.type("--type"),
                    .capacity = arguments.number("--capacity", 1).value_or(GeneratorOptions().capacity),
                    .chunk = arguments.number("--chunk", 1)}) {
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
      const bool ends = end_tokens_.contains(token);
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
  std::set<std::int32_t> end_tokens_;
  std::unique_ptr<Device> device_;
  Generator generator_;
};

void run(const Arguments& arguments) {
  Session session(arguments, arguments.operands.front());
  for (std::size_t index = 1; index < arguments.operands.size(); ++index) session.answer(arguments.operands[index]);
  int unanswered = 0;
  for (std::string line; arguments.operands.size() == 1 && std::getline(std::cin, line);) {
    try {
      if (!line.empty()) session.answer(line);
    } catch (const std::runtime_error& error) {
      std::cerr << '\n' << error.what() << '\n';
      ++unanswered;
    }
  }
  session.finish();
  if (unanswered > 0) throw std::runtime_error(std::to_string(unanswered) + " of the lines got no answer");
}

}  // namespace
}  // namespace models

int main(int argc, char** argv) { return models::run_main(argc, argv, models::usage, models::run); }
