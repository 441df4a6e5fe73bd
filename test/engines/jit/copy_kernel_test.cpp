// The kernel that changes a weight's layout.
#include "weft/runtime/copy_kernel.hpp"

#include <catch2/catch_test_macros.hpp>
#include <cstdint>
#include <vector>

#include "engines/jit/host_engine.hpp"
#include "support/host_weights.hpp"
#include "support/random.hpp"
#include "weft/engines/jit/compiler/compiler.hpp"

namespace weft::test {
namespace {

TEST_CASE("one kernel copies between any layouts, and leaves the gaps alone", "[weights][nvrtc]") {
  detail::Gpu gpu = h100();
  gpu.multiprocessors = 1;  // so that threads take several elements
  const detail::jit::Program program = detail::copy_kernel_program(gpu);
  const auto kernel = HostEngine(gpu).target(gpu).load(program);
  Random random(0);
  for (const int element_bytes : {1, 2, 4, 8}) {
    for (const detail::LoopNest& loops : std::vector<detail::LoopNest>{
             {{}, {{}, {}}},
             {{70, 33}, {{40, 1}, {1, 70}}},
             {Dims(max_rank, 2), {{128, 64, 32, 16, 8, 4, 2, 1}, {1, 2, 4, 0, 16, 32, 64, 300}}}}) {
      std::vector<std::int64_t> source(3000);
      for (std::int64_t& word : source) word = static_cast<std::int64_t>(scramble(random.between(0, 1 << 30)));
      std::vector<std::int64_t> expected(source.size(), -1);
      std::vector<std::int64_t> actual = expected;
      HostWeightDevice().copy({expected.data(), source.data(), 0, element_bytes, loops}, nullptr);
      detail::launch_copy_kernel(*kernel, {actual.data(), source.data(), 0, element_bytes, loops}, nullptr);
      CHECK(actual == expected);
    }
  }
  CHECK(detail::jit::compile_code(program.unit(), 90).starts_with("\177ELF"));
}

}  // namespace
}  // namespace weft::test
