// The one place that decides when a step may start before the kernel ahead of it has ended.
//
// From sm_90 on, a kernel may ask to be launched early (programmatic dependent launch), and must then wait for earlier
// kernels before it touches their memory. Weft's own kernels do. A library's need not: cuDNN's fused matmul and
// convolution for Hopper wait only in the warps that load the two factors, while other warps already load the operands
// of the epilogue. So a library's kernel is trusted with its main operands alone. If a kernel that may still be running
// writes any other, the step gets a barrier: a full dependency on all earlier work.
#pragma once

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "weft/engines/engine.hpp"
#include "weft/ops/attention.hpp"
#include "weft/planner/partition/flow.hpp"

namespace weft::detail {

/// Whether the step reads `id` only as a factor of its contraction, as q, k or v, or as the data of its norm.
inline bool is_main_operand(const Step& step, ValueId id) {
  const Op& op = step.ir.nodes.front().op;
  if (op.role() == Role::custom) return false;  // it may call any library
  int main_ports = attention_of(op) != nullptr ? 3 : op.role() == Role::contraction ? 2 : 1;
  for (const Node& node : step.ir.nodes) {
    if (std::count(node.inputs.begin() + std::exchange(main_ports, 0), node.inputs.end(), id) > 0) return false;
  }
  return true;
}

/// It is told of a run's steps in order. The answers hold whether the steps of a wave run in turn or side by side.
class Barriers {
 public:
  explicit Barriers(const Flow& flow) : flow_(flow) {}

  /// Whether this step needs one.
  bool add(const Extract& extract, const Kernel& kernel, int wave) {
    if (wave != wave_) ended_ = ended_after_wave_;
    wave_ = wave;
    bool races = false;
    for (std::size_t index = 0; index < extract.operands.size(); ++index) {
      const ValueId id = extract.step.operands[index];
      const ValueId buffer = flow_.place(extract.operands[index]).buffer;
      if (extract.step.ir[id].is_output) {
        written_in_[buffer] = wave;
      } else if (!kernel.waits_before_access() && !is_main_operand(extract.step, id)) {
        races = races || may_be_in_flight(buffer);
      }
    }
    // Nothing is known of when a library's kernel lets the next one start, so only these show that a wave has ended.
    const bool always_runs = result_count(extract.step).least() > 0;
    if (always_runs && (races || kernel.waits_before_access())) ended_after_wave_ = wave - 1;
    return races;
  }

 private:
  /// The caller's own kernels count as the wave before the first, which writes every tensor of the pack.
  static constexpr int callers_wave = -1;

  bool may_be_in_flight(ValueId buffer) const {
    const auto written = written_in_.find(buffer);
    return !flow_.ir()[buffer].is_constant && (written != written_in_.end() ? written->second : callers_wave) > ended_;
  }

  const Flow& flow_;
  std::unordered_map<ValueId, int> written_in_;  // the last wave, by buffer
  int wave_ = 0;
  int ended_ = callers_wave - 1;  // the last wave that has ended before a step of `wave_` can start
  int ended_after_wave_ = ended_;
};

}  // namespace weft::detail
