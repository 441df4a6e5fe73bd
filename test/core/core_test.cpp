// Elements, strides, overlap, text, logging and threads.
#include <unistd.h>
#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <limits>
#include <map>
#include <set>
#include <stdexcept>
#include <string>

#include "support/random.hpp"
#include "weft/core/element.hpp"
#include "weft/core/log.hpp"
#include "weft/core/overlap.hpp"
#include "weft/core/parallel.hpp"
#include "weft/core/strides.hpp"

namespace weft::detail {
namespace {

constexpr double inf = std::numeric_limits<double>::infinity();

/// The finite magnitude that IEEE 754 assigns to `bits`. The pattern of infinity gives the next power of two.
double ieee_value(int bits, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const int exponent = bits >> fraction_bits;
  const double fraction = std::ldexp(bits & ((1 << fraction_bits) - 1), -fraction_bits);
  return exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
}

template <int Fraction>
void check_every_half(int infinity_bits) {
  using Type = NarrowFloat<std::uint16_t, Fraction>;
  for (int bits = 0; bits < infinity_bits; ++bits) {
    const double value = ieee_value(bits, Fraction);
    const double tie = (value + ieee_value(bits + 1, Fraction)) / 2;
    const bool is_right = Type::decode(bits) == value && Type::decode(bits | 0x8000) == -value &&
                          Type::encode(value) == bits && Type::encode(-value) == (bits | 0x8000) &&
                          Type::encode(std::nextafter(tie, 0)) == bits && Type::encode(tie) == bits + bits % 2 &&
                          Type::encode(std::nextafter(tie, inf)) == bits + 1;
    if (!is_right) FAIL("bits " << bits);
  }
  for (int bits = infinity_bits + 1; bits < 0x8000; ++bits) {
    if (!std::isnan(Type::decode(bits)) || !std::isnan(Type::decode(bits | 0x8000))) FAIL("bits " << bits);
  }
  CHECK(Type::decode(infinity_bits | 0x8000) == -inf);
  CHECK(Type::encode(inf) == infinity_bits);
  CHECK(Type::encode(1e300) == infinity_bits);
  CHECK(Type::encode(-1e-320) == 0x8000);
  CHECK(std::isnan(Type::decode(Type::encode(std::nan("")))));
}

TEST_CASE("every half decodes exactly, and every boundary between two rounds to even", "[core]") {
  check_every_half<10>(0x7c00);
  check_every_half<7>(0x7f80);
  CHECK(Float16::decode(0x7bff) == 65504);
  CHECK(BFloat16::decode(0x3fc0) == 1.5);
}

TEST_CASE("floats become integers by truncating and saturating", "[core]") {
  CHECK(convert<std::int32_t>(-2.9) == -2);
  CHECK(convert<std::int32_t>(3e9) == INT32_MAX);
  CHECK(convert<std::int32_t>(-inf) == INT32_MIN);
  CHECK(convert<std::int64_t>(0x1p63) == INT64_MAX);
  CHECK(convert<std::int64_t>(std::nan("")) == 0);
  unsigned char cells[] = {7, 7, 7};
  store(boolean, cells, 0, 0.25);
  store(boolean, cells, 1, -0.0);
  CHECK(Dims(cells, cells + 3) == Dims{1, 0, 7});
  CHECK(load<double>(boolean, cells, 2) == 1);
}

TEST_CASE("sizes are bounded without overflow", "[core]") {
  CHECK(within_limits({}));
  CHECK(within_limits({1 << 24, 0, 1 << 24}));
  CHECK_FALSE(within_limits({1 << 24, 0, (1 << 24) + 1}));
  CHECK_FALSE(within_limits({INT64_MAX, INT64_MAX}));
  CHECK_FALSE(within_limits({0, -1}));
}

/// The offset of each element, in row-major order.
Dims offsets_of(const Dims& dims, const Dims& strides) {
  Dims offsets = {0};
  for (int axis = 0; axis < rank(dims); ++axis) {
    for (const std::int64_t outer : std::exchange(offsets, {})) {
      for (std::int64_t index = 0; index < dims[axis]; ++index) offsets.push_back(outer + index * strides[axis]);
    }
  }
  return offsets;
}

Dims random_list(test::Random& random, int size, std::int64_t low, std::int64_t high) {
  Dims list(size);
  for (std::int64_t& entry : list) entry = random.between(low, high);
  return list;
}

/// Mostly dense, in any order, with an arbitrary stride here and there.
Dims random_strides(test::Random& random, const Dims& dims) {
  Axes order = axis_range(0, rank(dims));
  if (random.chance(0.4)) random.shuffle(order);
  Dims strides = dense_strides(dims, order);
  for (std::int64_t& stride : strides) {
    if (random.chance(0.25)) stride = random.between(0, 12);
  }
  return strides;
}

Dims random_factors(test::Random& random, std::int64_t count) {
  Dims factors;
  while (count > 1) {
    const std::int64_t factor = random.between(1, std::min<std::int64_t>(count, 12));
    if (count % factor != 0) continue;
    factors.push_back(factor);
    count /= factor;
  }
  return factors;
}

TEST_CASE("a reshape is a view exactly when some strides show the same elements", "[core]") {
  test::Random random(1);
  std::set<bool> answers;
  for (int trial = 0; trial < 3000; ++trial) {
    const Dims dims = random_list(random, random.below(5), 1, 4);
    const Dims strides = random_strides(random, dims);
    const Dims to = random_factors(random, element_count(dims));
    const Dims offsets = offsets_of(dims, strides);
    // The only strides that can work are the offsets of each axis's second element.
    Dims only = dense_strides(to);
    for (int axis = 0; axis < rank(to); ++axis) only[axis] = to[axis] > 1 ? offsets[only[axis]] : 0;

    CAPTURE(dims, strides, to);
    const std::optional<Dims> found = reshaped_strides(dims, strides, to);
    REQUIRE(found.has_value() == (offsets_of(to, only) == offsets));
    REQUIRE(same_strides(to, found.value_or(only), only));
    answers.insert(found.has_value());
  }
  CHECK(answers.size() == 2);
  CHECK(reshaped_strides({2, 0}, {7, 3}, {0, 5}).has_value());
}

TEST_CASE("coalesced loops visit the same offsets in the same order, and merge no further", "[core]") {
  test::Random random(2);
  for (int trial = 0; trial < 2000; ++trial) {
    const Dims dims = random_list(random, random.below(5), 1, 3);
    const std::vector<Dims> strides = {random_strides(random, dims), random_strides(random, dims)};
    Axes axes = axis_range(0, rank(dims));
    if (random.chance(0.3)) random.shuffle(axes);

    CAPTURE(dims, strides, axes);
    const LoopNest nest = coalesce(dims, strides, axes);
    for (const int t : {0, 1}) {
      REQUIRE(offsets_of(nest.sizes, nest.strides[t]) == offsets_of(select(dims, axes), select(strides[t], axes)));
    }
    for (int loop = 1; loop < rank(nest.sizes); ++loop) {
      const auto runs_on = [&](const Dims& each) { return each[loop - 1] == each[loop] * nest.sizes[loop]; };
      REQUIRE_FALSE((runs_on(nest.strides[0]) && runs_on(nest.strides[1])));
    }
    REQUIRE(std::count(nest.sizes.begin(), nest.sizes.end(), 1) == 0);
  }
}

TEST_CASE("self-overlap and span agree with a listing of the offsets", "[core]") {
  test::Random random(3);
  for (int trial = 0; trial < 3000; ++trial) {
    const Dims dims = random_list(random, random.below(5), trial % 10 == 0 ? 0 : 1, 4);
    const Dims strides = random_list(random, rank(dims), 0, 20);
    const Dims offsets = offsets_of(dims, strides);
    CAPTURE(dims, strides);
    REQUIRE(overlaps_itself(dims, strides) == (std::set(offsets.begin(), offsets.end()).size() < offsets.size()));
    REQUIRE(span_of(dims, strides) == (offsets.empty() ? 0 : offsets.back() + 1));
  }
}

TEST_CASE("overlap agrees with a listing of the bytes", "[core]") {
  test::Random random(4);
  std::map<bool, int> answers;
  for (int trial = 0; trial < 3000; ++trial) {
    const std::int64_t distance = random.between(-40, 40);
    std::vector<Footprint> tensors;
    std::map<std::int64_t, int> owners;  // by byte, a bit for each tensor
    for (const int t : {0, 1}) {
      const Dims dims = random_list(random, random.below(4), 1, 3);
      tensors.push_back({dims, random_list(random, rank(dims), 0, 12), random.pick({1, 2, 4, 8})});
      const int size = tensors[t].element_bytes;
      for (const std::int64_t offset : offsets_of(dims, tensors[t].strides)) {
        for (int byte = 0; byte < size; ++byte) owners[t * distance + offset * size + byte] |= 1 << t;
      }
    }
    const bool shares = std::any_of(owners.begin(), owners.end(), [](const auto& byte) { return byte.second == 3; });
    CAPTURE(trial);
    REQUIRE(overlap(tensors[0], tensors[1], distance) == shares);
    ++answers[shares];
  }
  CHECK(std::min(answers[false], answers[true]) > 300);
}

TEST_CASE("large interleaved tensors are proved apart", "[core]") {
  const Footprint third{{64, 32, 8192, 128}, {8192 * 12288, 128, 12288, 1}, 2};  // of a packed q, k and v
  CHECK_FALSE(overlap(third, third, 4096 * 2));
  CHECK(overlap(third, third, 4095 * 2));
  CHECK_FALSE(overlaps_itself(third.dims, third.strides));
  CHECK_FALSE(overlap({{1 << 22}, {2}, 4}, {{1 << 21}, {4}, 4}, 4));
}

TEST_CASE("text joins numbers, lists and types", "[core]") {
  CHECK(text("a", ' ', -3, ' ', 0.1, ' ', true, ' ', bf16, std::vector<Dims>{{1, 2}, {}}) ==
        "a -3 0.1 true bf16[[1,2],[]]");
  CHECK(fixed(2.0 / 3, 2) == "0.67");
  CHECK(fixed(-std::numeric_limits<double>::max(), 1).size() == 312);
  CHECK(joined({"a", "b"}, ", ") == "a, b");
}

/// Clears the logging variables, and puts them back at the end.
class LogSettings {
 public:
  LogSettings() {
    for (const char* name : names) {
      if (const char* value = std::getenv(name)) saved_[name] = value;
      unsetenv(name);
    }
  }

