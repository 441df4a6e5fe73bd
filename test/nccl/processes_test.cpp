// The ranks of test/ranks and of the sample must never hang a run.
#include "../../samples/tensor_parallel/processes.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers.hpp>

namespace weft::test {
namespace {

TEST_CASE("a rank that hangs or fails ends all ranks, and is named", "[nccl]") {
  using std::chrono::seconds;
  CHECK_NOTHROW(sample::run_processes(2, seconds(60), [](int) { return 0; }));
  CHECK_THROWS_WITH(sample::run_processes(2, seconds(1), [](int rank) { return rank == 1 ? pause() : 0; }),
                    "rank 1 timed out after 1 s");
  CHECK_THROWS_WITH(sample::run_processes(2, seconds(3600), [](int rank) { return rank == 0 ? pause() : 3; }),
                    "rank 1 failed with status 3");
  CHECK_THROWS_WITH(sample::run_processes(1, seconds(60), [](int) { return raise(SIGKILL); }),
                    "rank 0 was ended by signal 9");
}

}  // namespace
}  // namespace weft::test
