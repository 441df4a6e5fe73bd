// What a `Plan` holds: it checks a call's arguments and enqueues the program.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "weft/pack/interface.hpp"
#include "weft/planner/instance.hpp"
#include "weft/planner/origin.hpp"
#include "weft/runtime/capture.hpp"
#include "weft/runtime/device.hpp"
#include "weft/runtime/host_scalar.hpp"
#include "weft/runtime/known_addresses.hpp"
#include "weft/runtime/launch.hpp"
#include "weft/runtime/runs.hpp"

namespace weft::detail {

/// The checked arguments of a run.
struct Arguments {
  Bases bases;
  std::vector<HostScalar> scalars;
};

class Executable {
 public:
  Executable(Program program, Interface interface, int device, ConstantMemory constants, Origin origin)
      : program_(std::move(program)),
        interface_(std::move(interface)),
        device_(device),
        constants_(std::move(constants)),
        origin_(std::move(origin)),
        scalar_bytes_(scalar_bytes(interface_)) {}

  /// The workspace holds slack to align it, the program's part, and a place for each scalar that may come from the
  /// host.
  std::size_t workspace_bytes(const Instance& instance) const {
    return instance.workspace + scalar_bytes_ > 0 ? instance.workspace + scalar_bytes_ + alignment_slack : 0;
  }

  /// Enough for any sizes.
  std::size_t workspace_bytes() const { return workspace_bytes({program_.memory.workspace}); }
  static std::size_t most_overhead(const Interface& interface) { return alignment_slack + scalar_bytes(interface); }

  const Origin& origin() const { return origin_; }
  const Interface& interface() const { return interface_; }
  bool is_captured() const { return captures_.any(); }
  const Program& program() const { return program_; }
  const std::vector<Call>& calls() const { return program_.calls; }

  void require_current_device() const {
    if (const int device = current_device(); device != device_) {
      fail(ErrorCode::invalid_argument, "the plan is for GPU ", device_, ", but GPU ", device, " is current");
    }
  }

  /// The result refers to `instance`.
  Arguments check_arguments(const VariantPack& pack, void* workspace, const Instance& instance) const {
    require_current_device();
    const std::size_t bytes = workspace_bytes(instance);
    Arguments arguments{constants_.bases(interface_.resolve(pack, device_, instance.slots)), {}};
    KnownAddresses* const known = DataAccess::known_addresses(pack);
    arguments.bases.workspace = aligned_workspace(workspace, bytes, known);
    instance.apply_to(arguments.bases);
    const RunSlots slots{interface_.slots(), instance.slots};
    for (std::size_t index = 0; index < slots.size(); ++index) {
      const Slot& slot = slots[index];
      void*& address = arguments.bases.slots[index];
      if (address == nullptr) continue;
      const auto distance = reinterpret_cast<std::intptr_t>(address) - reinterpret_cast<std::intptr_t>(workspace);
      if (pack.checks_overlap() && bytes > 0 && distance < static_cast<std::int64_t>(bytes) && distance > -slot.bytes) {
        slot.reject("it overlaps the workspace");
      }

      const cudaPointerAttributes where = locate(address, known);
      if (slot.is_scalar() && (where.type == cudaMemoryTypeUnregistered || where.type == cudaMemoryTypeHost)) {
        const auto offset =
            static_cast<std::int64_t>(instance.workspace + arguments.scalars.size() * default_alignment);
        HostScalar& scalar = arguments.scalars.emplace_back(HostScalar{arguments.bases[{Space::workspace, offset}]});
        std::memcpy(scalar.words, std::exchange(address, scalar.target), slot.bytes);
      } else if (!is_reachable(where)) {
        slot.reject("its address is not in the memory of GPU ", device_);
      }
    }
    return arguments;
  }

  void execute(cudnnHandle_t handle, const VariantPack& pack, void* workspace, const Instance& instance) const {
    cudaStream_t stream = stream_of(handle);
    const Arguments arguments = check_arguments(pack, workspace, instance);
    refresh(stream);
    enqueue(arguments, handle, stream);
  }

