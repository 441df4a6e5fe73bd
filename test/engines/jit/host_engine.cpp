#include "engines/jit/host_engine.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "engines/jit/simulator.hpp"
#include "weft/core/parallel.hpp"
#include "weft/engines/jit/compiler/headers.hpp"
#include "weft/engines/jit/offer.hpp"

namespace weft::test {

using detail::text;
namespace jit = detail::jit;

/// Compiles programs in batches, each distinct one once.
class HostEngine::Compiler {
 public:
  using Entry = void (*)(const jit::ArgumentBytes* arguments);

  explicit Compiler(std::string flags) : flags_(std::move(flags)) {}

  /// Returns the program's number.
  std::size_t add(const jit::Program& program) {
    const std::scoped_lock lock(mutex_);
    const auto [entry, is_new] = numbers_.try_emplace(program.unit(), numbers_.size());
    if (is_new) pending_.push_back(wrapped(program, entry->second));
    return entry->second;
  }

  Entry find(std::size_t number, const jit::Stage& stage) {
    const std::scoped_lock lock(mutex_);
    compile_pending();
    for (const Library& library : libraries_) {
      if (void* symbol = dlsym(library.get(), text(stage.name, '_', number).c_str())) {
        return reinterpret_cast<Entry>(symbol);
      }
    }
    throw std::runtime_error("a kernel did not compile for the host");
  }

  std::vector<std::string> sources() {
    const std::scoped_lock lock(mutex_);
    std::vector<std::string> all(numbers_.size());
    for (const auto& [source, number] : numbers_) all[number] = source;
    return all;
  }

 private:
  using Library = detail::Owned<void*, dlclose>;

  static std::string wrapped(const jit::Program& program, std::size_t number) {
    // The loader merges equally named statics of templates across libraries, so no two programs share a namespace.
    static std::atomic<int> programs = 0;
    const std::string space = text("program", programs++);
    std::string source = program.includes() + program.definitions(space);
    for (const jit::Stage& stage : program.stages) {
      source += jit::fill(
          "extern \"C\" void $symbol(const $space::Parameter* at) { $space::$name(*at); }\n",
          {{"symbol", text(stage.name, '_', number)}, {"space", "weft::device::" + space}, {"name", stage.name}});
    }
    return source;
  }

  void compile_pending() {
    constexpr std::int64_t batch_size = 64;
    const std::vector<std::string> sources = std::exchange(pending_, {});
    std::vector<std::string> batches(detail::ceil_div(std::ssize(sources), batch_size));
    for (std::size_t index = 0; index < sources.size(); ++index) batches[index % batches.size()] += sources[index];
    std::vector<Library> compiled(batches.size());
    detail::parallel_for(std::ssize(batches), [&](std::int64_t index) { compiled[index] = compile(batches[index]); });
    for (Library& library : compiled) libraries_.push_back(std::move(library));
  }

  Library compile(const std::string& programs) const {
    std::string folder = std::filesystem::temp_directory_path() / "weft_kernels_XXXXXX";
    if (mkdtemp(folder.data()) == nullptr) throw std::runtime_error("cannot make a folder for kernels");
    std::ofstream(folder + "/kernels.cpp") << programs;
    // The stand-ins for weft/device/ptx come first on the path.
    const std::string tests = std::filesystem::absolute(WEFT_TEST_DATA).parent_path();
    const std::string command =
        text("cd '", folder, "' && '", WEFT_TEST_CXX, "' ", WEFT_TEST_CXX_FLAGS, ' ', flags_, " -I'", tests,
             "/engines/jit/host' -I'", tests, "' -I'", tests,
             "/../include' -std=c++17 -w -shared -fPIC -Wl,-Bsymbolic -o kernels.so kernels.cpp");
    if (std::system(command.c_str()) != 0) throw std::runtime_error(text("cannot compile ", folder, "/kernels.cpp"));
    Library library(dlopen((folder + "/kernels.so").c_str(), RTLD_NOW));
    std::filesystem::remove_all(folder);
    if (library == nullptr) throw std::runtime_error(dlerror());
    *static_cast<Machine**>(dlsym(library.get(), "machine")) = &machine();
    return library;
  }

