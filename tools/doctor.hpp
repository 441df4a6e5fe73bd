// Checks each thing that a plan needs, and says where it comes from.
#pragma once

#include <cublasLt.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>
#include <functional>
#include <iostream>
#include <string>
#include <weft/engines/jit/compiler/compiler.hpp>
#include <weft/runtime/device.hpp>
#include <weft/weft.hpp>

#include "session.hpp"

namespace tool {

class Doctor {
 public:
  /// Returns whether nothing is missing.
  bool examine() {
    std::cout << "Weft: " WEFT_VERSION_STRING "\n";
    report("CUDA runtime", [] { return detail::cuda_version(cudaRuntimeGetVersion) + from(cudaRuntimeGetVersion); });
    report("cuDNN", [] {
      detail::require_recent_cudnn(cudnnGetVersion());
      return detail::dotted_version(cudnnGetVersion()) + from(cudnnGetVersion);
    });
    report("cuBLASLt", [] { return detail::dotted_version(cublasLtGetVersion()) + from(cublasLtGetVersion); });
    report("NVRTC", [] {
      detail::jit::compile_code("", 80);  // it needs a second library for this
      const auto& nvrtc = detail::jit::Nvrtc::get();
      return nvrtc.version() + from(nvrtc.get_version);
    });
    report("Cache", cache);
    if (!report("GPU", gpus)) return false;
    for (const char* engine : {"cublaslt", "cudnn", "generated"}) {
      report(detail::text("Engine ", engine), [&] { return try_engine(engine); });
    }
    return is_well_;
  }

 private:
  bool report(const std::string& part, const std::function<std::string()>& find) {
    try {
      const std::string found = find();
      std::cout << part << ": " << found << '\n';
      return true;
    } catch (const weft::Error& error) {
      std::cout << part << ": MISSING: " << error.what() << '\n';
      return is_well_ = false;
    }
  }

  static std::string from(auto* function) {
    Dl_info library{};
    return dladdr(reinterpret_cast<void*>(function), &library) != 0 ? detail::text(", from ", library.dli_fname) : "";
  }

  /// A cache that keeps nothing costs only time, so it is never missing.
  static std::string cache() {
    const weft::Cache own;
    if (own.directory().empty()) return "nothing is kept on disk";
    const bool is_read_only = access(own.directory().c_str(), W_OK) != 0 && errno != ENOENT;
    return detail::text(own.directory(), ", ", own.entries().size(), " entries",
                        is_read_only ? ", cannot be written" : "");
  }

  static std::string gpus() {
    const detail::Gpu gpu = detail::current_gpu();
    int count = 0;
    detail::check(cudaGetDeviceCount(&count), "count the GPUs");
    return detail::text(gpu.name, ", sm_", gpu.architecture, ", one of ", count, "; the driver is for CUDA ",
                        detail::cuda_version(cudaDriverGetVersion));
  }

  /// Each of them can run a matmul. cuDNN's is compiled at run time, so it needs most of cuDNN's libraries.
  static std::string try_engine(const std::string& engine) {
    weft::Graph g({weft::f16});
    const weft::Tensor x = g.tensor("x", {1, 128, 128});
    g.relu(g.matmul(x, g.tensor("w", {1, 128, 128}))).set_output();
    const detail::OwnHandle own;
    const weft::Plan plan = weft::compile(g, own.handle(), {.cache = weft::Cache::none(), .allowed_engines = {engine}});
    return "builds " + plan.steps().front().variant;
  }

  bool is_well_ = true;
};

}  // namespace tool
