// The kernels of a `Weights`: the one that changes a layout, and those that take fingerprints.
#include "weft/runtime/copy_kernel.hpp"

#include <catch2/catch_test_macros.hpp>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "engines/jit/host_engine.hpp"
#include "support/host_weights.hpp"
#include "support/random.hpp"
#include "weft/engines/jit/compiler/compiler.hpp"
#include "weft/runtime/fingerprint_kernel.hpp"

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

TEST_CASE("fingerprints tell a change within a chunk until it is recorded, and none outside", "[weights][nvrtc]") {
  using detail::BorrowedChunk;
  const detail::jit::Program program = detail::fingerprint_program();
  const auto kernel = HostEngine(h100()).target(h100()).load(program);
  constexpr std::int64_t whole = 2 * BorrowedChunk::most_vectors;  // in words
  std::vector<std::uint64_t> words(whole + 8);
  std::uint64_t fingerprints[2][2] = {};
  BorrowedChunk chunks[] = {{words.data(), BorrowedChunk::most_vectors, fingerprints[0]},
                            {&words[whole], 3, fingerprints[1]}};
  unsigned flag = 0;
  const detail::FingerprintKernels kernels{*kernel, chunks, 2, &flag};
  const auto has_changed = [&] {
    kernels.compare(nullptr);
    return std::exchange(flag, 0) == 1;
  };
  const auto shows = [&](const std::function<void()>& change) {
    kernels.record(nullptr);
    change();
    return has_changed();
  };
  CHECK(has_changed());  // all zeros are not the same as no fingerprint
  CHECK(has_changed());
  CHECK(!shows([&] { words[whole + 6] = 1; }));
  for (const std::int64_t index : Dims{0, 515, whole - 1, whole + 5}) CHECK(shows([&] { words[index] = 1; }));
  CHECK(shows([&] { std::swap(words[0], words[1]); }));
  CHECK(shows([&] { std::swap(words[1], words[513]); }));
  CHECK(shows([&] { words[2] = words[3] = std::uint64_t{1} << 63; }));
  CHECK(detail::jit::compile_code(program.unit(), 90).starts_with("\177ELF"));
}

}  // namespace
}  // namespace weft::test
