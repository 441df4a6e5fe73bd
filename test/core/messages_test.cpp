// What users read: names stay text, and a lack of memory is an error like any other.
#include <catch2/catch_test_macros.hpp>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <string>
#include <vector>

#include "core/check_error.hpp"
#include "support/scratch_folder.hpp"
#include "weft/core/file.hpp"
#include "weft/core/log.hpp"
#include "weft/json.hpp"
#include "weft/planner/picture.hpp"
#include "weft/reference.hpp"

namespace weft {
namespace {

const std::string awkward_name = "a\n\x1b[2J\xC2\x9B\xE2\x80\xAE\xE2\x80\xAC\xFFz";
const std::string awkward_name_shown = R"(a\x0a\x1b[2J\u009b\u202e\u202c\xffz)";

TEST_CASE("controls and bytes that are not UTF-8 are escaped, and all other text stays", "[messages]") {
  using detail::printable;
  CHECK(printable(awkward_name) == awkward_name_shown);
  CHECK(printable(awkward_name_shown) == awkward_name_shown);
  CHECK(printable("größe \\ 名 \U0001F600") == "größe \\ 名 \U0001F600");
  CHECK(printable(std::string("\0\x7F", 2)) == R"(\x00\x7f)");
  CHECK(printable("\xC0\x8A\xE0\x80\x8A") == R"(\xc0\x8a\xe0\x80\x8a)");                  // overlong
  CHECK(printable("\xED\xA0\x80\xF4\x90\x80\x80") == R"(\xed\xa0\x80\xf4\x90\x80\x80)");  // no characters
  CHECK(printable("\xE2\x82z\xE2") == R"(\xe2\x82z\xe2)");                                // cut short
  CHECK(printable("a\r\nb", true) == "a\\x0d\nb");
}

TEST_CASE("a name is escaped in errors, listings, pictures and the log", "[messages]") {
  Graph g;
  const Tensor x = g.tensor(awkward_name, {2});
  g.relu(x, {.name = "r\t"}).set_output();
  CHECK(g.find(awkward_name) == x);
  CHECK_INVALID_GRAPH(awkward_name_shown + " is f32[2]", g.softmax(x, {.axis = 3}));
  CHECK(to_string(g) == detail::text("input  ", awkward_name_shown, " f32[2]\n       r\\x09::Y f32[2] = relu(",
                                     awkward_name_shown, ") alpha=0\noutput r\\x09::Y f32[2]\n"));

  const StepInfo step{.ops = {awkward_name}, .summary = awkward_name, .cut = awkward_name};
  CHECK(detail::describe_plan({step}, {}).find_first_of("\x1b\xFF") == std::string::npos);
  CHECK(detail::dot_label({"\n\"&lt;", "b"}) == R"(label="\\x0a\"&amp;lt;\nb")");

  const test::ScratchFolder folder;
  const std::string path = folder.path() + "/log";
  setenv("WEFT_LOG_INFO", "1", 1);
  setenv("WEFT_LOG_FILE", path.c_str(), 1);
  detail::log_info(awkward_name);
  detail::log_listing(g);
  unsetenv("WEFT_LOG_INFO");
  unsetenv("WEFT_LOG_FILE");
  CHECK(detail::read_file(path, 1000) == detail::text("[weft] ", awkward_name_shown, "\n[weft] ", g, '\n'));
}

TEST_CASE("an error in a file names the file", "[messages]") {
  const test::ScratchFolder folder;
  const std::string path = folder.path() + "/graph.json";
  for (const char* contents : {"", "{", "[]", R"({"format": "weft.graph"})"}) {
    detail::write_file(path, contents);
    test::check_error(
        ErrorCode::format, path + ": $", [&] { load_graph(path); }, __LINE__);
  }
}

TEST_CASE("a lack of memory is an Error that names what was too large", "[messages]") {
  const auto check_lack = [](const char* words, const auto& call) {
    test::check_error(
        ErrorCode::out_of_memory, words, [&] { detail::within_memory(call, 3, " things"); }, __LINE__);
  };
  check_lack("too little memory for 3 things", [] { throw std::bad_alloc(); });
  check_lack("enough memory for 3 things", [] { std::vector<double>().reserve(SIZE_MAX / 2); });

#ifndef WEFT_TEST_SANITIZED  // a sanitizer's `new` ends the program in place of throwing
  Graph g;
  const Tensor x = g.tensor("x", {1}, {f64});
  const Tensor padded = g.pad(x, {0}, {std::int64_t{1} << 47}, {.name = "huge"});
  const Tensor y = g.reduce(ReductionMode::sum, padded).set_output();
  alignas(16) double in = 1;
  alignas(16) double out = 0;
  check_lack(R"(pad "huge", huge::Y is f64[140737488355329])", [&] { reference::execute(g, {{x, &in}, {y, &out}}); });
#endif
}

}  // namespace
}  // namespace weft
