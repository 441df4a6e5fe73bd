// One program of a saved plan. It lists kernels and addresses, so it runs the same whatever a later planner would do.
// One without addresses lists only its choices and their kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "weft/json/base64.hpp"
#include "weft/json/report.hpp"
#include "weft/pack/interface.hpp"
#include "weft/planner/stored.hpp"

namespace weft::detail {

/// Indexed by `Space`. No address in a `Weights` is saved.
inline constexpr std::string_view space_names[] = {"nowhere", "caller", "workspace", "constants", "setup"};

inline std::string read_base64(const JsonReader& in) {
  std::optional<std::string> bytes = from_base64(in.string());
  if (!bytes) in.reject("it must be base64");
  return *std::move(bytes);
}

class ProgramWriter {
 public:
  explicit ProgramWriter(const Interface& interface) : slots_(interface.slots()) {}

  Json write(const StoredProgram& stored) const {
    const Program& program = stored.program;
    Json out;
    for (const auto& [key, bytes] : {std::pair("workspace", program.memory.workspace),
                                     {"intermediates", program.memory.intermediates},
                                     {"peak_live", program.memory.peak_live},
                                     {"constants", program.memory.constants},
                                     {"setup", program.setup_bytes}}) {
      out["bytes"][key] = static_cast<std::int64_t>(bytes);
    }
    out["addresses"] = stored.has_addresses;
    for (const char* list : {"given", "scaled", "setup", "calls", "steps"}) out[list] = Json::array();
    if (stored.has_addresses) write_constants(program, out);
    for (const Call& each : program.setup) out["setup"].push_back(call(each, stored.has_addresses));
    for (const Call& each : program.calls) out["calls"].push_back(call(each, stored.has_addresses));
    for (const StepInfo& step : program.steps) out["steps"].push_back(step_to_json(step));
    Json& kernels = out["kernels"] = Json::object();
    for (const auto& [step, recipe] : stored.recipes) kernels[step] = to_base64(recipe);
    out["picture"] = program.picture;
    return out;
  }

 private:
  void write_constants(const Program& program, Json& out) const {
    for (const auto& [slot, at] : program.given) {
      out["given"].emplace_back(address(at))["constant"] = slots_[slot].value.name;
    }
    for (const auto& [layer, at, elements] : program.scaled) {
      Json& weights = out["scaled"].emplace_back(address(at));
      weights["layer"] = layer;
      weights["elements"] = static_cast<std::int64_t>(elements);
    }
  }

  Json address(const Address& at) const {
    Json out;
    out["in"] = std::string(space_names[static_cast<int>(at.space)]);
    out["at"] = at.offset.most();
    if (at.space == Space::caller) out["tensor"] = slots_[at.slot].value.name;
    return out;
  }

  Json call(const Call& each, bool has_addresses) const {
    Json out;
    out["label"] = each.label;
    out["engine"] = each.engine;
    out["kernel"] = each.step;
    out["variant"] = each.variant;
    out["wave"] = std::int64_t{each.wave};
    if (!has_addresses) return out;
    out["barrier"] = address(each.barrier);
    out["scratch"] = address(each.scratch);
    Json& operands = out["operands"] = Json::array();
    for (const Address& operand : each.operands) operands.push_back(address(operand));
    return out;
  }

  const std::vector<Slot>& slots_;
};

/// Checks that every address lies in memory which exists at that time.
class ProgramReader {
 public:
  /// `constants` says for each slot whether it is one.
  ProgramReader(const Interface& interface, const std::vector<bool>& constants, int version)
      : slots_(interface.slots()), constants_(constants), version_(version) {
    stored_.is_verified = version >= 3;
    for (int slot = 0; slot < std::ssize(slots_); ++slot) slot_named_.emplace(slots_[slot].value.name, slot);
  }

