// The tensors that a caller provides for a graph, and the checks on a variant pack.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "weft/core/overlap.hpp"
#include "weft/ir/state.hpp"
#include "weft/pack/dlpack.hpp"
#include "weft/pack/variant_pack.hpp"

namespace weft::detail {

/// One piece of the caller's memory.
struct Slot {
  ValueId id = none;  ///< The input or the output; for in-place updates, the input that they start from.
  Value value = {};   ///< With its strides and alignment filled in.
  std::int64_t elements = 0;
  std::int64_t bytes = 0;
  bool is_ranged = false;
  bool is_written = false;
  bool is_needed = false;   ///< False for an input that no output depends on, and for a constant.
  int ranged_index = none;  ///< Its position among the ranged ones.

  /// A single element that is only read may be on the host, even for a GPU.
  bool is_scalar() const { return !is_written && !is_ranged && elements == 1; }

  /// A ranged one at the sizes of a run.
  Slot resized(Dims dims, Dims strides) const {
    Slot slot = *this;
    slot.value.dims = std::move(dims);
    slot.value.strides = std::move(strides);
    slot.value.labels.clear();
    slot.elements = slot.value.elements();
    slot.bytes = span_bytes(slot.value);
    return slot;
  }

  void require_constant() const {
    if (is_written) reject("it is written, so it cannot be a constant");
    if (is_ranged) reject("it has a ranged dim, so it cannot be a constant");
  }

  template <class... Parts>
  [[noreturn]] void reject(const Parts&... cause) const {
    fail(ErrorCode::invalid_argument, "tensor \"", value.name, "\" ", type_and_dims(value), ": ", cause...);
  }
};

/// The slots of one run. The ranged ones are at their largest unless they are `resized`.
struct RunSlots {
  std::span<const Slot> all;
  std::span<const Slot> resized = {};

  std::size_t size() const { return all.size(); }
  const Slot& operator[](std::size_t index) const {
    return all[index].is_ranged && !resized.empty() ? resized[all[index].ranged_index] : all[index];
  }
};

/// It copies what it needs, and so outlives the graph.
class Interface {
 public:
  /// A `device` is a GPU's number, or one of these.
  static constexpr int host = -1;
  static constexpr int anywhere = -2;

  explicit Interface(const GraphState& graph) : graph_(graph.serial()), slot_of_(graph.ir().values.size(), none) {
    const Ir& ir = graph.ir();
    int ranged = 0;
    names_.reserve(ir.values.size());
    ids_.reserve(3 * ir.values.size());  // most are also at two ports
    for (ValueId id = 0; id < ir.value_count(); ++id) {
      const Value& value = ir[id];
      if (value.overwrites != none) {
        slot_of_[id] = slot_of_[value.overwrites];
      } else if (value.is_input() || value.is_output) {
        add_slot(id, value);
        slots_.back().is_ranged = graph.is_ranged(id);
        if (slots_.back().is_ranged) slots_.back().ranged_index = ranged++;
      }
      if (is_observed(value)) slots_[slot_of_[id]].is_written = slots_[slot_of_[id]].is_needed = true;
      if (!value.literal) ids_.emplace(value.name, id);
      names_.push_back(value.literal ? "" : value.name);
    }
    const std::vector<bool> live = live_nodes(ir);
    for (NodeId index = 0; index < ir.node_count(); ++index) add_node(ir.nodes[index], live[index]);
  }

  const std::vector<Slot>& slots() const { return slots_; }

  /// `none` for a virtual value, and for one that a rewrite has added.
  int slot_of(ValueId id) const { return id < static_cast<ValueId>(slot_of_.size()) ? slot_of_[id] : none; }

  /// The values of the slots that have an address here.
  std::vector<ValueId> ids_with(const std::vector<void*>& addresses) const {
    std::vector<ValueId> ids;
    for (std::size_t index = 0; index < slots_.size(); ++index) {
      if (addresses[index] != nullptr) ids.push_back(slots_[index].id);
    }
    return ids;
  }

  /// Packs may go on naming the slots that have an address here, but need not.
  void make_optional(const std::vector<void*>& addresses) {
    for (std::size_t index = 0; index < slots_.size(); ++index) {
      if (addresses[index] != nullptr) slots_[index].is_needed = false;
    }
  }

