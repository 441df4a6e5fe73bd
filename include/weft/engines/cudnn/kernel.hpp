// A finalized execution plan, and the launch that gives it its pointers.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "weft/core/archive.hpp"
#include "weft/engines/cudnn/bindings.hpp"
#include "weft/engines/cudnn/descriptor.hpp"
#include "weft/engines/engine.hpp"

namespace weft::detail::cudnn {

struct PlanRecipe {
  static constexpr char tag = 'p';  ///< It goes first, and tells this from the engine's other kinds of recipe.

  std::string plan;  ///< cuDNN's JSON form, with the engine, its knobs and any compiled code.
  Bindings bindings;

  static void fields(auto& self, auto&& each) {
    auto& [plan, bindings] = self;
    each("plan", plan);
    each("bindings", bindings);
  }

  /// Whether every index in it is one that a launch may follow.
  bool fits(std::size_t operand_count) const {
    const auto is_valid = [&](const Binding& each) {
      return each.source != Binding::Source::operand || each.position < operand_count;
    };
    return bindings.tensors.size() == bindings.uids.size() && bindings.uids.size() <= Bindings::capacity &&
           std::all_of(bindings.tensors.begin(), bindings.tensors.end(), is_valid);
  }
};

class PlanKernel final : public Kernel {
 public:
  /// `plan` has its attributes. For a runtime-compiled engine's config this is where NVRTC runs.
  PlanKernel(Descriptor plan, Bindings bindings)
      : plan_(plan.finalize("build a plan")),
        bindings_(std::move(bindings)),
        plan_bytes_(plan_.get<std::int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)) {
    if (bindings_.zero_bytes > 0) allocate_zeros();
  }

  std::size_t workspace_size() const override { return bindings_.scratch_bytes + plan_bytes_; }

  std::string recipe() const override {
    return PlanRecipe::tag +
           archived(PlanRecipe{plan_.get_text(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION), bindings_});
  }

  void launch(const Launch& launch) const override {
    std::array<void*, Bindings::capacity + 1> addresses;
    const std::size_t count = bindings_.tensors.size();
    for (std::size_t i = 0; i < count; ++i) addresses[i] = address(bindings_.tensors[i], launch);
    addresses[count] = workspace_at(bindings_.scratch_bytes, launch);
    const Descriptor pack = pack_of({addresses.data(), count + 1});
    check(cudnnBackendExecute(launch.handle, plan_.handle(), pack.handle()), "execute a plan");
  }

 private:
  /// The last address is the workspace's. A descriptor is kept only once its addresses have come twice in a row.
  Descriptor pack_of(std::span<void*> addresses) const {
    const auto describe = [&] {
      return Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
          .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, bindings_.uids)
          .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, addresses.first(addresses.size() - 1))
          .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, addresses.back())
          .finalize("accept the pointers");
    };
    const std::scoped_lock lock(mutex_);
    if (!std::ranges::equal(addresses, last_addresses_)) {
      last_pack_.reset();
      last_addresses_.assign(addresses.begin(), addresses.end());
      return describe();
    }
    return last_pack_ ? *last_pack_ : last_pack_.emplace(describe());
  }

  static void* workspace_at(std::size_t offset, const Launch& launch) {
    return static_cast<std::byte*>(launch.workspace) + offset;
  }

  void* address(const Binding& binding, const Launch& launch) const {
    switch (binding.source) {
      case Binding::Source::operand:
        return launch.operands[binding.position];
      case Binding::Source::scalar:
        return const_cast<std::int32_t*>(&binding.scalar_bits);  // cuDNN only reads it
      case Binding::Source::scratch:
        return workspace_at(binding.position, launch);
      case Binding::Source::zeros:
        break;
    }
    return zeros_.get();
  }

  void allocate_zeros() {
    void* memory = nullptr;
    detail::check(cudaMalloc(&memory, bindings_.zero_bytes), "allocate a zero bias");
    zeros_.reset(memory);
    const Stream stream = create_stream();  // the thread's own may be capturing
    detail::check(cudaMemsetAsync(memory, 0, bindings_.zero_bytes, stream.get()), "clear a zero bias");
    detail::check(cudaStreamSynchronize(stream.get()), "clear a zero bias");
  }

  Descriptor plan_;
  Bindings bindings_;
  std::size_t plan_bytes_;
  Owned<void*, cudaFree> zeros_;

  mutable std::mutex mutex_;  // for the two below
  mutable std::vector<void*> last_addresses_;
  mutable std::optional<Descriptor> last_pack_;
};

}  // namespace weft::detail::cudnn
