#include "support/host_weights.hpp"

#include <algorithm>
#include <cstring>
#include <new>
#include <string_view>

#include "support/memory.hpp"
#include "weft/planner/planner.hpp"
#include "weft/planner/stand_ins.hpp"
#include "weft/weights/graph_weights.hpp"

namespace weft::test {

using namespace detail;

std::shared_ptr<void> HostWeightDevice::allocate(std::size_t bytes) {
  // Small allocations share pages.
  const auto size = static_cast<std::int64_t>(bytes);
  const std::int64_t counted = size > device_page_bytes / 2 ? round_up(size, device_page_bytes) : size;
  if (held + counted > limit) fail(ErrorCode::backend, "the allocator has no ", bytes, " bytes");
  peak = std::max(peak, held += counted);
  if (is_dry_) {
    void* address = reinterpret_cast<void*>(std::exchange(next_address_, next_address_ + aligned_bytes(size)));
    return {address, [this, counted](void*) { held -= counted; }};
  }
  constexpr std::align_val_t alignment{workspace_alignment};
  return {std::memset(::operator new(bytes, alignment), 0xff, bytes), [this, counted, bytes](void* address) {
            ::operator delete(std::memset(address, 0xff, bytes), alignment);
            held -= counted;
          }};
}

std::shared_ptr<Refresh> HostWeightDevice::refresh_for(std::vector<Follower> followers) {
  /// It repeats only the derivations whose own chunks have changed, so a chunk that is left out shows.
  struct HostRefresh final : Refresh {
    HostRefresh(HostWeightDevice& owner, std::vector<Follower> all) : device(owner), followers(std::move(all)) {}

    void enqueue(CUstream_st* stream) override {
      for (const Follower& follower : followers) {
        bool has_changed = false;
        for (const auto& [start, vectors, fingerprints] : follower.chunks) {
          const std::string_view bytes(static_cast<const char*>(start), vectors * BorrowedChunk::vector_bytes);
          const std::size_t latest = std::hash<std::string_view>()(bytes);
          if (std::exchange(*static_cast<std::size_t*>(fingerprints), latest) != latest) has_changed = true;
        }
        if (!has_changed) continue;
        const std::shared_ptr<void> setup = device.allocate(follower.setup_bytes);
        Bases bases = follower.bases;
        bases.setup = setup.get();
        for (const Call& call : follower.calls) device.launch(call, bases, stream);
      }
    }

    HostWeightDevice& device;
    std::vector<Follower> followers;
  };
  return std::make_shared<HostRefresh>(*this, std::move(followers));
}

void HostWeightDevice::clear(void* target, std::size_t bytes, CUstream_st* /*stream*/) {
  if (!is_dry_) std::memset(target, 0, bytes);
}

void HostWeightDevice::copy(void* target, const void* source, std::size_t bytes, CUstream_st* /*stream*/) {
  if (!is_dry_) std::memcpy(target, source, bytes);
}

void HostWeightDevice::copy(const StridedCopy& copy, CUstream_st* /*stream*/) {
  if (is_dry_) return;
  const Dims to = element_offsets(copy.loops.sizes, copy.loops.strides[0]);
  const Dims from = element_offsets(copy.loops.sizes, copy.loops.strides[1]);
  for (std::size_t index = 0; index < to.size(); ++index) {
    std::memcpy(static_cast<char*>(copy.target) + to[index] * copy.element_bytes,
                static_cast<const char*>(copy.source) + from[index] * copy.element_bytes, copy.element_bytes);
  }
}

void HostWeightDevice::launch(const Call& call, const Bases& bases, CUstream_st* /*stream*/) {
  ++launches;
  if (!is_dry_) call.launch(bases, nullptr, nullptr);
}

SharedPlan::SharedPlan(const Graph& graph, const std::shared_ptr<WeightStore>& store, const Engines& engines,
                       const VariantPack& packed)
    : interface_(*Access::state(graph)) {
  graph.validate();
  const GraphState& state = *Access::state(graph_) = *Access::state(graph);
  const std::vector<void*> addresses = interface_.constants_in(packed);
  const std::vector<void*> given = mark_weights(interface_, *store, addresses);
  interface_.make_optional(given);
  const GraphWeights weights(store, state, given, addresses, nullptr);
  const Ir ir = state.ranges().empty() ? with_weights(state.ir(), weights.layout())
                                       : trusted_stand_ins(SymbolicGraph(Access::state(graph_)), {}, weights.layout());
  Names unscaled;
  for (const auto& [layer, scale] : weights.cancelling()) unscaled.insert(layer);
  for (bool holds = false; !std::exchange(holds, true);) {
    program_ = Planner(ir, interface_, given, {engines}, unscaled).plan(nullptr);
    memory_ = weights.memory_for(program_, nullptr);
    for (const auto& [layer, address, elements] : program_.scaled) {
      if (ScaledWeights::are_in_range({static_cast<const std::uint16_t*>(memory_.bases()[address]), elements}))
        continue;
      unscaled.insert(layer);
      holds = false;
    }
  }
}

void SharedPlan::refresh() const {
  if (memory_.refresh) memory_.refresh->enqueue(nullptr);
}

void SharedPlan::run(const VariantPack& pack, const RunAt& at) const {
  refresh();
  run_program(graph_, interface_, program_, memory_.bases(), pack, at);
}

WeightSource source_for(const Tensor& input, const void* data) {
  return {{.name = input.name(), .type = input.data_type(), .dims = input.dims(), .strides = input.strides()}, data};
}

}  // namespace weft::test