  /// It goes before each run, and is no part of `enqueue`: a CUDA graph with its conditional node could be neither
  /// updated nor nested.
  void refresh(cudaStream_t stream) const {
    if (constants_.refresh) constants_.refresh->enqueue(stream);
  }

  /// The same in the caller's graph. Returns the nodes that the run must wait for.
  std::vector<cudaGraphNode_t> refresh_in(cudaGraph_t graph, std::span<const cudaGraphNode_t> dependencies) const {
    std::vector<cudaGraphNode_t> last(dependencies.begin(), dependencies.end());
    if (!constants_.refresh) return last;
    const Stream stream = create_stream();
    capture_into(graph, dependencies, stream.get(), [&] {
      refresh(stream.get());
      last = Frontier::of(stream.get()).nodes;
    });
    return last;
  }

  /// After a run for a caller who does not hold the plan, which is then not freed before the run has ended.
  void note_run(cudaStream_t stream) const {
    if (!is_capturing(stream)) runs_.note(stream);
  }

  /// `handle` must be set to `stream`. In a capture the steps of a wave become parallel branches.
  void enqueue(const Arguments& arguments, cudnnHandle_t handle, cudaStream_t stream) const {
    for (const HostScalar& scalar : arguments.scalars) scalar.upload(stream);
    const bool forks = is_capturing(stream);
    if (forks) captures_.tie_to(Frontier::of(stream).graph);
    for (auto first = calls().begin(), last = first; first != calls().end(); first = last) {
      last =
          std::find_if(first + 1, calls().end(), [&](const Call& call) { return !forks || call.wave != first->wave; });
      const auto launch_member = [&](std::size_t index) { launch_call(first[index], arguments.bases, handle, stream); };
      if (last - first == 1) {
        launch_member(0);
      } else {
        branch(stream, last - first, launch_member);
      }
    }
  }

 private:
  static constexpr std::size_t alignment_slack = workspace_alignment - default_alignment;

  static std::size_t scalar_bytes(const Interface& interface) {
    const auto may_be_on_host = [](const Slot& slot) { return slot.is_needed && slot.is_scalar(); };
    return std::count_if(interface.slots().begin(), interface.slots().end(), may_be_on_host) * default_alignment;
  }

  /// `address` is not null, but `known` may be.
  cudaPointerAttributes locate(const void* address, KnownAddresses* known) const {
    cudaPointerAttributes attributes{};
    if (known != nullptr && known->contains(address)) {
      attributes.type = cudaMemoryTypeDevice;
      attributes.device = device_;
      return attributes;
    }
    check(cudaPointerGetAttributes(&attributes, address), "look up an address");
    if (known != nullptr && attributes.type == cudaMemoryTypeDevice && attributes.device == device_)
      known->add(address);
    return attributes;
  }

  bool is_reachable(const cudaPointerAttributes& where) const {
    return where.type != cudaMemoryTypeUnregistered && (where.type != cudaMemoryTypeDevice || where.device == device_);
  }

  void* aligned_workspace(void* workspace, std::size_t bytes, KnownAddresses* known) const {
    if (bytes == 0) return nullptr;
    const auto address = reinterpret_cast<std::intptr_t>(workspace);
    const char* fault = nullptr;
    if (workspace == nullptr) {
      fault = "null";
    } else if (address % default_alignment != 0) {
      fault = "not aligned to 16 bytes";
    } else if (!is_reachable(locate(workspace, known))) {
      fault = "not in the GPU's memory";
    }
    if (fault != nullptr) {
      fail(ErrorCode::invalid_argument, "the plan needs a workspace of ", bytes, " bytes, but its address is ", fault);
    }
    return static_cast<char*>(workspace) + (round_up(address, workspace_alignment) - address);
  }

  Program program_;
  Interface interface_;
  int device_;
  ConstantMemory constants_;
  Origin origin_;
  std::size_t scalar_bytes_;
  GraphTies captures_;
  mutable Runs runs_;  // last, so that it waits before anything is freed
};

}  // namespace weft::detail
