// Graphs and packs that are far larger than the other tests'.
#include <pthread.h>

#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <exception>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "core/check_error.hpp"
#include "support/host_plan.hpp"
#include "support/random.hpp"
#include "weft/planner/memory/arena.hpp"
#include "weft/reference.hpp"

namespace weft::test {
namespace {

/// A recursion over 10,000 nodes would overflow this stack, at even 27 bytes a call.
void run_on_small_stack(const std::function<void()>& work) {
  struct Errand {
    const std::function<void()>& work;
    std::exception_ptr failure = {};
  } errand{work};
  const auto run = [](void* address) -> void* {
    auto& given = *static_cast<Errand*>(address);
    try {
      given.work();
    } catch (...) {
      given.failure = std::current_exception();
    }
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_t thread;
  REQUIRE(pthread_attr_init(&attributes) == 0);
  REQUIRE(pthread_attr_setstacksize(&attributes, 256 << 10) == 0);
  REQUIRE(pthread_create(&thread, &attributes, run, &errand) == 0);
  REQUIRE(pthread_join(thread, nullptr) == 0);
  pthread_attr_destroy(&attributes);
  if (errand.failure) std::rethrow_exception(errand.failure);
}

TEST_CASE("a graph that is 10,000 nodes deep is described, planned, run and freed on a small stack", "[planner]") {
  constexpr int each = 2500;
  using Row = std::array<float, 16>;
  const auto result = [](const std::function<void(const Graph&, const VariantPack&)>& run) {
    alignas(16) Row total = {};
    alignas(16) std::array<std::int8_t, 16> ones = {};
    ones.fill(1);
    alignas(16) float y = 0;
    run_on_small_stack([&] {
      Graph g;
      Tensor x = g.tensor("total", {1, 16});
      for (int node = 0; node < each; ++node) x = g.accumulate(x, 1);
      for (int node = 0; node < each; ++node) x = g.add(x, 2);
      for (int node = 0; node < each; ++node) x = g.identity(x);
      for (int node = 0; node < each; ++node) x = g.transpose(x, {1, 0});
      g.matmul(x, g.dequantize(g.tensor("ones", {16, 1}, {i8}), 1)).set_output().set_name("y");
      run(g, {{"total", total.data()}, {"ones", ones.data()}, {"y", &y}});
    });
    return std::array{total.back(), y};
  };
  constexpr std::array<float, 2> expected = {each, 16 * 3 * each};
  CHECK(result([](const Graph& g, const VariantPack& pack) { reference::execute(g, pack); }) == expected);
  const ReferenceEngine engine;
  CHECK(result([&](const Graph& g, const VariantPack& pack) { run_planned(g, pack, {&engine}); }) == expected);
}

TEST_CASE("each block goes into the tightest gap that the larger ones leave for its life", "[planner]") {
  using detail::Block;
  constexpr std::int64_t unit = detail::workspace_alignment;
  Random random(1);
  for (const int waves : {1, 2, 7, 64, 100}) {
    std::vector<Block> blocks;
    for (std::int64_t units = 60; units > 0; --units) {
      const auto first = static_cast<int>(random.between(0, waves - 1));
      const auto last = static_cast<int>(random.between(first, random.chance(0.5) ? first : waves - 1));
      blocks.push_back({units * unit, first, last});
    }
    std::vector<Block*> all;
    all.reserve(blocks.size());
    for (Block& block : blocks) all.push_back(&block);
    detail::Arena(waves).place(all);

    for (const Block& block : blocks) {
      std::string memory;  // a letter for each unit
      for (const Block* other = blocks.data(); other != &block; ++other) {
        if (other->last < block.first || block.last < other->first) continue;
        memory.resize(std::max<std::size_t>(memory.size(), (other->offset + other->bytes) / unit), ' ');
        std::fill_n(memory.begin() + other->offset / unit, other->bytes / unit, '#');
      }
      std::size_t found = std::string::npos;
      std::size_t tightest = std::string::npos;
      for (std::size_t begin = memory.find(' '); begin != std::string::npos;) {
        const std::size_t gap = memory.find('#', begin) - begin;
        if (std::cmp_greater_equal(gap * unit, block.bytes) && gap < tightest) {
          found = begin;
          tightest = gap;
        }
        begin = memory.find(' ', begin + gap);
      }
      CHECK(block.offset == unit * static_cast<std::int64_t>(std::min(found, memory.size())));
    }
  }
}

TEST_CASE("a large pack replaces entries and finds shared memory, as a small one does", "[pack]") {
  constexpr std::size_t count = 50;
  constexpr std::size_t pitch = 8;
  Graph g;
  VariantPack pack;
  std::vector<float> in(count * pitch, 1);
  std::vector<float> out(count * pitch);
  for (std::size_t index = 0; index < count; ++index) {
    const Tensor x = g.tensor(detail::text('x', index), {4}, {.alignment = 4});
    const Tensor y = g.mul(x, -1).set_name(detail::text('y', index)).set_output().set_stride({2}).set_alignment(4);
    pack.set(x.name(), &in[index * pitch]).set(y.name(), &out[index * pitch]);
  }
  const auto run_with = [&](const char* name, float* address) {
    reference::execute(g, VariantPack(pack).set(name, address));
  };
  run_with("x49", in.data());
  CHECK(std::count(out.begin(), out.end(), -1) == 4 * count);
  run_with("y0", &out[9 * pitch + 1]);  // between the elements of y9
  CHECK(out[9 * pitch + 7] == -1);
  CHECK_INVALID_ARGUMENT(R"(shares memory with "y0")", run_with("y0", &out[9 * pitch + 6]));
  CHECK_INVALID_ARGUMENT(R"(shares memory with "x3")", run_with("y49", &in[3 * pitch + 3]));
  CHECK_INVALID_ARGUMENT(R"(shares memory with "x3")", run_with("y49", &in[3 * pitch - 4]));
}

}  // namespace
}  // namespace weft::test
