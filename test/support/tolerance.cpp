// Runs the reference node by node, several times, with the errors put in that a plan is allowed to make, and sees how
// far the outputs move.
#include "support/tolerance.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

#include "support/random.hpp"
#include "weft/core/element.hpp"
#include "weft/reference/run.hpp"

namespace weft::test {

using namespace detail;

namespace {

/// How many times the largest simulated movement is allowed.
constexpr double margin = 3;

/// The error of an op's arithmetic, in roundings of its compute type.
constexpr double pointwise_roundings = 4;
constexpr double accumulation_roundings = 32;

/// A mask's filler is the lowest number of f16, or one that absorbs every score. Any plan keeps equal fillers equal.
bool is_filler(double number) { return number == -65504 || number == -65536 || std::abs(number) >= 0x1p100; }

struct Precision {
  double epsilon;   ///< The largest relative error of one rounding.
  double smallest;  ///< Below this magnitude, errors are absolute.
  double base;      ///< The tolerance of a result that no simulated error moves.
  double ceiling;   ///< The widest tolerance in a graph whose narrowest type this is.
};

Precision precision(DataType type) {
  if (type == f16) return {0x1p-11, 0x1p-14, 0x1p-10, 0x1p-5};
  if (type == bf16) return {0x1p-8, 0x1p-100, 0x1p-7, 0x1p-3};
  // Results are always rounded to these, so no error stands in for that. The base is one step of the type.
  if (type == f8_e4m3) return {0x1p-24, 0x1p-6, 0x1p-3, 0x1p-2};
  if (type == f8_e5m2) return {0x1p-24, 0x1p-14, 0x1p-2, 0x1p-1};
  if (type == f32) return {0x1p-24, 0x1p-100, 0x1p-20, 0x1p-9};
  return {0x1p-53, 0x1p-1000, 0x1p-40, 0x1p-30};
}

/// A tensor in row-major order. Floats are widened to f64, and the other types stay as they are.
using Elements = std::vector<double>;

DataType held_as(DataType type) { return is_float(type) ? f64 : type; }

double rounded(DataType type, double number) {
  std::int64_t cell = 0;
  store(type, &cell, 0, number);
  return load<double>(type, &cell, 0);
}

double scale_of(const Elements& elements, DataType type) {
  double mean = 0;
  for (const double each : elements) mean += std::isfinite(each) ? std::abs(each) / std::ssize(elements) : 0;
  return std::max(mean, precision(type).smallest);
}

double typical_of(const Elements& elements, double scale) {
  double sum = 0;
  for (const double each : elements) sum += std::isfinite(each) ? each / scale * each / std::ssize(elements) : 0;
  return std::isfinite(sum) ? std::max(sum, scale) : scale;
}

/// The relative error that tensor cores may add to the factors of a graph's contractions. They truncate f32 to TF32,
/// and keep only about 14 bits in the partial sums of 8-bit floats.
double factor_error(const Ir& ir) {
  if (ir.allows_tf32 || ir.allows_tf32_convolutions) return 0x1p-10;
  const auto has_fp8 = [](const Value& value) { return is_fp8(value.type); };
  return std::any_of(ir.values.begin(), ir.values.end(), has_fp8) ? 0x1p-11 : 0;
}

/// That of the narrowest type on the way to a result of `type`. TF32 and the sums of FP8 count as f16.
double ceiling_of(const Ir& ir, DataType type) {
  double ceiling = std::max(precision(type).ceiling, factor_error(ir) > 0 ? precision(f16).ceiling : 0);
  const auto meet = [&](DataType each) {
    if (is_float(each) && !is_fp8(each)) ceiling = std::max(ceiling, precision(each).ceiling);
  };
  for (const Value& value : ir.values) meet(value.type);
  for (const Node& node : ir.nodes) meet(node.compute);
  return ceiling;
}

/// From a half to 1, with either sign.
double jolt(std::uint64_t seed) {
  const double unit = Random(seed).unit();
  return unit < 0.5 ? unit - 1 : unit;
}

class Simulation {
 public:
  Simulation(const Ir& ir, const Memory& memory)
      : ir_(ir), factor_error_(factor_error(ir)), clean_(ir.values.size()), is_exact_(ir.values.size(), true) {
    for (const Buffer& buffer : memory.buffers()) {
      if (buffer.use() != Buffer::Use::output) clean_[Access::id(buffer.tensor())] = read(buffer);
    }
    for (const Node& node : ir.nodes) {
      evaluate(node, operands(node, clean_), clean_);
      for_each_present(node.outputs, [&](ValueId id) {
        is_exact_[id] = yields_exactly(node, id);
        if (ir[id].rounds) round(clean_[id], id);
      });
    }
  }

