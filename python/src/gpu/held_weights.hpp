#pragma once

#include <optional>

#include "handles.hpp"
#include "weft/plan.hpp"

namespace weft::python {

/// Python frees it whenever it likes, which may be during a capture.
class HeldWeights {
 public:
  HeldWeights(const Weights& weights, int device) : weights_(weights), device_(device) {}
  HeldWeights(const HeldWeights&) = delete;
  HeldWeights& operator=(const HeldWeights&) = delete;

  ~HeldWeights() {
    const BesideCapture guard;
    weights_.reset();
  }

  Weights weights() const { return *weights_; }
  int device() const { return device_; }

 private:
  std::optional<Weights> weights_;  // empty only in the destructor
  int device_;
};

}  // namespace weft::python
