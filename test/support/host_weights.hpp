// A `Weights` in host memory, and plans that read it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "support/host_plan.hpp"
#include "weft/pack/interface.hpp"
#include "weft/weights/store.hpp"

namespace weft::test {

/// Its memory starts as NaN, and it counts that in whole pages, as cudaMalloc would.
class HostWeightDevice final : public detail::WeightDevice {
 public:
  /// If it `is_dry`, it only counts: its addresses lead nowhere, and it neither copies nor launches.
  explicit HostWeightDevice(bool is_dry = false) : is_dry_(is_dry) {}

  std::shared_ptr<void> allocate(std::size_t bytes) override;
  void in_order(CUstream_st* /*stream*/, const std::function<void()>& work) override { work(); }
  void finish() override {}
  std::shared_ptr<detail::Refresh> refresh_for(std::vector<detail::Follower> followers) override;
  std::shared_ptr<void> temporary(std::size_t bytes, CUstream_st* /*stream*/) override { return allocate(bytes); }
  void clear(void* target, std::size_t bytes, CUstream_st* stream) override;
  void copy(void* target, const void* source, std::size_t bytes, CUstream_st* stream) override;
  void copy(const detail::StridedCopy& copy, CUstream_st* stream) override;
  void launch(const detail::Call& call, const detail::Bases& bases, CUstream_st* stream) override;

  std::atomic<std::int64_t> held = 0;
  std::int64_t peak = 0;
  std::int64_t limit = std::int64_t{1} << 60;  ///< Past it, allocations fail.
  int launches = 0;

 private:
  bool is_dry_;
  std::uintptr_t next_address_ = std::uintptr_t{1} << 32;
};

/// What `compile` makes of a graph and a `Weights`. For a graph with ranges it is the general plan.
class SharedPlan {
 public:
  /// `packed` are further constants.
  SharedPlan(const Graph& graph, const std::shared_ptr<detail::WeightStore>& store,
             const std::vector<const detail::Engine*>& engines, const VariantPack& packed = {});

  const detail::Program& program() const { return program_; }
  void refresh() const;
  void run(const VariantPack& pack, const RunAt& at = {}) const;

 private:
  Graph graph_;
  detail::Interface interface_;
  detail::Program program_;
  detail::ConstantMemory memory_;
};

/// An input of a graph, with its strides.
detail::WeightSource source_for(const Tensor& input, const void* data);

}  // namespace weft::test