  const std::vector<Elements>& clean() const { return clean_; }
  bool is_exact(ValueId id) const { return is_exact_[id]; }

  /// Run 0 rounds every result to its type. The others move it at random, by about as much as a rounding can.
  std::vector<Elements> disturbed(int run) const {
    std::vector<Elements> values = clean_;
    Random salts(run);
    for (const Node& node : ir_.nodes) {
      if (is_exact_[node.outputs.front()] && is_float(ir_[node.outputs.front()].type)) continue;
      if (finds_scales(node) && is_exact_[node.inputs[0]]) continue;
      std::vector<Elements> inputs = operands(node, values);
      if (computes(node)) disturb_operands(node, inputs, salts);
      evaluate(node, std::move(inputs), values);
      for_each_present(node.outputs, [&](ValueId id) {
        if (run > 0) disturb_result(node, id, values[id], salts);
        if (run == 0 || ir_[id].rounds) round(values[id], id);
      });
    }
    return values;
  }

 private:
  static bool moves_data(const Node& node) {
    const Role role = node.op.role();
    if (const auto* resize = node.op.as<Resize>()) return resize->mode == ResizeMode::nearest;
    return role == Role::view || role == Role::scatter || role == Role::lookup || role == Role::selection ||
           mode_of(node) == PointwiseMode::identity;
  }

  static bool finds_scales(const Node& node) {
    return node.op.as<BlockQuantize>() != nullptr || (node.op.as<DynamicQuantize>() != nullptr && node.compute == f32);
  }

  bool computes(const Node& node) const { return !moves_data(node) && is_float(ir_[node.outputs.front()].type); }

  static double arithmetic_error(const Node& node) {
    return precision(node.compute).epsilon * (mode_of(node) ? pointwise_roundings : accumulation_roundings);
  }

  static Elements read(const Buffer& buffer) {
    const DataType type = buffer.tensor().data_type();
    const std::vector<std::int64_t> offsets = element_offsets(buffer.tensor().dims(), buffer.tensor().strides());
    Elements elements(offsets.size());
    for (std::int64_t index = 0; index < std::ssize(offsets); ++index) {
      store(held_as(type), elements.data(), index, load<double>(type, buffer.data(), offsets[index]));
    }
    return elements;
  }

  static std::vector<Elements> operands(const Node& node, const std::vector<Elements>& values) {
    std::vector<Elements> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId id : node.inputs) inputs.push_back(id == none ? Elements{} : values[id]);
    return inputs;
  }

