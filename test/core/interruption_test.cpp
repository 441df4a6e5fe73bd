// Stopping work that is spread over threads.
#include "weft/core/interruption.hpp"

#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <chrono>
#include <cstdint>
#include <thread>

#include "weft/core/parallel.hpp"

namespace weft::test {

TEST_CASE("an interruption ends endless tasks on every thread, and is decided on the caller's") {
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<int> started = 0;
  std::atomic<bool> is_asked_elsewhere = false;
  detail::Interruption interruption(
      [&] {
        if (std::this_thread::get_id() != caller) is_asked_elsewhere = true;
        return started > 0;
      },
      std::chrono::milliseconds(0));
  const auto endless = [&](std::int64_t /*index*/) {
    ++started;
    for (;;) detail::interruption_point();
  };
  {
    const detail::InterruptionScope scope(&interruption);
    CHECK_THROWS_AS(detail::parallel_for(1000, endless), detail::Interrupted);
  }
  CHECK(!is_asked_elsewhere);
  CHECK_NOTHROW(detail::interruption_point());
}

}  // namespace weft::test