  /// The checked address of each slot that `pack` names, and null for the others.
  std::vector<void*> addresses_in(const VariantPack& pack, int device, std::span<const Slot> resized = {}) const {
    const RunSlots slots{slots_, resized};
    std::vector<void*> addresses(slots.size());
    for (const auto& [key, data] : pack.entries_) {
      const int index = find(key);
      void* address = checked_address(slots[index], data, slots[index].is_needed ? device : anywhere);
      if (addresses[index] != nullptr && addresses[index] != address) {
        slots[index].reject("the pack gives two different addresses for it");
      }
      addresses[index] = address;
    }
    return addresses;
  }

  /// The same for a pack of constants, which may be anywhere.
  std::vector<void*> constants_in(const VariantPack& pack) const {
    std::vector<void*> addresses = addresses_in(pack, anywhere);
    for (std::size_t index = 0; index < slots_.size(); ++index) {
      if (addresses[index] != nullptr) slots_[index].require_constant();
    }
    return addresses;
  }

  /// The address of each slot, from a pack that holds all that a run needs.
  std::vector<void*> resolve(const VariantPack& pack, int device, std::span<const Slot> resized = {}) const {
    const RunSlots slots{slots_, resized};
    std::vector<void*> addresses = addresses_in(pack, device, resized);
    int written = 0;
    for (std::size_t index = 0; index < slots.size(); ++index) {
      const Slot& slot = slots[index];
      if (slot.is_written) ++written;
      if (!slot.is_needed || slot.bytes == 0) {
        addresses[index] = nullptr;
      } else if (addresses[index] == nullptr) {
        slot.reject("it is missing from the variant pack");
      }
    }
    if (!pack.checks_overlap()) return addresses;
    constexpr int most_written_without_sorting = 16;
    if (written <= most_written_without_sorting) {
      compare_all(slots, addresses);
    } else {
      compare_neighbours(slots, addresses);
    }
    return addresses;
  }

 private:
  void add_slot(ValueId id, Value value) {
    value.strides = strides_of(value);
    value.alignment = alignment_of(value);
    slot_of_[id] = static_cast<int>(slots_.size());
    slots_.push_back({id, value, value.elements(), span_bytes(value)});
  }

  void add_node(const Node& node, bool is_live) {
    const Signature ports = node.op.signature();
    const auto name_ports = [&](const std::vector<std::string_view>& names, const std::vector<ValueId>& ids) {
      for (std::size_t port = 0; port < names.size(); ++port) {
        if (ids[port] != none) ids_.emplace(text(node.name, "::", names[port]), ids[port]);
      }
    };
    name_ports(ports.inputs, node.inputs);
    name_ports(ports.outputs, node.outputs);
    for_each_present(node.inputs, [&](ValueId id) {
      if (is_live && slot_of_[id] != none) slots_[slot_of_[id]].is_needed = true;
    });
  }

  int find(const VariantPack::Key& key) const {
    ValueId id = key.id_;
    if (id == none) {
      const auto named = ids_.find(key.name_);
      if (named == ids_.end()) reject_name(key.name_);
      id = named->second;
    } else if (key.graph_ != graph_ || id >= static_cast<ValueId>(slot_of_.size())) {
      fail(ErrorCode::invalid_argument, "the variant pack has a Tensor ",
           key.graph_ != graph_ ? "of another graph" : "that was added after the graph was compiled");
    }
    if (names_[id].empty())
      fail(ErrorCode::invalid_argument, "port \"", key.name_, "\" holds a number fixed in the graph");
    if (slot_of_[id] == none) {
      fail(ErrorCode::invalid_argument, "tensor \"", names_[id],
           "\" is in the variant pack, but is neither an input nor an output: call set_output(true) on it");
    }
    return slot_of_[id];
  }

  [[noreturn]] void reject_name(const std::string& name) const {
    if (name.empty()) fail(ErrorCode::invalid_argument, "the variant pack has an empty Tensor or name as a key");
    constexpr std::size_t most_listed = 20;
    std::vector<std::string> known;
    for (const Slot& slot : slots_) {
      if (known.size() <= most_listed) known.push_back(known.size() < most_listed ? slot.value.name : "...");
    }
    fail(ErrorCode::invalid_argument, "no tensor or port is named \"", name, "\"; the graph has ", joined(known, ", "));
  }

