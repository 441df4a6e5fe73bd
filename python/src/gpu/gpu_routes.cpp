// The routes that run a plan.
#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "../route.hpp"
#include "handles.hpp"
#include "held_plan.hpp"
#include "recordings.hpp"
#include "staging.hpp"

namespace weft::python {
namespace {

HandlePool& pool_of(nb::handle handle) {
  return handle.is_none() ? HandlePool::shared() : nb::cast<HandlePool&>(handle);
}

std::shared_ptr<HeldPlan> profile_plan(const HeldPlan& held, const VariantPack& pack, void* workspace,
                                       cudaStream_t stream) {
  const HandlePool::Lease handle(HandlePool::shared(), held.device(), stream);
  return std::make_shared<HeldPlan>(held.plan().profile(handle.get(), pack, workspace), held.device());
}

/// Runs arrays that are on the GPU, on their framework's stream. This is the path that must be quick.
class DeviceRoute {
 public:
  /// `allocate_workspace` returns an array, or is None if the plan needs none. `find_stream` returns an integer.
  /// `waits` is for a framework whose allocator knows nothing of that stream. `may_bind` is false if a custom op must
  /// be called on each run.
  DeviceRoute(std::shared_ptr<HeldPlan> held, Wiring wiring, nb::object allocate_workspace, nb::object find_stream,
              bool waits, bool may_bind)
      : held_(std::move(held)),
        wiring_(std::move(wiring)),
        allocate_workspace_(std::move(allocate_workspace)),
        find_stream_(std::move(find_stream)),
        waits_(waits),
        may_bind_(may_bind),
        recordings_(held_->retired()) {}

  nb::tuple run(const nb::tuple& arrays, nb::handle handle) {
    HandlePool& pool = pool_of(handle);
    const Call call = prepare(arrays);
    const OnDevice scope(held_->device());
    const bool is_captured = detail::is_capturing(call.stream);
    const std::shared_ptr<Recording> recording = is_captured || !may_bind_ ? nullptr : find_recording(call);
    {
      const nb::gil_scoped_release released;
      if (recording) {
        recording->launch(call.stream);
      } else {
        const HandlePool::Lease lease(pool, held_->device(), call.stream);
        held_->plan().execute(lease.get(), wiring_.pack(call.memory.tensors), call.workspace);
      }
      if (is_captured) {
        held_->note_capture(call.stream);
      } else if (waits_) {
        detail::check(cudaStreamSynchronize(call.stream), "finish a run");
      } else {
        held_->note_run(call.stream);
      }
    }
    return call.memory.outputs;
  }

  std::shared_ptr<HeldPlan> profile(const nb::tuple& arrays) const {
    const Call call = prepare(arrays);
    const nb::gil_scoped_release released;
    const OnDevice scope(held_->device());
    return profile_plan(*held_, wiring_.pack(call.memory.tensors), call.workspace, call.stream);
  }

 private:
  /// The workspace goes back to the framework's allocator as soon as the run is enqueued. That is safe, since the
  /// allocator gives it out again only for the same stream.
  struct Call {
    CallMemory memory;
    nb::object workspace_array = {};
    void* workspace = nullptr;
    cudaStream_t stream = nullptr;
  };

  Call prepare(const nb::tuple& arrays) const {
    Call call{wiring_.gather(arrays)};
    if (!allocate_workspace_.is_none()) {
      call.workspace_array = allocate_workspace_();
      call.workspace = wiring_.borrow_new(call.workspace_array, call.memory).tensor.data;
    }
    call.stream = stream_numbered(nb::cast<std::uintptr_t>(find_stream_()));
    return call;
  }

  /// Binding captures a stream, and CUDA forbids synchronising the device meanwhile. So it is done with the GIL held,
  /// which keeps other threads from calling `torch.cuda.synchronize`, unless a custom op lets go of it.
  std::shared_ptr<Recording> find_recording(const Call& call) {
    Recordings::Addresses addresses;
    addresses.reserve(call.memory.tensors.size() + 1);
    for (const Borrowed& each : call.memory.tensors) {
      if (each.tensor.device.device_type != kDLCUDA) return nullptr;  // a bound plan would keep a host scalar's value
      addresses.push_back(each.tensor.data);
    }
    addresses.push_back(call.workspace);
    return recordings_.find(addresses, [&] {
      // A recording outlasts the caller's handle.
      const HandlePool::Lease lease(HandlePool::shared(), held_->device(), call.stream);
      return held_->plan().bind(lease.get(), wiring_.pack(call.memory.tensors), call.workspace);
    });
  }

  std::shared_ptr<HeldPlan> held_;
  Wiring wiring_;
  nb::object allocate_workspace_;
  nb::object find_stream_;
  bool waits_;
  bool may_bind_;
  Recordings recordings_;
};

/// Copies host arrays to the GPU, runs them there, and copies back those that were written.
struct StagedRoute {
  std::shared_ptr<HeldPlan> held;
  Wiring wiring;
  std::vector<std::size_t> written;  ///< Positions in the wiring.

  nb::tuple run(const nb::tuple& arrays, nb::handle handle) const {
    HandlePool& pool = pool_of(handle);
    const CallMemory memory = wiring.gather(arrays);
    staged(memory, [&](const Staging& staging) {
      const HandlePool::Lease lease(pool, held->device(), nullptr);
      held->plan().execute(lease.get(), wiring.pack(staging.tensors()), staging.workspace());
      detail::check(cudaStreamSynchronize(nullptr), "finish a run");
      for (const std::size_t index : written) staging.copy_back(index);
    });
    return memory.outputs;
  }

  std::shared_ptr<HeldPlan> profile(const nb::tuple& arrays) const {
    std::shared_ptr<HeldPlan> timed;
    staged(wiring.gather(arrays), [&](const Staging& staging) {
      timed = profile_plan(*held, wiring.pack(staging.tensors()), staging.workspace(), nullptr);
    });
    return timed;
  }

  template <class Work>
  void staged(const CallMemory& memory, const Work& work) const {
    const std::size_t given = memory.tensors.size() - memory.outputs.size();
    const nb::gil_scoped_release released;
    const OnDevice scope(held->device());
    work(Staging(wiring.keys(), memory.tensors, given, held->plan().workspace_size(), held->device()));
  }
};

}  // namespace

void bind_gpu_routes(nb::module_& module) {
  nb::class_<DeviceRoute>(module, "DeviceRoute")
      .def(nb::init<std::shared_ptr<HeldPlan>, Wiring, nb::object, nb::object, bool, bool>(), nb::arg(), nb::arg(),
           nb::arg().none(), nb::arg(), nb::arg(), nb::arg())
      .def("run", &DeviceRoute::run, nb::arg(), nb::arg().none())
      .def("profile", &DeviceRoute::profile);
  nb::class_<StagedRoute>(module, "StagedRoute")
      .def(nb::init<std::shared_ptr<HeldPlan>, Wiring, std::vector<std::size_t>>())
      .def("run", &StagedRoute::run, nb::arg(), nb::arg().none())
      .def("profile", &StagedRoute::profile);
}

}  // namespace weft::python
