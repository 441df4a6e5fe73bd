// The C interface that weft_library.py calls. A function that can fail returns null, or else the error's message.
#include <cudnn.h>

#include <algorithm>
#include <cstddef>
#include <exception>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>
#include <weft/weft.hpp>

#include "../gpu.hpp"
#include "model.hpp"

namespace workloads {

struct NamedArgument {
  const char* name;
  const DLTensor* tensor;
  bool is_constant;
};

/// A workload on the caller's tensors: one graph, or its parts one after the other.
class Program {
 public:
  Program(const std::string& workload, Environment environment, bool in_parts) : environment_(std::move(environment)) {
    const auto define = definition_of(workload);
    define(models_.emplace_back(environment_));
    if (!in_parts) return;
    const int parts = models_.front().part_count();
    models_.clear();
    for (int part = 0; part < parts; ++part) define(models_.emplace_back(environment_, part));
  }

  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  void run_reference() const {
    for (const Model& model : models_) weft::reference::execute(model, model.pack());
  }

  void compile(weft::Effort effort, const weft::Cache& cache, cudnnHandle_t handle) {
    for (const Model& model : models_) {
      plans_.push_back(
          weft::compile(model, handle, {.effort = effort, .constants = model.constants(), .cache = cache}));
    }
    allocate_workspace();
  }

  /// These two are for a whole graph.
  void save(const std::string& path) const { weft::save_plan(plans_.at(0), path); }

  void restore(const std::string& path, cudnnHandle_t handle) {
    plans_.push_back(weft::load_plan(path).restore(handle, {.constants = models_.at(0).constants()}));
    allocate_workspace();
  }

  void execute(cudnnHandle_t handle) const {
    for (std::size_t i = 0; i < models_.size(); ++i) plans_.at(i).execute(handle, models_[i].pack(), workspace_);
  }

  std::string profile(cudnnHandle_t handle) const {
    std::string text;
    for (std::size_t i = 0; i < models_.size(); ++i) {
      text += to_string(plans_.at(i).profile(handle, models_[i].pack(), workspace_)) + '\n';
    }
    return text;
  }

  /// That of the first plan, which is the only one of a whole graph.
  weft::MemoryInfo memory() const { return plans_.at(0).memory(); }

 private:
  void allocate_workspace() {
    std::size_t bytes = 0;
    for (const weft::Plan& plan : plans_) bytes = std::max(bytes, plan.workspace_size());
    workspace_ = environment_.allocate(bytes);
  }

  static Definitions::mapped_type definition_of(const std::string& workload) {
    for (const auto& family : {convolution_workloads(), transformer_workloads(), attention_workloads(),
                               recurrent_workloads(), expert_workloads(), resnet_workloads(), held_out_workloads()}) {
      if (family.contains(workload)) return family.at(workload);
    }
    throw std::invalid_argument("no workload is named \"" + workload + '"');
  }

  Environment environment_;
  std::vector<Model> models_;
  std::vector<weft::Plan> plans_;
  void* workspace_ = nullptr;
};

namespace {

/// The thread's one handle. It is never destroyed, since CUDA may shut down before a library's statics do.
cudnnHandle_t handle_on(cudaStream_t stream) {
  thread_local cudnnHandle_t handle = nullptr;
  if (handle == nullptr) benchmark::check(cudnnCreate(&handle));
  benchmark::check(cudnnSetStream(handle, stream));
  return handle;
}

/// Keeps `text` for the caller until the next call.
const char* lend(std::string text) {
  thread_local std::string kept;
  kept = std::move(text);
  return kept.c_str();
}

template <class Action>
const char* error_of(const Action& action) {
  try {
    action();
    return nullptr;
  } catch (const std::exception& error) {
    return lend(error.what());
  }
}

}  // namespace

extern "C" {

std::size_t weft_cudnn_version() { return cudnnGetVersion(); }

/// The tensors, and the memory that `allocate` returns, must outlive the program.
const char* weft_create(const char* workload, const NamedArgument* arguments, std::size_t count,
                        void* (*allocate)(std::size_t), bool in_parts, Program** program) {
  return error_of([&] {
    Environment environment{.arguments = {}, .allocate = allocate};
    for (std::size_t i = 0; i < count; ++i) {
      environment.arguments[arguments[i].name] = {*arguments[i].tensor, arguments[i].is_constant};
    }
    *program = new Program(workload, std::move(environment), in_parts);
  });
}

void weft_destroy(Program* program) { delete program; }

const char* weft_run_reference(const Program* program) {
  return error_of([&] { program->run_reference(); });
}

const char* weft_create_handle(cudaStream_t stream) {
  return error_of([&] { handle_on(stream); });
}

/// With a null `cache`, which is a folder, nothing is remembered.
const char* weft_compile(Program* program, bool tuned, const char* cache, cudaStream_t stream) {
  return error_of([&] {
    program->compile(tuned ? weft::Effort::tuned : weft::Effort::quick,
                     cache != nullptr ? weft::Cache({.directory = cache}) : weft::Cache::none(), handle_on(stream));
  });
}

const char* weft_save(const Program* program, const char* path) {
  return error_of([&] { program->save(path); });
}

const char* weft_restore(Program* program, const char* path, cudaStream_t stream) {
  return error_of([&] { program->restore(path, handle_on(stream)); });
}

const char* weft_execute(const Program* program, cudaStream_t stream) {
  return error_of([&] { program->execute(handle_on(stream)); });
}

const char* weft_profile(const Program* program, cudaStream_t stream, const char** plans) {
  return error_of([&] { *plans = lend(program->profile(handle_on(stream))); });
}

const char* weft_memory(const Program* program, std::size_t* intermediates, std::size_t* peak_live) {
  return error_of([&] {
    const weft::MemoryInfo memory = program->memory();
    *intermediates = memory.intermediates;
    *peak_live = memory.peak_live;
  });
}

}  // extern "C"
}  // namespace workloads
