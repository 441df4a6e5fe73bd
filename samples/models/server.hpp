// Serves requests from lines of JSON as they arrive, and writes the results as lines of JSON.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <iomanip>
#include <ostream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "detokenizer.hpp"
#include "engine.hpp"
#include "request_line.hpp"
#include "streams.hpp"

namespace models {

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

class Server {
 public:
  /// `max_tokens` is for the requests that give none. `logits` gets those of each token, if it is open.
  Server(Engine& engine, const Tokenizer& tokenizer, std::int64_t max_tokens, std::ostream& results, OutputFile& logits)
      : engine_(engine), tokenizer_(tokenizer), max_tokens_(max_tokens), results_(results), logits_(logits) {}

  /// Until the input has ended, and all its requests have.
  void serve(LineReader& lines) {
    const std::int64_t longest_queue = engine_.limits().sequences + 1024;
    while (!engine_.is_idle() || lines.wait()) {
      const Clock::time_point start = Clock::now();
      while (engine_.scheduler().size() < longest_queue && lines.has_line()) admit(lines);
      engine_.step();
      if (!results_.flush()) fail("the results cannot be written");
      busy_seconds_ += seconds_since(start);
    }
  }

  std::int64_t refused() const { return refused_; }

  std::string summary() const {
    std::ostringstream text;
    text << std::fixed << std::setprecision(3) << first_token_seconds_.size() << " requests served, " << refused_
         << " refused, " << engine_.scheduler().preemptions() << " preemptions\n";
    if (first_token_seconds_.empty()) return text.str();
    std::vector<double> sorted = first_token_seconds_;
    std::ranges::sort(sorted);
    text << read_ << " tokens read and " << made_ << " made in " << busy_seconds_ << " s: " << std::setprecision(1)
         << made_ / busy_seconds_ << " tokens/s\nTime to the first token: least " << 1e3 * sorted.front()
         << " ms, median " << 1e3 * sorted[sorted.size() / 2] << " ms, most " << 1e3 * sorted.back() << " ms\n";
    return text.str();
  }

 private:
  /// What is known of a request's result.
  struct Reply {
    Json label;  // its line and id
    bool streams;
    std::int64_t prompt_tokens;
    Clock::time_point arrival;
    Detokenizer detokenizer;
    Tokens tokens = {};
    std::string text = {};
    double first_token_seconds = 0;
  };

  void admit(LineReader& lines) {
    const Clock::time_point arrival = Clock::now();
    const std::int64_t number = lines.number() + 1;
    Json label = {{"line", number}};
    try {
      reading("line " + std::to_string(number), [&] {
        const std::string text = lines.take();
        if (text.find_first_not_of(" \t") == std::string::npos) return;
        const RequestLine line(text);
        if (line.has("id")) label["id"] = line.id();
        Request request = line.request(tokenizer_, max_tokens_, number);
        if (line.has("max_tokens")) require_room(request);
        Reply reply{label, line.streams(), std::ssize(request.prompt), arrival, Detokenizer(tokenizer_)};
        engine_.submit(std::move(request),
                       [this, own = std::move(reply)](const Output& output) mutable { extend(own, output); });
      });
    } catch (const std::runtime_error& error) {
      ++refused_;
      write(label, {{"error", error.what()}});
    }
  }

  /// A count that was asked for is not lowered in silence.
  void require_room(const Request& request) const {
    const std::int64_t room = engine_.room_after(request.prompt);
    if (room < 1 || request.max_tokens <= room) return;
    fail("\"max_tokens\" is ", request.max_tokens, ", but only ", room, " fit after the prompt's ",
         request.prompt.size(), " tokens");
  }

  void extend(Reply& reply, const Output& output) {
    if (reply.tokens.empty()) reply.first_token_seconds = seconds_since(reply.arrival);
    const std::string text = reply.detokenizer.push(output);
    reply.tokens.push_back(output.token);
    reply.text += text;
    if (logits_) logits_.write(output.logits);
    if (reply.streams) write(reply.label, {{"token", output.token}, {"delta", text}});
    if (output.finish == Finish::none) return;

    write(reply.label, {{"text", reply.text},
                        {"tokens", reply.tokens},
                        {"finish_reason", output.finish == Finish::stop ? "stop" : "length"},
                        {"prompt_tokens", reply.prompt_tokens},
                        {"first_token_seconds", reply.first_token_seconds},
                        {"seconds", seconds_since(reply.arrival)}});
    read_ += reply.prompt_tokens;
    made_ += std::ssize(reply.tokens);
    first_token_seconds_.push_back(reply.first_token_seconds);
  }

  void write(const Json& label, Json result) {
    result.update(label);
    results_ << result << '\n';
  }

  Engine& engine_;
  const Tokenizer& tokenizer_;
  std::int64_t max_tokens_;
  std::ostream& results_;
  OutputFile& logits_;
  std::int64_t refused_ = 0, read_ = 0, made_ = 0;
  double busy_seconds_ = 0;
  std::vector<double> first_token_seconds_;
};

}  // namespace models
