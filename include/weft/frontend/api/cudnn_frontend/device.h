// What a graph may be given besides its ops.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cudnn_frontend/enums.h"
#include "cudnn_frontend/error.h"
#include "weft/core/config.hpp"

namespace cudnn_frontend {

/// Weft's own cache already keeps the kernels of all graphs, in memory and on disk. So this holds nothing.
class KernelCache {
 public:
  static error_t status() { return {}; }
  static error_t to_json(std::string& text) { return text = "{}", error_t(); }
  static error_t from_json(const std::string& /*text*/) { return {}; }
};

/// Names a GPU model. Plans are built on the current GPU, so building for another model is an error.
class DeviceProperties {
 public:
  DeviceProperties& set_device_id(std::int32_t ordinal) { return ordinal_ = ordinal, *this; }
  WEFT_ENTRY error_t build();

  error_t serialize(std::vector<std::uint8_t>& bytes) const {
    return bytes.assign(name_.begin(), name_.end()), error_t();
  }
  error_t deserialize(const std::vector<std::uint8_t>& bytes) {
    return name_.assign(bytes.begin(), bytes.end()), error_t();
  }

  const std::string& gpu_name() const { return name_; }

 private:
  std::int32_t ordinal_ = 0;
  std::string name_;
};

struct Knob {
  KnobType_t type = KnobType_t::NOT_SET;
  std::int64_t maxValue = 0;
  std::int64_t minValue = 0;
  std::int64_t stride = 0;
};

}  // namespace cudnn_frontend
