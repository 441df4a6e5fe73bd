// An engine whose kernels run nothing, and which counts what it is asked to do.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/engines/engine.hpp"

namespace weft::test {

/// A kernel's recipe is its candidate's label.
class CountingEngine final : public detail::Engine {
 public:
  struct Variant {
    std::string label;
    std::size_t scratch = 0;
    std::optional<ErrorCode> failure = {};  ///< Of its build.
    std::string fault = {};
  };

  explicit CountingEngine(std::vector<Variant> offered) : variants(std::move(offered)) {}

  std::string_view name() const override { return "counting"; }
  bool is_library() const override { return is_a_library; }

  detail::Offer offer(const detail::Step& step) const override {
    ++offers;
    if (step.ir.node_count() > most_nodes) return detail::decline("it is too long");
    detail::Offer offer{.candidates = {}, .reason = {}, .is_lasting = is_lasting};
    for (const Variant& variant : variants) {
      offer.candidates.push_back({variant.label, detail::roofline_microseconds(step),
                                  [this, variant] {
                                    ++builds;
                                    if (variant.failure) detail::fail(*variant.failure, "it does not build");
                                    return std::make_unique<Idle>(variant);
                                  },
                                  variant.fault});
    }
    return offer;
  }

  std::unique_ptr<detail::Kernel> revive(std::string_view recipe, std::size_t) const override {
    for (const Variant& variant : variants) {
      if (variant.label == recipe && revives) return std::make_unique<Idle>(variant);
    }
    detail::fail(ErrorCode::format, "there is no such kernel");
  }

  std::vector<Variant> variants;
  int most_nodes = 2;
  bool is_lasting = true;
  bool is_a_library = true;
  bool revives = true;
  mutable std::atomic<int> offers = 0;
  mutable std::atomic<int> builds = 0;

 private:
  struct Idle final : detail::Kernel {
    explicit Idle(Variant chosen) : variant(std::move(chosen)) {}
    std::size_t workspace_size() const override { return variant.scratch; }
    void launch(const detail::Launch&) const override {}
    std::string recipe() const override { return variant.label; }
    Variant variant;
  };
};

}  // namespace weft::test
