// Batches of requests, on tiny models.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdint>
#include <map>
#include <random>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "../gpu.hpp"
#include "../server.hpp"
#include "running.hpp"
#include "tiny_models.hpp"

namespace models::test {
namespace {

using Catch::Matchers::ContainsSubstring;

/// Short and long ones, greedy and with each filter. The longest fills 24 positions.
std::vector<Request> mixed_requests() {
  std::vector<Request> requests = {{Tokens(3), 9},
                                   {Tokens(1), 12, {.temperature = 1, .seed = 1}},
                                   {Tokens(11), 7, {.temperature = 0.7F, .top_k = 5, .seed = 2}},
                                   {Tokens(21), 9},
                                   {Tokens(4), 1},
                                   {Tokens(6), 8, {.temperature = 1.5F, .top_p = 0.6F, .seed = -3}},
                                   {Tokens(2), 10, {.temperature = 1, .min_p = 0.2F, .seed = 1LL << 40}}};
  std::mt19937 random(1);
  for (Request& request : requests) std::ranges::generate(request.prompt, [&] { return random() % 259; });
  return requests;
}

TEST_CASE("requests in a batch match their runs alone", "[serving]") {
  const Folder folder;
  GENERATE(tiny_gpt2(), tiny_llama()).write(folder);
  const auto device = open_device();
  const std::vector<Request> requests = mixed_requests();
  const EngineOptions base = {.type = weft::f32, .capacity = 24, .page_size = 4, .keeps_logits = true};
  const auto with = [&](std::int64_t sequences, std::int64_t chunk, std::int64_t cache, bool overlaps) {
    EngineOptions options = base;
    options.sequences = sequences;
    options.chunk = chunk;
    options.cache = cache;
    options.overlaps = overlaps;
    return options;
  };

  // One of the tokens in the middle of an answer stops requests.
  Engine probe(*device, folder.path, with(1, 24, 24, false));
  folder.write("generation_config.json", Json{{"eos_token_id", answer_alone(probe, requests[1]).tokens[8]}}.dump());
  Engine single(*device, folder.path, with(1, 24, 24, false));
  std::vector<Answer> alone(requests.size());
  std::ranges::transform(requests, alone.begin(), [&](const Request& each) { return answer_alone(single, each); });
  REQUIRE(alone[1].finish == Finish::stop);

  for (const EngineOptions& options : {with(8, 64, 192, false), with(3, 5, 72, true), with(6, 7, 24, true)}) {
    CAPTURE(options.sequences, options.chunk, *options.cache);
    Engine engine(*device, folder.path, options);
    std::vector<Answer> answers(requests.size());
    for (std::size_t at = 0; at < requests.size(); ++at) {
      engine.submit(requests[at], recorder(answers[at]));
      if (at >= 3) engine.step();  // so that the last ones join a batch under way
    }
    while (!engine.is_idle()) engine.step();
    CHECK((engine.scheduler().preemptions() > 0) == (options.cache == 24));
    for (std::size_t at = 0; at < requests.size(); ++at) {
      CAPTURE(at);
      CHECK(answers[at].tokens == alone[at].tokens);
      CHECK(answers[at].finish == alone[at].finish);
      CHECK_THAT(answers[at].logits, near(alone[at].logits, 1e-4));
    }
  }
}

TEST_CASE("each draw follows its request's settings, seed and count of tokens", "[serving]") {
  const Folder folder;
  tiny_llama().write(folder);
  const auto device = open_device();
  Engine engine(*device, folder.path, {.type = weft::f32, .capacity = 24, .keeps_logits = true});
  for (const Request& request : mixed_requests()) {
    const Answer answer = answer_alone(engine, request);
    const std::int64_t count = std::ssize(answer.tokens);
    const Sampling& wanted = request.sampling;
    weft::Graph g;
    const Tensor logits = g.tensor("logits", {count, 259});
    const Tensor index = g.pointwise(weft::PointwiseMode::gen_index, g.reshape(g.slice(logits, 1, 0, 1), {count}));
    const weft::SamplingOptions filters = {wanted.temperature, wanted.top_k, wanted.top_p, wanted.min_p};
    const Tensor drawn = g.sample(logits, wanted.seed, index, filters).set_output();
    Tokens expected(count);
    weft::reference::execute(g, {{logits, answer.logits.data()}, {drawn, expected.data()}});
    CHECK(answer.tokens == expected);
  }
}

TEST_CASE("the scheduler keeps its limits, shares no slot, and ends every request", "[serving]") {
  std::mt19937 random(2);
  const auto up_to = [&](std::int64_t most) { return static_cast<std::int64_t>(1 + random() % most); };
  for (int trial = 0; trial < 200; ++trial) {
    Limits limits = {up_to(30), up_to(6), up_to(12), up_to(5), 0};
    limits.pages = limits.table_width() + up_to(6) - 1;
    Scheduler scheduler(limits);
    std::int64_t draws = 0;
    for (std::int32_t name = 0; name < 10; ++name) {  // which is each of its tokens
      const std::int64_t length = up_to(limits.capacity);
      const Request request = {Tokens(length, name), up_to(limits.capacity + 1 - length)};
      scheduler.add(request, {});
      draws += request.max_tokens;
    }
    std::map<std::int64_t, std::pair<std::int32_t, std::int32_t>> cache;  // a token and its position, by slot
    bool is_right = true;
    for (int step = 0; step < 3000 && scheduler.size() > 0; ++step) {
      const Batch batch = scheduler.next();
      is_right &= std::ssize(batch.tokens) <= limits.chunk && std::ssize(batch.lengths) <= limits.sequences;
      for (std::size_t row = 0; row < batch.tokens.size(); ++row) {
        is_right &= batch.slots[row] < limits.pages * limits.page_size;
        cache[batch.slots[row]] = {batch.tokens[row], batch.positions[row]};
      }
      for (std::size_t run = 0; run < batch.lengths.size(); ++run) {
        for (std::int32_t position = 0; position < batch.lengths[run]; ++position) {
          const std::int64_t page = batch.page_table[run * limits.table_width() + position / limits.page_size];
          is_right &= cache[page * limits.page_size + position % limits.page_size] ==
                      std::pair(batch.tokens[batch.offsets[run]], position);
        }
      }
      for (const Draw& draw : batch.draws) draw.sequence->tokens.back() = draw.sequence->tokens.front();
      draws -= std::ssize(batch.draws);
    }
    CAPTURE(trial, draws);
    REQUIRE((is_right && draws == 0 && scheduler.size() == 0));
  }
}

/// The tiny Llama, which continues "abcdefg" with the two bytes of U+00E9, half a character, "!", and its last token.
struct Served {
  explicit Served(const std::string& requests) {
    const Folder folder;
    tiny_llama().write(folder);
    write_letters(folder);
    Reference device;
    Engine engine(device, folder.path, {.capacity = 16, .page_size = 4});
    const Tokenizer tokenizer(folder.path / "tokenizer.json");
    std::stringstream text;
    OutputFile logits({});
    Server server(engine, tokenizer, 100, text, logits);
    LineReader lines(folder.write("requests", requests));
    server.serve(lines);
    summary = server.summary();
    for (std::string line; std::getline(text, line);) {
      const Json result = Json::parse(line);
      results[result["line"]].push_back(result);
    }
  }