  static std::uintptr_t number_of(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

  static bool is_reachable(const Slot& slot, const DLTensor& tensor, int device) {
    if (device == host) return is_on_host(tensor);
    if (device == anywhere) return is_on_host(tensor) || tensor.device.device_type == kDLCUDA;
    return is_on_gpu(tensor, device) || (slot.is_scalar() && is_on_host(tensor));
  }

  static void* checked_address(const Slot& slot, const VariantPack::Data& data, int device) {
    void* address = data.pointer_;
    if (const std::optional<DLTensor>& tensor = data.dlpack_) {
      const std::string difference = mismatch(*tensor, slot.value);
      if (!difference.empty()) slot.reject("its DLPack tensor ", difference);
      if (!is_reachable(slot, *tensor, device)) {
        slot.reject("its DLPack tensor is not on ", device < 0 ? "the host" : text("GPU ", device));
      }
      address = first_element(*tensor);
    }
    if (slot.bytes == 0) return nullptr;
    if (address == nullptr) slot.reject("its address is null");
    if (slot.is_written && data.is_read_only_) slot.reject("it is written, but the pack gives read-only memory");
    // Constants are copied, and what is not needed is not read, so their alignment does not matter.
    if (device != anywhere && (number_of(address) & (slot.value.alignment - 1)) != 0) {
      slot.reject("its address is not aligned to ", slot.value.alignment, " bytes: declare less with set_alignment");
    }
    return address;
  }

  /// Requires each written slot to be apart from every other.
  static void compare_all(const RunSlots& slots, const std::vector<void*>& addresses) {
    for (std::size_t written = 0; written < slots.size(); ++written) {
      if (!slots[written].is_written || addresses[written] == nullptr) continue;
      for (std::size_t other = 0; other < slots.size(); ++other) {
        if (other == written || addresses[other] == nullptr) continue;
        const auto distance = static_cast<std::int64_t>(number_of(addresses[other]) - number_of(addresses[written]));
        if (distance < slots[written].bytes && distance > -slots[other].bytes) {
          require_apart(slots[written], slots[other], distance);
        }
      }
    }
  }

  /// The same for many written slots. In the order of their addresses, each meets only those that have not yet ended.
  static void compare_neighbours(const RunSlots& slots, const std::vector<void*>& addresses) {
    using Start = std::pair<std::uintptr_t, const Slot*>;
    std::vector<Start> starts;
    for (std::size_t index = 0; index < slots.size(); ++index) {
      if (addresses[index] != nullptr) starts.emplace_back(number_of(addresses[index]), &slots[index]);
    }
    std::sort(starts.begin(), starts.end());
    std::vector<Start> written;
    std::vector<Start> read;
    for (const Start& start : starts) {
      const auto has_ended = [&](const Start& earlier) {
        return std::cmp_greater_equal(start.first - earlier.first, earlier.second->bytes);
      };
      const auto [address, slot] = start;
      std::erase_if(written, has_ended);
      for (const auto& [begin, earlier] : written)
        require_apart(*earlier, *slot, static_cast<std::int64_t>(address - begin));
      if (slot->is_written) {
        std::erase_if(read, has_ended);
        for (const auto& [begin, earlier] : read)
          require_apart(*slot, *earlier, static_cast<std::int64_t>(begin - address));
      }
      (slot->is_written ? written : read).push_back(start);
    }
  }

  /// `other` starts `distance` bytes after `written`.
  static void require_apart(const Slot& written, const Slot& other, std::int64_t distance) {
    const auto footprint = [](const Slot& slot) {
      return Footprint{slot.value.dims, slot.value.strides, element_bytes(slot.value.type)};
    };
    if (overlap(footprint(written), footprint(other), distance)) {
      written.reject("it is written, but shares memory with \"", other.value.name, '"');
    }
  }

  std::uint64_t graph_;
  std::vector<Slot> slots_;
  std::vector<int> slot_of_;                      // by value
  std::vector<std::string> names_;                // by value; empty for a number
  std::unordered_map<std::string, ValueId> ids_;  // by tensor name and by port
};

}  // namespace weft::detail
