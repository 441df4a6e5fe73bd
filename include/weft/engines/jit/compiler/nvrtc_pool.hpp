// NVRTC parses one program at a time, under a lock in its global data, and parsing is a fifth to a half of its work. So
// more than a few threads gain nothing, unless they use separate copies of the library.
#pragma once

#include <dlfcn.h>
#include <signal.h>  // NOLINT(modernize-deprecated-headers): for POSIX's sigaction
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>

#include "weft/core/log.hpp"
#include "weft/core/mapped_file.hpp"
#include "weft/engines/jit/compiler/nvrtc.hpp"

namespace weft::detail::jit {

/// The loader shares a file's data among all who open it, so the copy is a file of its own, in memory. That takes about
/// 100 MB until the process ends.
inline Nvrtc copy_of(const Nvrtc& original) {
  Dl_info found{};
  dladdr(reinterpret_cast<void*>(original.get_version), &found);
  const std::string path = found.dli_fname;
  // The copy has no folder in which to find this, but takes it once it is loaded.
  const std::string builtins = text(path.substr(0, path.rfind('/') + 1), "libnvrtc-builtins.so.", original.version());
  if (dlopen(builtins.c_str(), RTLD_NOW) == nullptr) fail(ErrorCode::unsupported, dlerror());
  const MappedFile source = MappedFile::of(path);
  rlimit file_size{};
  if (getrlimit(RLIMIT_FSIZE, &file_size) != 0 || file_size.rlim_cur < source.bytes.size())
    fail_on_file("copy", path, EFBIG);  // writing past that limit would end the process
  File copy(fdopen(memfd_create("nvrtc", MFD_CLOEXEC), "w"));
  if (!copy || std::fwrite(source.bytes.data(), source.bytes.size(), 1, copy.get()) != 1 ||
      std::fflush(copy.get()) != 0)
    fail_on_file("copy", path, errno);
  Nvrtc loaded(text("/proc/self/fd/", fileno(copy.get())));
  std::ignore = copy.release();  // it stays open, so that no later copy has its name
  return loaded;
}

/// In its first compilation, each copy takes over three signals, and then puts back the handlers that it found, without
/// their flags. Two at once would leave one's handler for good, which ends the process with `exit`. So they take turns.
inline void compile_first(const Nvrtc& nvrtc) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  constexpr std::array signals = {SIGINT, SIGTERM, SIGXFSZ};
  std::array<struct sigaction, signals.size()> before{};
  for (std::size_t index = 0; index < signals.size(); ++index) sigaction(signals[index], nullptr, &before[index]);
  if (nvrtcProgram program = nullptr;
      nvrtc.create_program(&program, "", "weft.cu", 0, nullptr, nullptr) == NVRTC_SUCCESS) {
    nvrtc.compile_program(program, 0, nullptr);
    nvrtc.destroy_program(&program);
  }
  for (std::size_t index = 0; index < signals.size(); ++index) {
    struct sigaction now {};
    sigaction(signals[index], nullptr, &now);
    if (now.sa_handler == before[index].sa_handler) sigaction(signals[index], &before[index], nullptr);
  }
}

/// The use of NVRTC or of a copy, for one compilation. A copy is made only when all before it are crowded.
class NvrtcLease {
 public:
  static constexpr int crowd = 5;  ///< Of threads.

  NvrtcLease() {
    static auto& instances = *new std::array<Instance, 4>;  // never destroyed, since threads may outlive `main`
    const std::scoped_lock lock(mutex());
    const auto load = [](const Instance& each) { return each.is_wanted ? each.users : crowd; };
    const auto is_idler = [&](const Instance& a, const Instance& b) {
      return load(a) < load(b) || (load(a) == load(b) && !a.is_wanted && b.is_wanted);
    };
    instance_ = &*std::min_element(instances.begin(), instances.end(), is_idler);
    is_original_ = instance_ == instances.data();
    instance_->is_wanted = true;
    ++instance_->users;
  }
  NvrtcLease(const NvrtcLease&) = delete;
  NvrtcLease& operator=(const NvrtcLease&) = delete;
  ~NvrtcLease() {
    const std::scoped_lock lock(mutex());
    --instance_->users;
  }

  /// The original, where the system lets no copy be made.
  const Nvrtc& get() const {
    const Nvrtc& original = Nvrtc::get();
    static std::once_flag once;
    std::call_once(once, compile_first, original);
    if (is_original_) return original;
    std::call_once(instance_->once, [&] {
      try {
        instance_->copy = copy_of(original);
        compile_first(*instance_->copy);
        log_info("a copy of NVRTC is loaded");
      } catch (const std::exception& error) {
        log_info("NVRTC is not copied: ", error.what());
      }
    });
    return instance_->copy ? *instance_->copy : original;
  }

 private:
  struct Instance {
    int users = 0;
    bool is_wanted = false;
    std::once_flag once;
    std::optional<Nvrtc> copy;
  };

  static std::mutex& mutex() {
    static std::mutex for_counts;
    return for_counts;
  }

  Instance* instance_;
  bool is_original_;
};

}  // namespace weft::detail::jit
