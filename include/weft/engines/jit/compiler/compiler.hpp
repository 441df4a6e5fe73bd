// From a program's source to machine code, through NVRTC. It needs no GPU.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "weft/core/digest.hpp"
#include "weft/core/file.hpp"
#include "weft/engines/cuda.hpp"
#include "weft/engines/jit/compiler/headers.hpp"
#include "weft/engines/jit/compiler/nvrtc_pool.hpp"

namespace weft::detail::jit {

inline void check_nvrtc(nvrtcResult status, std::string_view action) {
  if (status == NVRTC_SUCCESS) return;
  fail(ErrorCode::backend, "NVRTC failed to ", action, ": ", Nvrtc::get().get_error_string(status));
}

/// One of the results of a compilation, through the pair of calls that give its size and its bytes.
inline std::string nvrtc_result(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, std::size_t*),
                                nvrtcResult (*get)(nvrtcProgram, char*)) {
  std::size_t size = 0;
  check_nvrtc(get_size(program, &size), "measure a result");
  std::string bytes(size, '\0');
  check_nvrtc(get(program, bytes.data()), "fetch a result");
  return bytes;
}

/// Where the compilation of `source` leaves its files, less their endings. Empty unless WEFT_DUMP_DIR is set.
inline std::string dump_path(std::string_view source, int architecture) {
  const char* folder = std::getenv("WEFT_DUMP_DIR");
  if (folder == nullptr || *folder == '\0') return {};
  constexpr std::string_view marker = "KERNEL(";
  const std::size_t at = source.find(marker);
  const std::string_view entry = at == std::string_view::npos ? "weft" : source.substr(at + marker.size());
  const std::string_view name = entry.substr(0, entry.find(','));
  return text(folder, '/', name, '_', digest_of(source), "_sm", architecture);
}

/// The newest architecture that NVRTC knows, up to `architecture`.
inline int known_architecture(int architecture) {
  int count = 0;
  check_nvrtc(Nvrtc::get().get_architecture_count(&count), "list its architectures");
  std::vector<int> known(count);  // in rising order
  check_nvrtc(Nvrtc::get().get_architectures(known.data()), "list its architectures");
  const auto newer = std::upper_bound(known.begin(), known.end(), architecture);
  return newer != known.begin() ? newer[-1] : architecture;
}

/// The CUBIN for `architecture`, which is 90 for sm_90. For a GPU that NVRTC does not know it is PTX of an older one,
/// which the driver compiles as it loads.
inline std::string compile_code(const std::string& source, int architecture) {
  const NvrtcLease lease;
  const Nvrtc& nvrtc = lease.get();
  std::vector<const char*> headers;
  std::vector<const char*> names;
  for (const DeviceHeader* header : headers_of(source)) {
    headers.push_back(header->source);
    names.push_back(header->name);
  }
  nvrtcProgram created = nullptr;
  check_nvrtc(nvrtc.create_program(&created, source.c_str(), "weft.cu", static_cast<int>(names.size()), headers.data(),
                                   names.data()),
              "create a program");
  const std::unique_ptr<nvrtcProgram, decltype(nvrtc.destroy_program)> owner(&created, nvrtc.destroy_program);
  const auto log = [&] { return text(nvrtc_result(created, nvrtc.get_log_size, nvrtc.get_log).c_str()); };

  // Hopper has wgmma only as sm_90a.
  const int known = known_architecture(architecture);
  const bool is_native = known == architecture;
  const std::string target =
      text("--gpu-architecture=", is_native ? "sm_" : "compute_", known, architecture == 90 ? "a" : "");
  // Without the last, a generic lambda counts as a host function.
  std::vector<const char*> options = {target.c_str(), "--std=c++17", "--device-as-default-execution-space"};
  if (nvrtc.version_number() >= 12040) options.push_back("--minimal");  // it then parses no runtime API
  const std::string dump = dump_path(source, architecture);
  options.push_back(dump.empty() ? "--disable-warnings" : "--ptxas-options=--verbose");
  if (!dump.empty()) write_file(dump + ".cu", source);
  const nvrtcResult status = nvrtc.compile_program(created, static_cast<int>(options.size()), options.data());
  if (status != NVRTC_SUCCESS) {
    fail(ErrorCode::backend, "NVRTC failed to compile a kernel for sm_", architecture, ": ",
         nvrtc.get_error_string(status), '\n', log());
  }
  if (!is_native) return nvrtc_result(created, nvrtc.get_ptx_size, nvrtc.get_ptx);
  std::string cubin = nvrtc_result(created, nvrtc.get_cubin_size, nvrtc.get_cubin);
  if (!dump.empty()) {
    write_file(dump + ".ptx", nvrtc_result(created, nvrtc.get_ptx_size, nvrtc.get_ptx).c_str());
    write_file(dump + ".cubin", cubin);
    write_file(dump + ".log", log());
  }
  return cubin;
}

}  // namespace weft::detail::jit