  /// Runs `node` as a graph of its own, on dense operands.
  void evaluate(Node node, std::vector<Elements> inputs, std::vector<Elements>& values) const {
    const std::vector<ValueId> given = node.inputs;
    Ir alone;
    std::vector<void*> addresses;
    const auto add = [&](ValueId id, Elements& elements) {
      addresses.push_back(elements.data());
      if (ir_[id].literal) return alone.add_value(ir_[id]);
      return alone.add_value({.type = held_as(ir_[id].type), .dims = ir_[id].dims});
    };
    for (std::size_t port = 0; port < inputs.size(); ++port) {
      if (node.inputs[port] != none) node.inputs[port] = add(node.inputs[port], inputs[port]);
    }
    std::vector<std::pair<ValueId, std::size_t>> updates;  // a result, and the port whose memory it takes
    for_each_present(node.outputs, [&](ValueId& id) {
      const ValueId result = id;
      values[id].resize(ir_[id].elements());
      id = add(id, values[id]);
      alone[id].is_output = true;
      if (ir_[result].overwrites == none) return;
      const std::size_t port = std::ranges::find(given, ir_[result].overwrites) - given.begin();
      alone[id].overwrites = node.inputs[port];
      updates.emplace_back(result, port);
    });
    alone.append(std::move(node));
    cpu::run(alone, [&](ValueId id) { return addresses[id]; });
    for (const auto& [result, port] : updates) values[result] = std::move(inputs[port]);
  }

  void round(Elements& elements, ValueId id) const {
    if (!is_float(ir_[id].type)) return;
    for (double& each : elements) each = rounded(ir_[id].type, each);
  }

  /// Whether every plan has to arrive at the same bits.
  bool yields_exactly(const Node& node, ValueId id) const {
    if (!is_float(ir_[id].type)) return true;
    if (finds_scales(node)) return is_exact_[node.inputs[0]];
    // Many sums do not all fit a type by chance: their terms are coarse, and any order of adding them is exact.
    const bool is_many_sums = node.op.as<Matmul>() != nullptr && ir_[id].elements() >= 16 && factor_error_ == 0;
    const bool quantizes = node.op.as<Quantization>() != nullptr && is_fp8(ir_[id].type);
    if (!mode_of(node) && !moves_data(node) && !is_many_sums && !quantizes) return false;
    for (const ValueId input : node.inputs) {
      if (input != none && !is_exact_[input]) return false;
    }
    // From f64 a conversion may pass through f32, and so round twice.
    if ((moves_data(node) || quantizes) && ir_[id].rounds && node.compute != f64) return true;
    return std::all_of(clean_[id].begin(), clean_[id].end(), [&](double each) {
      return rounded(ir_[id].type, each) == each && (moves_data(node) || rounded(f32, each) == each);
    });
  }

  /// Errors in the operands stand for those inside the op, and show where it cancels or amplifies.
  void disturb_operands(const Node& node, std::vector<Elements>& inputs, Random& salts) const {
    const bool recurs = node.op.as<Recurrent>() != nullptr;
    const bool multiplies = node.op.role() == Role::contraction || node.op.as<Linear>() != nullptr || recurs;
    for (std::size_t port = 0; port < inputs.size(); ++port) {
      const ValueId id = node.inputs[port];
      if (id == none || !is_float(ir_[id].type)) continue;
      // A pooling's gradient only compares the input's elements, which is exact, and ties must stay ties.
      if (node.op.as<PoolBackward>() != nullptr && port == PoolBackward::input) continue;
      // Flash attention rounds its probabilities, and the gradients of its scores, to the operands' type.
      const bool meets_probabilities = (node.op.as<Sdpa>() != nullptr && port == Sdpa::v) ||
                                       (node.op.as<SdpaBackward>() != nullptr && port == SdpaBackward::d_o);
      double narrowing = meets_probabilities ? precision(ir_[id].type).epsilon : 0;
      // At every step a recurrent network may round its gates' sums and its states to the result's type.
      if (recurs) narrowing = 2 * precision(ir_[node.outputs.front()].type).epsilon;
      const double relative = arithmetic_error(node) + narrowing + (multiplies ? factor_error_ : 0);
      for (double& each : inputs[port]) {
        const double factor = 1 + relative * jolt(salts.bits());
        if (!is_filler(each)) each *= factor;
      }
    }
  }

