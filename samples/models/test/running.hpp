// Running an engine to the end, and comparing what it made.
#pragma once

#include <catch2/matchers/catch_matchers_vector.hpp>
#include <cstddef>
#include <vector>

#include "../engine.hpp"

namespace models::test {

using Floats = std::vector<float>;

inline auto near(const Floats& expected, double margin) { return Catch::Matchers::Approx(expected).margin(margin); }

struct Answer {
  Tokens tokens;
  Floats logits;  ///< Of all tokens.
  Floats last_logits;
  Finish finish = Finish::none;
};

inline Listener recorder(Answer& answer) {
  return [&answer](const Output& output) {
    answer.tokens.push_back(output.token);
    answer.logits.insert(answer.logits.end(), output.logits.begin(), output.logits.end());
    answer.last_logits.assign(output.logits.begin(), output.logits.end());
    answer.finish = output.finish;
  };
}

inline Answer answer_alone(Engine& engine, const Request& request) {
  Answer answer;
  engine.submit(request, recorder(answer));
  while (!engine.is_idle()) engine.step();
  return answer;
}

}  // namespace models::test