  std::map<int, std::vector<Json>> results;  ///< By line.
  std::string summary;
};

TEST_CASE("results are lines of JSON, with text in whole characters", "[serving]") {
  Served served(
      "\uFEFF"
      R"({"id": "first", "prompt": "abcdefg", "stream": true})"
      "\r\n\r\n \t\r\n"
      R"({"id": 7, "prompt": [5, 200, 17, 258, 0, 99, 31], "max_tokens": 3.0, "seed": null})"
      "\r\n"
      R"({"prompt": "abcdefg", "ignore_eos": true})"
      "\r\n"
      R"({"prompt": "abcdefg", "seed": 7, "top_k": -1})"
      "\r\n"
      R"({"prompt": "abcdefg", "temperature": 1})"
      "\r\n"
      R"({"prompt": "abcdefg", "temperature": 1})");
  auto& results = served.results;
  REQUIRE(results.size() == 6);
  const Json whole = results[1].back();
  CHECK(whole["id"] == "first");
  CHECK(whole["text"] == "\u00E9\uFFFD!");
  CHECK(whole["tokens"] == Json{70, 146, 70, 50, 13});
  CHECK((whole["finish_reason"] == "stop" && whole["prompt_tokens"] == 7));
  CHECK((whole["first_token_seconds"] > 0 && whole["seconds"] > whole["first_token_seconds"]));
  std::vector<std::string> deltas;
  for (const Json& each : results[1]) deltas.push_back(each.value("delta", "the result"));
  CHECK(deltas == std::vector<std::string>{"", "\u00E9", "", "\uFFFD!", "", "the result"});

  REQUIRE(results[4].size() == 1);
  CHECK((results[4][0]["id"] == 7 && results[4][0]["text"] == "\u00E9\uFFFD"));
  CHECK(results[4][0]["finish_reason"] == "length");
  CHECK(results[5][0]["tokens"] == Json{70, 146, 70, 50, 13, 211, 201, 50, 63, 208});  // up to the capacity
  CHECK(results[6][0]["tokens"] == results[7][0]["tokens"]);                           // the seed is the line's number
  CHECK(results[7][0]["tokens"] != results[8][0]["tokens"]);
  CHECK_THAT(served.summary, ContainsSubstring("6 requests served, 0 refused") && ContainsSubstring("42 tokens read") &&
                                 ContainsSubstring(" tokens/s\nTime to the first token: "));
}

TEST_CASE("a bad request gets its own error, and the others go on", "[serving]") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"prompt": "a)", "it is not valid JSON at byte 14: "},
      {R"({"prompt": "a"} {"prompt": "b"})", "it is not valid JSON at byte 17: "},
      {"{\"prompt\": \"\xE9\"}", "ill-formed UTF-8"},
      {std::string("{\"prompt\": \"a\"}\0z", 17), "has a zero byte"},
      {R"(["a"])", "it is no JSON object"},
      {R"("a")", "it is no JSON object"},
      {"{}", R"("prompt" is missing)"},
      {R"({"prompt": ""})", "the prompt is empty"},
      {R"({"prompt": 5})", R"("prompt" is 5, but must be a string or an array of tokens)"},
      {R"({"prompt": ["a"]})", R"("prompt" holds "a", which is no token)"},
      {R"({"prompt": [4294967297]})", "which is no token"},
      {R"({"prompt": [259]})", "token 259 is not among the model's 259"},
      {R"({"prompt": [{"role": "user"}]})", R"("prompt" holds an object)"},
      {R"({"prompt": )" + std::string(100000, '['), R"("prompt" holds nested arrays)"},
      {R"({"prompt": "a", "prompt": "b"})", R"("prompt" is given twice)"},
      {R"({"prompt": "aaaaaaaaaaaaaaaaa"})", "the prompt has 17 tokens, but only 16 fit"},
      {R"({"prompt": "aa", "max_tokens": 16})", R"("max_tokens" is 16, but only 15 fit after the prompt's 2 tokens)"},
      {R"({"prompt": "a", "max_tokens": 0})", R"("max_tokens" is 0, but must be an integer from 1 to)"},
      {R"({"prompt": "a", "max_tokens": 1.5})", R"("max_tokens" is 1.5)"},
      {R"({"prompt": "a", "temp": 1})", R"(there is no setting "temp", only prompt, id, max_tokens, temperature)"},
      {R"({"prompt": "a", "temperature": -1})", R"("temperature" is -1, but must be a number from 0 to 1000)"},
      {R"({"prompt": "a", "temperature": "1"})", R"("temperature" is "1")"},
      {R"({"prompt": "a", "temperature": 1e999})", "number overflow"},
      {R"({"prompt": "a", "top_k": -2})", R"("top_k" is -2)"},
      {R"({"prompt": "a", "top_p": 90})", R"("top_p" is 90, but must be a number from 0 to 1)"},
      {R"({"prompt": "a", "min_p": 1.1})", R"("min_p" is 1.1)"},
      {R"({"prompt": "a", "seed": 18446744073709551615})", R"("seed" is 18446744073709551615)"},
      {R"({"prompt": "a", "stream": 1})", R"("stream" is 1, but must be true or false)"},
      {R"({"prompt": "a", "id": [1]})", R"("id" is [1])"},
      {R"({"id": "last"})", R"("prompt" is missing)"}};
  const std::string good = R"({"prompt": "abcdefg", "max_tokens": 2})"
                           "\n";
  std::string requests = good;
  for (const auto& [line, cause] : cases) requests += line + '\n';
  Served served(requests + good);
  int number = 1;
  for (const auto& [line, cause] : cases) {
    ++number;
    CHECK_THAT(served.results.at(number).at(0).value("error", ""),
               Catch::Matchers::StartsWith("line " + std::to_string(number) + ": ") && ContainsSubstring(cause));
  }
  CHECK(served.results[number][0]["id"] == "last");
  for (const int line : {1, number + 1}) CHECK(served.results.at(line).at(0)["text"] == "\u00E9");
  CHECK_THAT(served.summary, ContainsSubstring("2 requests served, 30 refused"));
}

TEST_CASE("a line that is still arriving holds nothing up", "[serving]") {
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  LineReader lines("/dev/fd/" + std::to_string(ends[0]));
  close(ends[0]);
  CHECK_FALSE(lines.has_line());
  REQUIRE(write(ends[1], "a\r", 2) == 2);
  REQUIRE(lines.has_line());
  CHECK(lines.take() == "a");
  REQUIRE(write(ends[1], "\nb", 2) == 2);
  CHECK_FALSE(lines.has_line());
  close(ends[1]);
  REQUIRE(lines.has_line());
  CHECK((lines.take() == "b" && lines.number() == 2 && !lines.wait()));
}

}  // namespace
}  // namespace models::test
