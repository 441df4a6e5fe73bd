// The reader of saved plans. It may only throw `Error`, and what it accepts must survive a rewrite.
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>

#include "weft/json/plan.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace weft::detail;
  std::string saved;
  try {
    saved = write_plan(read_plan({reinterpret_cast<const char*>(data), size}));  // the digest is its last check
  } catch (const weft::Error&) {
    return 0;
  }
  if (write_plan(read_plan(saved)) != saved) std::abort();
  return 0;
}