  std::string flags_;
  std::mutex mutex_;
  std::map<std::string, std::size_t> numbers_;  // by source
  std::vector<std::string> pending_;
  std::vector<Library> libraries_;
};

namespace {

/// Whether the threads of a block wait for each other, by the words of a program and of its own headers.
Waiting waiting_of(const jit::Program& program) {
  const std::vector<const jit::DeviceHeader*> common = jit::headers_of(jit::Program().includes());
  std::string source = program.source;
  for (const jit::DeviceHeader* header : jit::headers_of(program.includes())) {
    if (std::count(common.begin(), common.end(), header) == 0) source += header->source;
  }
  for (const char* word : {"SHARED", "all_reduce", "shuffle_xor"}) {
    if (source.find(word) != std::string::npos) return Waiting::within_blocks;
  }
  return Waiting::none;
}

/// It refuses what the driver would.
void encode_for_host(const jit::TensorMap& map, detail::SymbolValues symbols, void* address, void* target) {
  const auto require = [](bool holds) {
    if (!holds) throw std::runtime_error("a tensor map is invalid");
  };
  const int line_bytes = map.axes.at(0).box * map.element_bytes;
  require(reinterpret_cast<std::uintptr_t>(address) % 16 == 0 && map.axes.size() <= jit::TensorMap::max_rank);
  require(line_bytes % 16 == 0 && (map.swizzle_bytes == 0 || line_bytes <= map.swizzle_bytes));
  HostTensorMap encoded{static_cast<char*>(address), {map.element_bytes}, {1, 1, 1, 1, 1}, {1, 1, 1, 1, 1},
                        map.element_bytes,           map.swizzle_bytes};
  for (std::size_t index = 0; index < map.axes.size(); ++index) {
    const std::int64_t size = map.axes[index].size(symbols);
    const std::int64_t stride = map.axes[index].stride(symbols);
    const int box = map.axes[index].box;
    require(size > 0 && box > 0 && box <= 256 && (index == 0 || (stride % 16 == 0 && stride >> 40 == 0)));
    encoded.dims[index] = static_cast<int>(size);
    encoded.box[index] = box;
    if (index > 0) encoded.strides[index] = stride;
  }
  encoded.im2col_pixels = map.im2col_pixels;
  for (std::size_t index = 0; map.im2col_pixels > 0 && index + 2 < map.axes.size(); ++index) {
    const jit::TensorMap::Axis& axis = map.axes[index + 1];
    const int limit = 1 << (16 / (map.axes.size() - 2) - 1);
    require(std::min(axis.lower, axis.upper) >= -limit && std::max(axis.lower, axis.upper) < limit);
    require(map.im2col_pixels <= 1024 && axis.step <= 8 && axis.lower < encoded.dims[index + 1] + axis.upper);
    encoded.lower[index] = static_cast<std::int16_t>(axis.lower);
    encoded.upper[index] = static_cast<std::int16_t>(axis.upper);
    encoded.steps[index] = static_cast<std::int16_t>(axis.step);
  }
  static_assert(sizeof encoded <= jit::TensorMap::encoded_bytes);
  std::memcpy(target, &encoded, sizeof encoded);
}

}  // namespace

class HostEngine::HostKernel final : public detail::Kernel {
 public:
  HostKernel(std::shared_ptr<Compiler> compiler, jit::Program program)
      : compiler_(std::move(compiler)), program_(std::move(program)), number_(compiler_->add(program_)) {}

  std::size_t workspace_size() const override { return program_.workspace_bytes.most(); }
  detail::SymInt scratch_bytes() const override { return program_.workspace_bytes; }
  bool reads_live_sizes() const override { return program_.parameters.allow_live_sizes(); }

  void launch(const detail::Launch& launch) const override {
    jit::ArgumentBytes arguments;
    program_.parameters.pack(arguments, launch, encode_for_host);
    const Waiting waiting = waiting_of(program_);
    for (const jit::Stage& stage : program_.stages) {
      const Compiler::Entry entry = compiler_->find(number_, stage);
      const std::int64_t blocks = stage.blocks(launch.sizes.values);
      if (blocks == 0) continue;
      simulate(
          blocks, stage.threads, stage.is_cooperative ? Waiting::across_blocks : waiting, [&] { entry(&arguments); },
          program_.shared_bytes, stage.cluster);
    }
  }

 private:
  std::shared_ptr<Compiler> compiler_;
  jit::Program program_;
  std::size_t number_;
};

HostEngine::HostEngine(const detail::Gpu& gpu, bool thorough, std::string flags)
    : gpu_(gpu), thorough_(thorough), compiler_(std::make_shared<Compiler>(std::move(flags))) {}

std::vector<std::string> HostEngine::sources() const { return compiler_->sources(); }

jit::Target HostEngine::target(const detail::Gpu& gpu) const {
  return {gpu, thorough_, [compiler = compiler_](const jit::Program& program) {
            return std::make_unique<HostKernel>(compiler, program);
          }};
}

detail::Offer HostEngine::offer(const detail::Step& step) const { return jit::offer_for(step, target(gpu_)); }

}  // namespace weft::test
