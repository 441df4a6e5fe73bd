#include "engines/jit/host_engine.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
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
#include "weft/engines/jit/compiler/library.hpp"
#include "weft/engines/jit/offer.hpp"

namespace weft::test {

using detail::text;
namespace jit = detail::jit;

/// Compiles programs in batches, each distinct one once.
class HostEngine::Compiler {
 public:
  using Entry = void (*)(void* const* addresses);

  /// Returns the program's number.
  std::size_t add(const jit::Program& program) {
    const std::scoped_lock lock(mutex_);
    const auto [entry, is_new] = numbers_.try_emplace(program.source, numbers_.size());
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
    std::string source = text("namespace program", number, " {\n", program.source);
    for (const jit::Stage& stage : program.stages) {
      source +=
          text("extern \"C\" void ", stage.name, '_', number, "(const Arguments* at) { ", stage.name, "(*at); }\n");
    }
    return source + "}\n";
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

  static Library compile(const std::string& programs) {
    std::string folder = std::filesystem::temp_directory_path() / "weft_kernels_XXXXXX";
    if (mkdtemp(folder.data()) == nullptr) throw std::runtime_error("cannot make a folder for kernels");
    std::ofstream(folder + "/kernels.cpp") << host_intrinsics_source << jit::library_source << programs;
    const std::string command = text("cd '", folder, "' && '", WEFT_TEST_CXX, "' ", WEFT_TEST_CXX_FLAGS,
                                     " -std=c++17 -w -shared -fPIC -Wl,-Bsymbolic -o kernels.so kernels.cpp");
    if (std::system(command.c_str()) != 0) throw std::runtime_error(text("cannot compile ", folder, "/kernels.cpp"));
    Library library(dlopen((folder + "/kernels.so").c_str(), RTLD_NOW));
    std::filesystem::remove_all(folder);
    if (library == nullptr) throw std::runtime_error(dlerror());
    *static_cast<Machine**>(dlsym(library.get(), "machine")) = &machine();
    return library;
  }

  std::mutex mutex_;
  std::map<std::string, std::size_t> numbers_;  // by source
  std::vector<std::string> pending_;
  std::vector<Library> libraries_;
};

class HostEngine::HostKernel final : public detail::Kernel {
 public:
  HostKernel(std::shared_ptr<Compiler> compiler, jit::Program program)
      : compiler_(std::move(compiler)), program_(std::move(program)), number_(compiler_->add(program_)) {}

  std::size_t workspace_size() const override { return program_.workspace_bytes; }

  void launch(const detail::Launch& launch) const override {
    std::vector<void*> addresses(launch.operands.begin(), launch.operands.end());
    addresses.push_back(launch.workspace);
    const auto uses = [&](const char* word) { return program_.source.find(word) != std::string::npos; };
    const Waiting waiting = uses("SHARED") || uses("all_reduce") ? Waiting::within_blocks : Waiting::none;
    for (const jit::Stage& stage : program_.stages) {
      const Compiler::Entry entry = compiler_->find(number_, stage);
      simulate(stage.blocks, stage.threads, stage.is_cooperative ? Waiting::across_blocks : waiting,
               [&] { entry(addresses.data()); });
    }
  }

 private:
  std::shared_ptr<Compiler> compiler_;
  jit::Program program_;
  std::size_t number_;
};

HostEngine::HostEngine(const detail::Gpu& gpu, bool thorough)
    : gpu_(gpu), thorough_(thorough), compiler_(std::make_shared<Compiler>()) {}

std::vector<std::string> HostEngine::sources() const { return compiler_->sources(); }

detail::Offer HostEngine::offer(const detail::Step& step) const {
  return jit::offer_for(step, {gpu_, thorough_, [compiler = compiler_](const jit::Program& program) {
                                 return std::make_unique<HostKernel>(compiler, program);
                               }});
}

}  // namespace weft::test
