// Converting arrays between types on the host.
#include <catch2/catch_test_macros.hpp>
#include <cstdint>
#include <numeric>
#include <vector>

#include "core/check_error.hpp"
#include "weft/convert.hpp"

namespace weft::test {

TEST_CASE("convert_elements rounds and saturates as a cast does") {
  const std::vector<float> floats = {1, -2.5, 2049, 1e10};
  std::vector<std::uint16_t> halves(4);
  convert_elements(f32, floats.data(), f16, halves.data(), 4);
  CHECK(halves == std::vector<std::uint16_t>{0x3C00, 0xC100, 0x6800, 0x7C00});
  std::vector<std::int32_t> integers(4);
  convert_elements(f16, halves.data(), i32, integers.data(), 4);
  CHECK(integers == std::vector<std::int32_t>{1, -2, 2048, INT32_MAX});

  convert_elements(f32, nullptr, f16, nullptr, 0);
  CHECK_INVALID_ARGUMENT("the target is null", convert_elements(f32, floats.data(), f16, nullptr, 1));
}

TEST_CASE("convert_elements reaches every element of a long array, and no more") {
  constexpr std::size_t count = 600001;
  std::vector<std::int64_t> wide(count);
  std::iota(wide.begin(), wide.end(), std::int64_t{1} << 60);  // which a double would not keep apart
  std::vector<std::int32_t> expected(count + 1, -1), narrow = expected, copy = expected;
  std::iota(expected.begin(), expected.end() - 1, 0);
  convert_elements(i64, wide.data(), i32, narrow.data(), count);
  convert_elements(i32, narrow.data(), i32, copy.data(), count);
  CHECK((narrow == expected && copy == expected));
}

}  // namespace weft::test
