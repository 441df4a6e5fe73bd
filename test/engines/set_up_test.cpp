// What a machine that lacks something is told.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "weft/engines/generated/nvrtc.hpp"
#include "weft/runtime/device.hpp"

namespace weft::test {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("an error names the part of the set-up that is missing") {
  CHECK_THROWS_WITH(detail::require_device(cudaErrorInsufficientDriver), ContainsSubstring("driver is missing"));
  CHECK_THROWS_WITH(detail::require_device(cudaErrorNoDevice), ContainsSubstring("there is no GPU"));
  CHECK_THROWS_WITH(detail::require_recent({.name = "T4", .architecture = 75}),
                    ContainsSubstring("too old: T4 is sm_75"));
  CHECK_THROWS_WITH(detail::generated::Nvrtc("libnvrtc.so.0"), ContainsSubstring("NVRTC is missing: libnvrtc.so.0"));
  CHECK(detail::generated::Nvrtc::get().version().starts_with(std::to_string(CUDART_VERSION / 1000)));
}

}  // namespace
}  // namespace weft::test
