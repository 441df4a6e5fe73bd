// A subject's plan, and its tensors on the GPU.
#pragma once

#include <string>
#include <vector>
#include <weft/runtime/stopwatch.hpp>

#include "subject.hpp"

namespace tool {

/// Empty if there is a GPU that Weft can use.
inline std::string why_no_gpu() {
  try {
    detail::current_gpu();
    return "";
  } catch (const weft::Error& error) {
    return error.what();
  }
}

class Session {
 public:
  Session(Subject& subject, const Arguments& arguments) : subject_(subject), plan_(make_plan(arguments)) {
    for (const Buffer& buffer : subject.buffers) {
      void* address = memory_.emplace_back(detail::allocate({}, buffer.bytes.size())).get();
      copy(address, buffer.bytes.data(), buffer.bytes.size());
      pack_.set(buffer.tensor, address);
    }
  }

  const weft::Plan& plan() const { return plan_; }

  /// Leaves the results in the subject's buffers.
  void run() const {
    plan_.execute(own_.handle(), pack_, workspace_.get());
    for (std::size_t index = 0; index < memory_.size(); ++index) {
      std::vector<char>& bytes = subject_.buffers[index].bytes;
      copy(bytes.data(), memory_[index].get(), bytes.size());
    }
  }

  weft::Plan profile() const { return plan_.profile(own_.handle(), pack_, workspace_.get()); }

  /// The median time of a run, back to back inside a CUDA graph.
  double microseconds() const {
    const detail::CaptureStream side(own_.handle());
    detail::Stopwatch stopwatch(side);
    stopwatch.add(0, [&] { plan_.execute(side.handle(), pack_, workspace_.get()); });
    return stopwatch.microseconds().front();
  }

 private:
  weft::Plan make_plan(const Arguments& arguments) const {
    weft::CompileOptions options{.effort = arguments.tuned ? weft::Effort::tuned : weft::Effort::quick};
    for (const Buffer& buffer : subject_.buffers) {
      if (buffer.is_constant) options.constants.set(buffer.tensor, buffer.bytes.data());
    }
    const weft::Plan whole = subject_.saved ? subject_.saved->restore(own_.handle(), options)
                                            : weft::compile(subject_.graph, own_.handle(), options);
    weft::Plan fixed = whole.specialize(subject_.sizes);
    if (!arguments.save.empty()) weft::save_plan(whole, arguments.save);
    return fixed;
  }

  void copy(void* to, const void* from, std::size_t bytes) const {
    if (bytes > 0) detail::check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, own_.stream()), "copy a tensor");
    detail::check(cudaStreamSynchronize(own_.stream()), "finish the run");
  }

  Subject& subject_;
  detail::OwnHandle own_;
  weft::Plan plan_;
  detail::DeviceMemory workspace_ = detail::allocate({}, plan_.workspace_size());
  std::vector<detail::DeviceMemory> memory_;  // by buffer
  weft::VariantPack pack_;
};

}  // namespace tool
