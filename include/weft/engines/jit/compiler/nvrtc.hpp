// NVRTC, loaded at its first use. A program that has none still starts, can run saved plans, and is told what it lacks.
#pragma once

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nvrtc.h>

#include <string>

#include "weft/core/error.hpp"

namespace weft::detail::jit {

class Nvrtc {
  void* library_;  // first, since the others come from it; never closed

 public:
  /// The one that belongs to the toolkit which Weft was built with.
  static const Nvrtc& get() {
    static const Nvrtc loaded(text("libnvrtc.so.", CUDART_VERSION / 1000));
    return loaded;
  }

  explicit Nvrtc(const std::string& file) : library_(open(file)) {}

  /// As in `CUDART_VERSION`.
  int version_number() const {
    int major = 0;
    int minor = 0;
    get_version(&major, &minor);
    return 1000 * major + 10 * minor;
  }

  std::string version() const { return text(version_number() / 1000, '.', version_number() % 1000 / 10); }

  // NOLINTBEGIN(bugprone-macro-parentheses): `member` is the name that it declares.
#define WEFT_DETAIL_LOAD(member, symbol) \
  decltype(&(symbol)) member = reinterpret_cast<decltype(&(symbol))>(find(#symbol))
  WEFT_DETAIL_LOAD(get_version, nvrtcVersion);
  WEFT_DETAIL_LOAD(get_architecture_count, nvrtcGetNumSupportedArchs);
  WEFT_DETAIL_LOAD(get_architectures, nvrtcGetSupportedArchs);
  WEFT_DETAIL_LOAD(get_error_string, nvrtcGetErrorString);
  WEFT_DETAIL_LOAD(create_program, nvrtcCreateProgram);
  WEFT_DETAIL_LOAD(destroy_program, nvrtcDestroyProgram);
  WEFT_DETAIL_LOAD(compile_program, nvrtcCompileProgram);
  WEFT_DETAIL_LOAD(get_log_size, nvrtcGetProgramLogSize);
  WEFT_DETAIL_LOAD(get_log, nvrtcGetProgramLog);
  WEFT_DETAIL_LOAD(get_ptx_size, nvrtcGetPTXSize);
  WEFT_DETAIL_LOAD(get_ptx, nvrtcGetPTX);
  WEFT_DETAIL_LOAD(get_cubin_size, nvrtcGetCUBINSize);
  WEFT_DETAIL_LOAD(get_cubin, nvrtcGetCUBIN);
#undef WEFT_DETAIL_LOAD
  // NOLINTEND(bugprone-macro-parentheses)

 private:
  /// Looks where the loader does, and then beside the CUDA runtime.
  static void* open(const std::string& file) {
    if (void* library = dlopen(file.c_str(), RTLD_NOW)) return library;
    const std::string cause = dlerror();
    if (Dl_info runtime{}; dladdr(reinterpret_cast<void*>(&cudaRuntimeGetVersion), &runtime) != 0) {
      const std::string path = runtime.dli_fname;
      if (void* library = dlopen((path.substr(0, path.rfind('/') + 1) + file).c_str(), RTLD_NOW)) return library;
    }
    fail(ErrorCode::unsupported, "NVRTC is missing: ", cause);
  }

  void* find(const char* symbol) const {
    void* function = dlsym(library_, symbol);
    if (function == nullptr) fail(ErrorCode::unsupported, "NVRTC is too old: it has no ", symbol);
    return function;
  }
};

}  // namespace weft::detail::jit