  ~LogSettings() {
    for (const char* name : names) unsetenv(name);
    for (const auto& [name, value] : saved_) set(name, value);
    std::remove(path.c_str());
  }

  static void set(const std::string& name, const std::string& value) { setenv(name.c_str(), value.c_str(), 1); }

  std::string file() const {
    std::ifstream stream(path);
    return {std::istreambuf_iterator<char>(stream), {}};
  }

  /// Logs a line while `console` writes to the file.
  void log_with_redirected(std::FILE* console) const {
    std::fflush(console);
    const int original = dup(fileno(console));
    std::FILE* sink = std::fopen(path.c_str(), "w");
    dup2(fileno(sink), fileno(console));
    log_info("hello");
    dup2(original, fileno(console));
    close(original);
    std::fclose(sink);
  }

  const std::string path = std::filesystem::temp_directory_path() / text("weft_log_test_", getpid());

 private:
  static constexpr const char* names[] = {"WEFT_LOG_INFO", "WEFT_LOG_FILE", "CUDNN_FRONTEND_LOG_INFO",
                                          "CUDNN_FRONTEND_LOG_FILE"};
  std::map<std::string, std::string> saved_;
};

TEST_CASE_METHOD(LogSettings, "either family of variables switches logging on and directs it", "[core]") {
  const std::string family = GENERATE("WEFT", "CUDNN_FRONTEND");
  set(family + "_LOG_FILE", path);
  log_info("unset");
  set(family + "_LOG_INFO", "0");
  log_info("off");
  set(family + "_LOG_INFO", "1");
  log_info("step ", 1);
  log_info("100%s");
  CHECK(file() == "[weft] step 1\n[weft] 100%s\n");

  for (const std::string& target : {text("stdout"), text("stderr"), text(""), path + "/not_a_folder"}) {
    set(family + "_LOG_FILE", target);
    log_with_redirected(target == "stdout" ? stdout : stderr);
    CHECK(file() == "[weft] hello\n");
  }
}

TEST_CASE_METHOD(LogSettings, "Weft's logging variables win over cudnn-frontend's", "[core]") {
  set("CUDNN_FRONTEND_LOG_INFO", "1");
  set("CUDNN_FRONTEND_LOG_FILE", "stderr");
  set("WEFT_LOG_FILE", path);
  log_info("on");
  set("WEFT_LOG_INFO", "0");
  log_info("off");
  CHECK(file() == "[weft] on\n");
}

TEST_CASE("parallel_for runs each index once, and rethrows a failure", "[core]") {
  std::vector<std::atomic<int>> visits(GENERATE(0, 1, 500));
  parallel_for(std::ssize(visits), [&](std::int64_t index) { ++visits[index]; });
  CHECK(std::count(visits.begin(), visits.end(), 1) == std::ssize(visits));
  const auto fail_once = [](std::int64_t index) {
    if (index == 7) throw std::range_error("seven");
  };
  CHECK_THROWS_AS(parallel_for(100, fail_once), std::range_error);
}

}  // namespace
}  // namespace weft::detail
