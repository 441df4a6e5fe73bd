// The readers of a cache file, and of the record inside one. Neither may fail, and what they read must survive a
// rewrite.
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>

#include "weft/cache/record.hpp"
#include "weft/planner/tune/step_cache.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace weft::detail;
  const std::string bytes(data, data + size);
  // The second form gets past the digest.
  for (const std::string& file : {bytes, Record::header_for(bytes) + bytes}) {
    if (const auto record = Record::decode(file); record && record->encode() != file) std::abort();
  }
  const std::string record = archived(read_step_record(bytes));
  if (archived(read_step_record(record)) != record) std::abort();
  return 0;
}
