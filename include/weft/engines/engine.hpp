// The seam between the planner and the engines. It needs no CUDA header, so planning can be tested without one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/engines/step.hpp"
#include "weft/engines/work.hpp"

struct CUstream_st;
struct cudnnContext;

namespace weft::detail {

inline constexpr std::size_t workspace_alignment = 256;

/// What the kernel of a ranged step is told of its symbols.
struct RunSizes {
  SymbolValues values = {};
  /// If set, the kernel reads their values here, in device memory, when it runs. They lie from `least` to `values`.
  const std::int64_t* live = nullptr;
  SymbolValues least = {};
};

struct Launch {
  cudnnContext* handle;             ///< The caller's cudnnHandle_t, which is set to `stream`.
  CUstream_st* stream;              ///< It may be capturing.
  std::span<void* const> operands;  ///< In the order of `Step::operands`.
  void* workspace;                  ///< Aligned to `workspace_alignment`, with undefined contents.
  RunSizes sizes = {};
  /// Bit i tells that no earlier kernel can still write operand i, so that it may be read before the wait for those.
  std::uint64_t constants = 0;
  int wave = 0;  ///< Of its step. A kernel may choose its order of work by it, and gives the same bits at any.
};

/// A step, ready to run. It owns all that it needs, and threads may launch it at the same time.
class Kernel {
 public:
  virtual ~Kernel() = default;

  /// The most that any launch needs, and what each does.
  virtual std::size_t workspace_size() const { return 0; }
  virtual SymInt scratch_bytes() const { return workspace_size(); }

  /// Whether a launch may have live sizes.
  virtual bool reads_live_sizes() const { return false; }

  /// For a ranged step: values of the symbols at which launches go through all of its code. None if any will do.
  virtual std::vector<Dims> sample_sizes() const { return {}; }

  /// Whether it touches no memory, and lets no later kernel start, until all earlier kernels have ended.
  virtual bool waits_before_access() const { return false; }

  /// Only enqueues work: it never compiles, loads code, allocates device memory or synchronises.
  virtual void launch(const Launch& launch) const = 0;

  /// All that its engine's `revive` needs, on the same GPU model and libraries. Saved plans hold these bytes, so a
  /// change to their form needs a new version of that format.
  virtual std::string recipe() const { fail(ErrorCode::unsupported, "the kernel cannot be stored"); }
};

/// A kernel of a ranged step, as that of the step at some sizes.
class KernelAtSizes final : public Kernel {
 public:
  KernelAtSizes(const Kernel& kernel, SymbolValues values) : kernel_(kernel), values_(values) {}

  std::size_t workspace_size() const override { return kernel_.scratch_bytes()(values_); }

  void launch(const Launch& launch) const override {
    kernel_.launch(
        {launch.handle, launch.stream, launch.operands, launch.workspace, {values_}, launch.constants, launch.wave});
  }

 private:
  const Kernel& kernel_;
  SymbolValues values_;
};

/// A kernel that is expected to take so many times the roofline is a last resort: fusing more into it never justifies
/// it.
inline constexpr double last_resort = 8;

/// One way to run a step.
struct Candidate {
  std::string label;  ///< Tells it from the engine's others, in a printed plan.

  /// Its time once it runs, on the scale of `roofline_microseconds`. Without tuning the lowest wins, and the earlier
  /// of equals.
  double expected_microseconds = 0;

  /// Does the slow work, on any thread, with the plan's GPU current. It throws `Error` if that fails after all, with
  /// the code `unsupported` if it always will.
  /// It owns what it captures, apart from the engine.
  std::function<std::unique_ptr<Kernel>()> build;

  std::string fault = {};  ///< From the table of known faults. With one it is listed, but never taken.
};

struct Offer {
  std::vector<Candidate> candidates;
  std::string reason;      ///< Why there are none.
  bool is_lasting = true;  ///< False if a passing failure, such as a lack of memory, may have cost a candidate.
};

template <class... Parts>
Offer decline(const Parts&... reason) {
  return {{}, text(reason...)};
}

class Engine {
 public:
  virtual ~Engine() = default;

  virtual std::string_view name() const = 0;

  /// A library's kernels are checked before a plan takes them, and are then cached as recipes. Weft's own are not:
  /// their engine caches them by their source, so that none outlives a change to that.
  virtual bool is_library() const { return true; }

  /// Whether building the candidate with this label runs a compiler, which takes far longer than loading a kernel.
  virtual bool compiles(std::string_view /*label*/) const { return !is_library(); }

  /// Whether it may be asked about the steps of chain.hpp.
  virtual bool takes_chains() const { return false; }

  /// The candidates for `step`, best first. The planner asks about many steps that it never builds, so this compiles
  /// nothing. Their labels differ. One thread at a time calls it.
  virtual Offer offer(const Step& step) const = 0;

  /// Makes a kernel for a step with this many operands again, with no search and no compilation.
  /// Threads may do so at once, with the plan's GPU current.
  virtual std::unique_ptr<Kernel> revive(std::string_view /*recipe*/, std::size_t /*operand_count*/) const {
    fail(ErrorCode::unsupported, name(), " cannot restore a kernel");
  }
};

}  // namespace weft::detail
