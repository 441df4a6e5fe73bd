// How machines differ: what one that lacks something is told, and what they may share.
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <thread>
#include <vector>

#include "weft/engines/jit/compiler/code_cache.hpp"
#include "weft/runtime/device.hpp"
#include "weft/runtime/engine_set.hpp"

namespace weft::test {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("an error names the part of the set-up that is missing") {
  CHECK_THROWS_WITH(detail::require_device(cudaErrorInsufficientDriver), ContainsSubstring("driver is missing"));
  CHECK_THROWS_WITH(detail::require_device(cudaErrorNoDevice), ContainsSubstring("there is no GPU"));
  CHECK_THROWS_WITH(detail::require_recent({.name = "T4", .architecture = 75}),
                    ContainsSubstring("too old: T4 is sm_75"));
  CHECK_THROWS_WITH(detail::require_recent_cudnn(91002), ContainsSubstring("cuDNN is too old: 9.10.2 is loaded"));
  CHECK_NOTHROW(detail::require_recent_cudnn(91400));
  CHECK_THROWS_WITH(detail::jit::Nvrtc("libnvrtc.so.0"), ContainsSubstring("NVRTC is missing: libnvrtc.so.0"));
  CHECK(detail::jit::Nvrtc::get().version().starts_with(std::to_string(CUDART_VERSION / 1000)));
}

TEST_CASE("a GPU that NVRTC does not know gets PTX of an older one", "[nvrtc]") {
  CHECK_THAT(detail::jit::compile_code("", 104), ContainsSubstring(".target sm_10"));
  CHECK(detail::jit::compile_code("", 100).starts_with("\177ELF"));
}

TEST_CASE("compiling on many threads leaves the handlers of signals as they were", "[nvrtc]") {
  struct sigaction own {};
  own.sa_sigaction = [](int, siginfo_t*, void*) {};
  own.sa_flags = SA_SIGINFO;
  struct sigaction outer {};
  sigaction(SIGTERM, &own, &outer);
  {
    const std::array<detail::jit::NvrtcLease, 3 * detail::jit::NvrtcLease::crowd> leases;
    std::vector<std::jthread> threads;
    threads.reserve(leases.size());
    for (const auto& lease : leases) threads.emplace_back([&lease] { lease.get(); });
  }
  detail::jit::compile_code("", 90);
  struct sigaction after {};
  sigaction(SIGTERM, &outer, &after);
  CHECK((after.sa_sigaction == own.sa_sigaction && (after.sa_flags & SA_SIGINFO) != 0));
}

TEST_CASE("a crowd of threads gets a copy of NVRTC, which makes the same code", "[nvrtc]") {
  using detail::jit::NvrtcLease;
  const std::string source = "__global__ void root(float* x) { *x = cbrt(*x); }";
  const std::string code = detail::jit::compile_code(source, 90);
  const std::array<NvrtcLease, NvrtcLease::crowd> crowd;
  CHECK(NvrtcLease().get().compile_program != crowd.front().get().compile_program);
  CHECK(detail::jit::compile_code(source, 90) == code);
}

TEST_CASE("compiled code is cached by its source and that of its headers", "[nvrtc][cache]") {
  const Cache cache({.disk_limit = 0});
  const auto code_of = [&](const std::string& source) {
    return detail::jit::cached_code(detail::Store::of(cache), "test", source, 90);
  };
  const std::string first = code_of("__global__ void first() {}");
  CHECK(code_of("__global__ void other() {}") != first);
  CHECK(code_of("__global__ void first() {}") == first);
  CHECK((cache.statistics().hits == 1 && cache.statistics().misses == 2));

  const detail::jit::DeviceHeader& header = detail::jit::device_headers[0];
  CHECK_THAT(detail::jit::code_key(detail::text("#include \"", header.name, '"'), 90),
             ContainsSubstring(detail::digest_of(header.source)));
}

TEST_CASE("what is cached for one GPU is not found for another") {
  const auto scope_of = [](const detail::Gpu& gpu) { return detail::EngineSet(nullptr, gpu, {}).scope(); };
  const std::string scope = scope_of({.name = "H100", .architecture = 90, .multiprocessors = 132});
  CHECK(scope_of({.ordinal = 1, .name = "H100", .architecture = 90, .multiprocessors = 132}) == scope);
  CHECK(scope_of({.name = "H200", .architecture = 90, .multiprocessors = 132}) != scope);
  CHECK(scope_of({.name = "H100", .architecture = 90, .multiprocessors = 114}) != scope);
}

}  // namespace
}  // namespace weft::test
