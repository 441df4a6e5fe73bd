// The generated engine with the host in the GPU's place. It compiles the same source with the C++ compiler, and
// runs each block's threads as fibers.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engines/cuda.hpp"
#include "weft/engines/engine.hpp"
#include "weft/engines/jit/codegen/program.hpp"

namespace weft::test {

inline detail::Gpu h100() {
  return {.name = "H100", .architecture = 90, .multiprocessors = 132, .shared_memory_per_block = 227 << 10};
}

class HostEngine final : public detail::Engine {
 public:
  /// With `thorough`, it offers the variants that tuning would try. `flags` go to the C++ compiler.
  explicit HostEngine(const detail::Gpu& gpu, bool thorough = false, std::string flags = {});

  std::string_view name() const override { return "generated on the host"; }

  /// The first launch of a kernel compiles all that have been built by then, which is far quicker than one by one.
  /// A launch throws if it makes a misaligned access, or if a block's threads disagree about a barrier.
  detail::Offer offer(const detail::Step& step) const override;

  /// For programs that a test writes itself, as if for `gpu`.
  detail::jit::Target target(const detail::Gpu& gpu) const;

  /// Of the distinct programs that have been built.
  std::vector<std::string> sources() const;

 private:
  class Compiler;
  class HostKernel;

  detail::Gpu gpu_;
  bool thorough_;
  std::shared_ptr<Compiler> compiler_;
};

/// The generated engine as plans have it. The tests of the other kernels keep their layers apart.
class ChainingHost final : public detail::Engine {
 public:
  std::string_view name() const override { return host_.name(); }
  bool takes_chains() const override { return true; }
  detail::Offer offer(const detail::Step& step) const override { return host_.offer(step); }

 private:
  HostEngine host_{h100()};
};

}  // namespace weft::test
