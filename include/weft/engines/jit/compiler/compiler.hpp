// From a program's source to machine code, through NVRTC. It needs no GPU.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "weft/engines/cuda.hpp"
#include "weft/engines/jit/compiler/intrinsics.hpp"
#include "weft/engines/jit/compiler/library.hpp"
#include "weft/engines/jit/compiler/nvrtc.hpp"

namespace weft::detail::jit {

inline void check_nvrtc(nvrtcResult status, std::string_view action) {
  if (status == NVRTC_SUCCESS) return;
  fail(ErrorCode::backend, "NVRTC failed to ", action, ": ", Nvrtc::get().get_error_string(status));
}

inline void destroy_nvrtc_program(nvrtcProgram program) { Nvrtc::get().destroy_program(&program); }

/// One of the results of a compilation, through the pair of calls that give its size and its bytes.
inline std::string nvrtc_result(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, std::size_t*),
                                nvrtcResult (*get)(nvrtcProgram, char*)) {
  std::size_t size = 0;
  check_nvrtc(get_size(program, &size), "measure a result");
  std::string bytes(size, '\0');
  check_nvrtc(get(program, bytes.data()), "fetch a result");
  return bytes;
}

/// The CUBIN for `architecture`, which is 90 for sm_90. The driver then has nothing to compile.
inline std::string compile_cubin(std::string_view source, int architecture) {
  const Nvrtc& nvrtc = Nvrtc::get();
  const std::string whole = text(intrinsics_source, library_source, source);
  nvrtcProgram created = nullptr;
  check_nvrtc(nvrtc.create_program(&created, whole.c_str(), "weft.cu", 0, nullptr, nullptr), "create a program");
  const Owned<nvrtcProgram, destroy_nvrtc_program> program(created);

  // Hopper has wgmma only as sm_90a.
  const std::string target = text("--gpu-architecture=sm_", architecture, architecture == 90 ? "a" : "");
  const char* const options[] = {target.c_str(), "--std=c++17", "--disable-warnings"};
  const nvrtcResult status = nvrtc.compile_program(created, std::size(options), options);
  if (status != NVRTC_SUCCESS) {
    fail(ErrorCode::backend, "NVRTC failed to compile a kernel for sm_", architecture, ": ",
         nvrtc.get_error_string(status), '\n', nvrtc_result(created, nvrtc.get_log_size, nvrtc.get_log).c_str());
  }
  return nvrtc_result(created, nvrtc.get_cubin_size, nvrtc.get_cubin);
}

}  // namespace weft::detail::jit
