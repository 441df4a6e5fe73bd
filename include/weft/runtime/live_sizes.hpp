// The sizes of a bound plan's one range, in the device memory from which its kernels read them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "weft/cache/store.hpp"
#include "weft/engines/jit/engine.hpp"
#include "weft/runtime/general_plan.hpp"

namespace weft::detail {

class LiveSizes {
 public:
  /// `plan` has no `live_obstacle`.
  explicit LiveSizes(const GeneralPlan& plan)
      : plan_(plan),
        range_(
            *std::ranges::find_if(plan.graph.graph()->ranges(), [](const Range& each) { return each.min < each.max; })),
        symbols_(plan.executable->program().ranged->symbols->list().size()),
        writer_(load("weft_write_sizes", "write_sizes")),
        words_(allocate({}, word_count() * sizeof(std::int64_t))) {}

  const Range& range() const { return range_; }

  /// The values of the symbols, and after them the number of a tier.
  std::int64_t* words() const { return static_cast<std::int64_t*>(words_.get()); }
  std::size_t word_count() const { return symbols_ + 1; }

  /// With the range at `size`.
  Dims symbols_at(std::int64_t size) const {
    Sizes sizes = plan_.largest_sizes();
    sizes[range_.name] = size;
    return plan_.graph.symbols_at(sizes);
  }

  /// For the runs that follow on `stream`.
  void write(Dims symbols, std::int64_t tier, cudaStream_t stream) const {
    symbols.push_back(tier);
    writer_->launch({nullptr, stream, {}, words(), {symbols}});
  }

  /// A `kernel` of live_sizes.cuh.
  std::unique_ptr<Kernel> load(const std::string& name, std::string_view kernel) const {
    jit::Program program;
    program.include("live_sizes.cuh");
    program.parameters.symbols = word_count();
    program.add_kernel({name, 1, 32}, jit::template_id(kernel, symbols_));
    const int architecture = plan_.gpu.architecture;
    return std::make_unique<jit::JitKernel>(jit::compiled(program, architecture, Store::of(plan_.cache)), architecture);
  }

 private:
  const GeneralPlan& plan_;
  Range range_;
  std::size_t symbols_;
  std::unique_ptr<Kernel> writer_;
  DeviceMemory words_;
};

}  // namespace weft::detail
