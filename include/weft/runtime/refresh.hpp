// Brings what a plan has derived from borrowed weights up to date, before each of its runs.
//
// The host cannot know of every write, and a replayed CUDA graph has no host. So the GPU takes fingerprints of the
// bytes that the derivations read, and a conditional node repeats the derivations if one of those has changed.
//
// Runs on several streams may all find the same change. Each then writes the same values, with temporaries of its own,
// and the fingerprints are recorded only after that.
#pragma once

#include <algorithm>
#include <cstddef>
#include <forward_list>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "weft/engines/beside_capture.hpp"
#include "weft/runtime/device.hpp"
#include "weft/runtime/fingerprint_kernel.hpp"
#include "weft/runtime/launch.hpp"

namespace weft::detail {

/// For a plan that reads all its borrowed weights in place. Kernels may read a constant before the kernel ahead of them
/// has ended, which may be the one that writes it.
class WeightBarrier final : public Refresh {
 public:
  explicit WeightBarrier(DeviceMemory spare) : spare_(std::move(spare)) {}

  void enqueue(cudaStream_t stream) override { enqueue_barrier(spare_.get(), stream); }

 private:
  DeviceMemory spare_;
};

class ConditionalRefresh final : public Refresh {
 public:
  /// `kernel` is of `fingerprint_program`.
  ConditionalRefresh(std::vector<Follower> followers, std::shared_ptr<const Kernel> kernel, Allocator allocator)
      : followers_(std::move(followers)), kernel_(std::move(kernel)), allocator_(std::move(allocator)) {
    std::vector<BorrowedChunk> chunks;
    for (const Follower& each : followers_) {
      chunks.insert(chunks.end(), each.chunks.begin(), each.chunks.end());
      setup_bytes_ = std::max(setup_bytes_, each.setup_bytes);
      const auto is_cudnn = [](const Call& call) { return call.engine == "cudnn"; };
      if (!handle_ && std::ranges::any_of(each.calls, is_cudnn)) handle_.emplace();
    }
    chunk_count_ = std::ssize(chunks);
    chunks_ = allocate(allocator_, chunks.size() * sizeof(BorrowedChunk));
    check(
        cudaMemcpyAsync(chunks_.get(), chunks.data(), chunks.size() * sizeof(BorrowedChunk), cudaMemcpyDefault, side()),
        "list the borrowed weights");
    own_ = new_body();
    launchable_ = instantiate(capture(side(), [&] { embed(own_, side()); }));
  }

  /// CUDA runs the launches of one graph in turn, so those share one body. Each capture gets another.
  void enqueue(cudaStream_t stream) override {
    const std::scoped_lock lock(mutex_);
    if (!is_capturing(stream)) return check(cudaGraphLaunch(launchable_.get(), stream), "check the borrowed weights");
    const BesideCapture guard;
    auto idle = std::ranges::find_if(captured_, [](const Body& each) { return !each.ties.any(); });
    if (idle == captured_.end()) idle = captured_.insert_after(captured_.before_begin(), new_body());
    idle->ties.tie_to(Frontier::of(stream).graph);
    embed(*idle, stream);
    enqueue_barrier(nullptr, stream);
  }

 private:
  /// A flag followed by the temporaries, and the derivations as they run on those.
  struct Body {
    DeviceMemory memory;
    CudaGraph derivations;
    GraphTies ties;
  };

  cudaStream_t side() const { return handle_ ? handle_->stream() : stream_.get(); }

  FingerprintKernels kernels_for(const Body& body) const {
    return {*kernel_, chunks_.get(), chunk_count_, body.memory.get()};
  }

  Body new_body() const {
    Body body;
    body.memory = allocate(allocator_, workspace_alignment + setup_bytes_);
    check(cudaMemsetAsync(body.memory.get(), 0, workspace_alignment, side()), "clear a flag");
    check(cudaStreamSynchronize(side()), "clear a flag");
    body.derivations = capture(side(), [&] {
      for (const Follower& each : followers_) {
        Bases bases = each.bases;
        bases.setup = static_cast<char*>(body.memory.get()) + workspace_alignment;
        for (const Call& call : each.calls) launch_call(call, bases, handle_ ? handle_->handle() : nullptr, side());
      }
      enqueue_barrier(nullptr, side());
      kernels_for(body).record(side());
    });
    return body;
  }

  /// Adds the check and the derivations to what `stream` is capturing.
  void embed(const Body& body, cudaStream_t stream) const {
    cudaGraphNodeParams parameters = {};
    parameters.type = cudaGraphNodeTypeConditional;
    cudaConditionalNodeParams& condition = parameters.conditional;
    condition.type = cudaGraphCondTypeIf;
    condition.size = 1;
    check(cudaGraphConditionalHandleCreate(&condition.handle, Frontier::of(stream).graph, 0, 0), "create a condition");
    kernels_for(body).compare(stream);
    kernels_for(body).steer(condition.handle, stream);
    append_node(parameters, stream);
    add_child(condition.phGraph_out[0], {}, body.derivations);
  }

  std::vector<Follower> followers_;
  std::shared_ptr<const Kernel> kernel_;
  Allocator allocator_;
  std::size_t setup_bytes_ = 0;
  std::int64_t chunk_count_ = 0;
  DeviceMemory chunks_;
  Stream stream_ = create_stream();
  std::optional<OwnHandle> handle_;  // if a derivation runs on cuDNN
  Body own_;
  CudaGraphExec launchable_;
  std::mutex mutex_;
  std::forward_list<Body> captured_;
};

}  // namespace weft::detail