  StoredProgram read(const JsonReader& in) && {
    in.allow_only({"sizes", "bytes", "given", "scaled", "setup", "calls", "steps", "kernels", "picture", "addresses"});
    stored_.has_addresses = version_ < 3 || in["addresses"].boolean();
    Program& program = stored_.program;
    const JsonReader bytes = in["bytes"];
    bytes.allow_only({"workspace", "intermediates", "peak_live", "constants", "setup"});
    program.memory = {count(bytes["workspace"]), count(bytes["intermediates"]), count(bytes["peak_live"]),
                      count(bytes["constants"])};
    program.setup_bytes = count(bytes["setup"]);
    const JsonReader kernels = in["kernels"];
    for (const std::string& step : kernels.keys()) {
      stored_.recipes.emplace(step, read_base64(kernels[step]));
    }

    for (const JsonReader& each : in["given"].items()) program.given.push_back(given(each));
    for (const JsonReader& each : in["scaled"].items()) program.scaled.push_back(scaled(each));
    for (const JsonReader& each : in["setup"].items()) program.setup.push_back(call(each, Phase::setup));
    for (const JsonReader& each : in["calls"].items()) program.calls.push_back(call(each, Phase::run));
    const std::vector<JsonReader> steps = in["steps"].items();
    if (steps.size() != program.calls.size()) in["steps"].reject("it must have an entry for each call");
    for (std::size_t index = 0; index < steps.size(); ++index) {
      program.steps.push_back(step_from_json(steps[index], program.calls[index].wave, program.calls[index].step));
      program.calls[index].variant = program.steps[index].variant;
    }
    program.picture = in["picture"].string();
    return std::move(stored_);
  }

 private:
  enum class Phase { setup, run };

  static std::size_t count(const JsonReader& in) { return in.integer(0, 16 * max_elements); }

  int slot(const JsonReader& name) const {
    const auto found = slot_named_.find(name.string());
    if (found == slot_named_.end()) name.reject("the graph has no such input or output");
    return found->second;
  }

  /// Of at least this many bytes.
  Address address(const JsonReader& in, Phase phase, std::size_t bytes = 1) const {
    const std::string& space = in["in"].string();
    const Program& program = stored_.program;
    Address at{.offset = static_cast<std::int64_t>(count(in["at"]))};
    std::size_t size = 0;
    if (space == "nowhere") return {};
    if (space == "constants") {
      at.space = Space::constants;
      size = program.memory.constants;
    } else if (space == "setup" && phase == Phase::setup) {
      at.space = Space::setup;
      size = program.setup_bytes;
    } else if (space == "workspace" && phase == Phase::run) {
      at.space = Space::workspace;
      size = program.memory.workspace;
    } else if (space == "caller" && phase == Phase::run) {
      at.space = Space::caller;
      at.slot = slot(in["tensor"]);
      if (!slots_[at.slot].is_needed || constants_[at.slot]) in["tensor"].reject("a pack need not give it");
      size = slots_[at.slot].bytes;
    } else {
      in["in"].reject("there is no such memory at that time");
    }
    if (at.offset.most() + bytes > size) in["at"].reject("it lies past the end of ", size, " bytes");
    return at;
  }

  std::pair<int, Address> given(const JsonReader& in) const {
    in.allow_only({"constant", "in", "at"});
    const int index = slot(in["constant"]);
    if (!constants_[index]) in["constant"].reject("it is not among the plan's constants");
    return {index, address(in, Phase::setup, slots_[index].bytes)};
  }

  ScaledWeights scaled(const JsonReader& in) const {
    in.allow_only({"layer", "elements", "in", "at"});
    const std::size_t elements = count(in["elements"]);
    const Address at = address(in, Phase::setup, elements * sizeof(std::uint16_t));
    if (at.space != Space::constants) in["in"].reject("it must be \"constants\"");
    return {in["layer"].string(), at, elements};
  }

  Call call(const JsonReader& in, Phase phase) const {
    in.allow_only({"label", "engine", "variant", "kernel", "wave", "barrier", "scratch", "operands"});
    const auto operand = [&](const JsonReader& each) {
      each.allow_only({"in", "at", "tensor"});
      return address(each, phase);
    };
    Call out{.kernel = nullptr,
             .operands = {},
             .scratch = {},
             .wave = static_cast<int>(in["wave"].integer(none, 1 << 30)),
             .label = printable(in["label"].string()),
             .engine = in["engine"].string(),
             .step = in["kernel"].string(),
             .variant = version_ >= 3 ? in["variant"].string() : ""};
    if (!stored_.has_addresses) return out;
    out.scratch = operand(in["scratch"]);
    if (version_ >= 2) out.barrier = operand(in["barrier"]);
    if (!stored_.recipes.contains(out.step)) in["kernel"].reject("there is no such kernel");
    for (const JsonReader& each : in["operands"].items()) out.operands.push_back(operand(each));
    return out;
  }

  const std::vector<Slot>& slots_;
  const std::vector<bool>& constants_;
  int version_;
  std::unordered_map<std::string, int> slot_named_;
  StoredProgram stored_;
};

}  // namespace weft::detail
