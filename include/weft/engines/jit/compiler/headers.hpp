// The files of weft/device, as strings for NVRTC. tools/embed_device.py writes them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <string_view>
#include <vector>

#include "weft/core/error.hpp"

namespace weft::detail::jit {

struct DeviceHeader {
  const char* name;  ///< As it is included.
  const char* source;
};

inline constexpr DeviceHeader device_headers[] = {
#include "weft/engines/jit/compiler/embedded/index.inc"
};

inline void add_headers_of(std::string_view source, std::vector<const DeviceHeader*>& found) {
  constexpr std::string_view directive = "#include \"";
  for (std::size_t at = source.find(directive); at != std::string_view::npos; at = source.find(directive)) {
    source.remove_prefix(at + directive.size());
    const std::string_view name = source.substr(0, source.find('"'));
    const DeviceHeader* header = std::find_if(std::begin(device_headers), std::end(device_headers),
                                              [&](const DeviceHeader& each) { return each.name == name; });
    if (header == std::end(device_headers))
      fail(ErrorCode::backend, "a kernel includes ", name, ", which is not embedded");
    if (std::find(found.begin(), found.end(), header) != found.end()) continue;
    found.push_back(header);
    add_headers_of(header->source, found);
  }
}

/// Those that `source` includes, directly or not.
inline std::vector<const DeviceHeader*> headers_of(std::string_view source) {
  std::vector<const DeviceHeader*> found;
  add_headers_of(source, found);
  return found;
}

}  // namespace weft::detail::jit