  void disturb_result(const Node& node, ValueId id, Elements& elements, Random& salts) const {
    const DataType type = ir_[id].type;
    if (!is_float(type)) return;
    const double relative = precision(type).epsilon + (computes(node) ? arithmetic_error(node) : 0);
    double absolute = precision(type).epsilon * precision(type).smallest;
    if (const auto mode = mode_of(node); mode && info(*mode).domain == Domain::real) {
      absolute += arithmetic_error(node);  // such functions are built from terms near 1
    } else if (node.op.role() == Role::contraction || node.op.role() == Role::shorthand) {
      absolute += relative * scale_of(elements, type);  // folded weights and partial results are rounded too
    }
    // Equal elements move alike, as in a rounding, so that a sum of them does not average the errors away.
    const std::uint64_t salt = salts.bits();
    for (double& each : elements) {
      if (!std::isfinite(each) || is_filler(each)) continue;
      each += jolt(std::bit_cast<std::uint64_t>(each) + salt) * (relative * std::abs(each) + absolute);
    }
  }

  const Ir& ir_;
  double factor_error_;
  std::vector<Elements> clean_;  // by value
  std::vector<bool> is_exact_;   // by value
};

/// The furthest that an element has moved, relative to its magnitude plus `scale`.
double movement(const Elements& clean, const Elements& disturbed, double scale) {
  double furthest = 0;
  for (std::size_t index = 0; index < clean.size(); ++index) {
    const double moved = std::abs(disturbed[index] - clean[index]) / (std::abs(clean[index]) + scale);
    if (std::isfinite(moved)) furthest = std::max(furthest, moved);
  }
  return furthest;
}

double allowance(DataType type, bool is_exact, double moved) {
  const double base = precision(type).base;
  if (!is_fp8(type)) return base + margin * moved;
  return (is_exact ? precision(f32).base : base) + margin * std::max(moved - base, 0.0);  // the base covers one step
}

/// A large graph has many elements that each sample the errors, where a small one needs many runs.
int run_count(const Ir& ir) {
  std::int64_t elements = 0;
  for (const Value& value : ir.values) elements += value.is_input() ? 0 : value.elements();
  return elements < 20'000 ? 9 : elements < 500'000 ? 5 : 2;
}

}  // namespace

Tolerances tolerances(const Ir& ir, const Memory& memory) {
  const Simulation simulation(ir, memory);
  std::map<ValueId, ValueId> last_in;  // the last value in each piece of written memory
  for (ValueId id = 0; id < ir.value_count(); ++id) {
    if (is_observed(ir[id]) && is_float(ir[id].type)) last_in[storage_of(ir, id)] = id;
  }
  Tolerances result;
  for (int run = 0; run < run_count(ir); ++run) {
    const std::vector<Elements> disturbed = simulation.disturbed(run);
    for (const auto& [storage, id] : last_in) {
      const Elements& clean = simulation.clean()[id];
      Tolerance& tolerance = result[storage];
      tolerance.scale = scale_of(clean, ir[id].type);
      tolerance.typical = typical_of(clean, tolerance.scale);
      const auto is_telling = [](double each) { return std::isfinite(each) && each != 0; };
      tolerance.is_blank = !clean.empty() && std::none_of(clean.begin(), clean.end(), is_telling);
      tolerance.ceiling = ceiling_of(ir, ir[id].type);
      const DataType type = ir[id].type;
      const bool is_exact = simulation.is_exact(id);
      tolerance.relative =
          std::max(tolerance.relative, allowance(type, is_exact, movement(clean, disturbed[id], tolerance.scale)));
      tolerance.needed =
          std::max(tolerance.needed, allowance(type, is_exact, movement(clean, disturbed[id], tolerance.typical)));
    }
  }
  return result;
}

double share_of_ceiling(const Tolerances& tolerances) {
  double share = 0;
  for (const auto& [id, tolerance] : tolerances) share = std::max(share, tolerance.needed / tolerance.ceiling);
  return share;
}

}  // namespace weft::test
