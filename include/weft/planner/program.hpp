// What planning yields: kernels in order, and where their operands are.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "weft/engines/engine.hpp"
#include "weft/planner/memory/stacking.hpp"
#include "weft/planner/report.hpp"

namespace weft::detail {

enum class Space {
  nowhere,    ///< An empty tensor.
  caller,     ///< One of the pack's tensors.
  workspace,  ///< The caller's workspace.
  constants,  ///< Memory that the plan owns.
  setup,      ///< Memory that is needed only while the constants are computed.
  shared,     ///< Memory of a `Weights`: the graph's stacks, and after them the program's derivations.
};

struct Address {
  Space space = Space::nowhere;
  SymInt offset = 0;
  int slot = none;   ///< For `Space::caller` and `Space::shared`.
  int block = none;  ///< In the workspace of a ranged program, the offset counts from this one of its `Stacking`.
};

/// Where each space starts.
struct Bases {
  std::vector<void*> slots = {};
  void* workspace = nullptr;
  void* constants = nullptr;
  void* setup = nullptr;
  RunSizes sizes = {};
  std::span<const std::int64_t> blocks = {};
  std::span<void* const> shared = {};

  void* operator[](const Address& address) const {
    // A space that is empty at these sizes may have no address.
    const auto at = [&](void* base, std::int64_t block = 0) {
      return base != nullptr ? static_cast<char*>(base) + block + address.offset(sizes.values) : nullptr;
    };
    switch (address.space) {
      case Space::caller:
        return at(slots[address.slot]);
      case Space::workspace:
        return at(workspace, address.block != none ? blocks[address.block] : 0);
      case Space::constants:
        return at(constants);
      case Space::setup:
        return at(setup);
      case Space::shared:
        return at(shared[address.slot]);
      case Space::nowhere:
        break;
    }
    return nullptr;
  }
};

/// The work that makes a run see the present values of borrowed weights. Threads may share it.
class Refresh {
 public:
  virtual ~Refresh() = default;

  /// `stream` may be capturing.
  virtual void enqueue(CUstream_st* stream) = 0;
};

/// What the runs of a program read besides the caller's memory.
struct ConstantMemory {
  std::shared_ptr<void> own = {};
  std::vector<void*> shared = {};
  std::vector<std::shared_ptr<const void>> owners = {};  ///< Of those.
  std::shared_ptr<Refresh> refresh = {};                 ///< Null if no weight is borrowed.

  Bases bases(std::vector<void*> slots = {}) const {
    return {.slots = std::move(slots), .constants = own.get(), .shared = shared};
  }
};

struct Call {
  std::shared_ptr<const Kernel> kernel;
  std::vector<Address> operands;
  Address scratch;
  int wave = 0;
  std::string label;  ///< For profilers.
  std::string engine = {};
  std::string step = {};  ///< The digest of its key.
  /// If it must not start before all earlier work has ended: a byte that it has yet to write. See runtime/launch.hpp.
  Address barrier = {};
  std::string variant = {};
  std::uint64_t constants = 0;  ///< As in `Launch`.

  std::shared_ptr<const Step> ranged_step = {};
  SymInt results = 1;  ///< A ranged step is left out of the runs in which this is 0.

  bool is_idle(const Bases& bases) const { return results(bases.sizes.values) == 0; }
  bool has_barrier() const { return barrier.space != Space::nowhere; }

  void launch(const Bases& bases, cudnnContext* handle, CUstream_st* stream) const {
    thread_local std::vector<void*> addresses;  // so that a launch allocates nothing
    addresses.clear();
    for (const Address& operand : operands) addresses.push_back(bases[operand]);
    kernel->launch({handle, stream, addresses, bases[scratch], bases.sizes, constants, wave});
  }
};

/// f16 weights that a scale was folded into.
struct ScaledWeights {
  std::string layer;
  Address address;
  std::size_t elements = 0;  ///< With any padding, which holds zeros.

  /// None has overflowed, and what underflow takes from the small ones is less than rounding takes from the largest.
  static bool are_in_range(std::span<const std::uint16_t> weights) {
    constexpr int least = 0x1400;  // 2^-10
    constexpr int infinity = 0x7c00;
    constexpr std::size_t block = 64;  // at -O2, g++ vectorises only loops of a known length
    std::int16_t largest = 0;
    const auto take = [&](std::uint16_t bits) {
      largest = std::max(largest, static_cast<std::int16_t>(bits & 0x7fff));
    };
    for (; weights.size() >= block; weights = weights.subspan(block)) {
      for (const std::uint16_t bits : weights.first<block>()) take(bits);
    }
    for (const std::uint16_t bits : weights) take(bits);
    return largest >= least && largest < infinity;
  }
};

/// What a program adds to serve all sizes of a graph's ranges.
struct RangedParts {
  struct Tensor {
    int slot;
    Dims dims, strides;  ///< With stand-ins.
  };

  std::shared_ptr<const Symbols> symbols;
  Stacking stacking = {};
  std::vector<Tensor> tensors = {};  ///< Those of the ranged slots.
};

/// A part of the setup that shares no buffer with any other. It has `Space::constants` and `Space::setup` to itself.
struct Derivation {
  /// Bytes of a stack.
  struct Extent {
    int stack;
    std::int64_t offset, bytes;

    bool operator<(const Extent& other) const {
      return std::tie(stack, offset, bytes) < std::tie(other.stack, other.offset, other.bytes);
    }
  };

  std::vector<std::pair<int, Address>> given;
  std::vector<Call> calls;
  std::size_t bytes = 0;
  std::size_t setup_bytes = 0;
  std::set<Extent> borrowed = {};  ///< What it reads of borrowed weights.
};

struct Program {
  std::vector<std::pair<int, Address>> given;  ///< Where each constant's slot is copied to.
  std::vector<Call> setup;                     ///< Run once, in order, after those copies.
  std::size_t setup_bytes = 0;
  std::vector<ScaledWeights> scaled;  ///< To be checked after the setup, which starts from zeroed constants.
  std::vector<Call> calls;            ///< By wave.
  std::vector<StepInfo> steps;        ///< One for each call.
  MemoryInfo memory;
  std::string picture;
  std::optional<RangedParts> ranged = {};
  /// If the constants come from a `Weights`, these stand in for `given` and `setup`.
  std::optional<std::vector<Derivation>> derivations = {};
};

}  // namespace weft::detail
