// A recording at one moment, as a value: later calls do not change it, and it can be compared and stored.
#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cudnn_frontend/recording.h"
#include "weft/core/dims.hpp"
#include "weft/core/element.hpp"
#include "weft/frontend/failure.hpp"

namespace weft::frontend {

using Type = fe::DataType_t;

/// A position in `Description::tensors`.
using Id = int;
inline constexpr Id no_tensor = -1;

/// A scalar's bytes, from the lowest on.
using Bits = std::uint64_t;

/// The type of Weft's that is `type`, if there is one.
constexpr std::optional<DataType> weft_type(Type type) {
  constexpr std::pair<Type, DataType> pairs[] = {{Type::HALF, f16},
                                                 {Type::BFLOAT16, bf16},
                                                 {Type::FLOAT, f32},
                                                 {Type::DOUBLE, f64},
                                                 {Type::FP8_E4M3, f8_e4m3},
                                                 {Type::FP8_E5M2, f8_e5m2},
                                                 {Type::INT8, i8},
                                                 {Type::UINT8, u8},
                                                 {Type::INT32, i32},
                                                 {Type::INT64, i64},
                                                 {Type::BYTE_BOOLEAN, boolean}};
  for (const auto& [theirs, ours] : pairs) {
    if (theirs == type) return ours;
  }
  return std::nullopt;
}

struct TensorRecord {
  std::optional<std::int64_t> uid = {};
  std::string name = {};
  Type type = Type::NOT_SET;
  Dims dims = {};
  Dims strides = {};
  std::int64_t alignment = 0;
  std::int64_t vector_count = 1;
  fe::TensorReordering_t reordering = fe::TensorReordering_t::NONE;
  bool is_virtual = false;
  bool is_on_host = false;
  std::optional<Bits> value = {};  ///< Of a scalar that needs no entry in the variant pack.
  Id offsets = no_tensor;          ///< If it is ragged.
  std::int64_t offset_factor = 1;

  static void fields(auto& self, auto&& each) {
    auto& [uid, name, type, dims, strides, alignment, vector_count, reordering, is_virtual, is_on_host, value, offsets,
           offset_factor] = self;
    each("uid", uid), each("name", name), each("type", type), each("dims", dims), each("strides", strides);
    each("alignment", alignment), each("vector_count", vector_count), each("reordering", reordering);
    each("is_virtual", is_virtual), each("is_on_host", is_on_host), each("value", value);
    each("offsets", offsets), each("offset_factor", offset_factor);
  }

  bool is_ragged() const { return offsets != no_tensor; }

  friend std::string to_string(const TensorRecord& tensor) {
    return tensor.name.empty() && tensor.uid ? text("the tensor with uid ", *tensor.uid)
                                             : text("tensor \"", tensor.name, '"');
  }
};

/// A node's input, output or setting.
struct Field {
  enum class Kind : std::uint8_t { input, output, setting };

  Kind kind = Kind::setting;
  std::string name = {};
  Id tensor = no_tensor;
  Dims integers = {};
  double real = 0;

  static void fields(auto& self, auto&& each) {
    auto& [kind, name, tensor, integers, real] = self;
    each("kind", kind), each("name", name), each("tensor", tensor), each("integers", integers), each("real", real);
  }
};

struct NodeRecord {
  std::string op = {};
  std::string name = {};
  Type compute_type = Type::NOT_SET;
  std::vector<Field> parts = {};

  static void fields(auto& self, auto&& each) {
    auto& [op, name, compute_type, parts] = self;
    each("op", op), each("name", name), each("compute_type", compute_type), each("parts", parts);
  }

  Id tensor(std::string_view port) const {
    for (const Field& part : parts) {
      if (part.name == port) return part.tensor;
    }
    return no_tensor;
  }
};

struct Description {
  Type intermediate_type = Type::NOT_SET;
  std::vector<TensorRecord> tensors = {};
  std::vector<NodeRecord> nodes = {};

  static void fields(auto& self, auto&& each) {
    auto& [intermediate_type, tensors, nodes] = self;
    each("intermediate_type", intermediate_type), each("tensors", tensors), each("nodes", nodes);
  }

  Id size() const { return static_cast<Id>(tensors.size()); }

  Id with_uid(std::int64_t uid) const {
    Id id = 0;
    while (id < size() && tensors[id].uid != uid) ++id;
    require(id < size(), Code::INVALID_VALUE, "no tensor has the uid ", uid);
    return id;
  }

  /// Gives a uid to each tensor that has none. They lie far from those that programs choose, since a variant pack may
  /// have entries that the graph does not use.
  void assign_uids() {
    std::set<std::int64_t> taken;
    for (const TensorRecord& tensor : tensors) {
      require(!tensor.uid || taken.insert(*tensor.uid).second, Code::INVALID_VALUE, tensor, " has the uid of another");
    }
    std::int64_t next = 1 << 30;
    for (TensorRecord& tensor : tensors) {
      while (taken.contains(next)) ++next;
      if (!tensor.uid) tensor.uid = next++;
    }
  }

  /// Unique names that Weft allows.
  std::vector<std::string> weft_names() const {
    std::vector<std::string> names;
    std::map<std::string, int> uses;
    for (const TensorRecord& tensor : tensors) {
      std::string& name = names.emplace_back(tensor.name);
      for (std::size_t at = 0; (at = name.find("::", at)) != name.npos;) name.replace(at, 2, ".");
      ++uses[name];
    }
    for (Id id = 0; id < size(); ++id) {
      std::string& name = names[id];
      const bool is_reserved = name.starts_with('.') || name.starts_with("uid ") || name.find('#') != name.npos;
      if (name.empty() || is_reserved || uses[name] > 1) name = text("uid ", tensors[id].uid.value_or(0));
    }
    return names;
  }
};

/// A description, and the caller's tensors in its order.
class Snapshot {
  using Attributes = fe::graph::Tensor_attributes;

 public:
  Description description;

  explicit Snapshot(const fe::detail::Recording& recording) : io_type_(recording.io_type) {
    description.intermediate_type = recording.intermediate_type;
    for (const fe::detail::Node& node : recording.nodes) {
      NodeRecord record{node.op, node.name,
                        node.compute_type != Type::NOT_SET ? node.compute_type : recording.compute_type};
      for (const auto& [port, tensor] : node.inputs) {
        if (tensor) record.parts.push_back({Field::Kind::input, port, id_of(tensor)});
      }
      for (const auto& [port, tensor] : node.outputs) {
        if (tensor) record.parts.push_back({Field::Kind::output, port, id_of(tensor)});
      }
      for (const auto& [key, values] : node.integers) record.parts.push_back({.name = key, .integers = values});
      for (const auto& [key, value] : node.reals) record.parts.push_back({.name = key, .real = value});
      description.nodes.push_back(std::move(record));
    }
  }

  /// Tells the caller's tensors what `description` has gained.
  void write_back() const {
    for (Id id = 0; id < description.size(); ++id) fill_in(*originals_[id], description.tensors[id]);
  }

  static void fill_in(Attributes& tensor, const TensorRecord& record) {
    tensor.set_uid(record.uid.value_or(0)).set_name(record.name).set_data_type(record.type).set_dim(record.dims);
    tensor.set_stride(record.strides).set_alignment(record.alignment).set_reordering_type(record.reordering);
    tensor.set_is_virtual(record.is_virtual).set_is_pass_by_value(record.is_on_host);
  }

 private:
  Id id_of(const fe::detail::Tensor& tensor) {
    const auto [entry, is_new] = ids_.emplace(tensor.get(), description.size());
    const Id id = entry->second;
    if (!is_new) return id;
    originals_.push_back(tensor.get());
    description.tensors.push_back(record_of(*tensor));
    if (const fe::detail::Tensor offsets = tensor->get_ragged_offset()) {
      const Id offsets_id = id_of(offsets);
      description.tensors[id].offsets = offsets_id;
    }
    return id;
  }

  TensorRecord record_of(const Attributes& tensor) const {
    TensorRecord record{.name = tensor.get_name(),
                        .type = tensor.get_data_type(),
                        .dims = tensor.get_dim(),
                        .strides = tensor.get_stride(),
                        .alignment = tensor.get_alignment(),
                        .vector_count = tensor.get_vector_count(),
                        .reordering = tensor.get_reordering_type(),
                        .is_virtual = tensor.get_is_virtual(),
                        .is_on_host = tensor.get_is_pass_by_value(),
                        .offset_factor = tensor.get_ragged_offset_multiplier()};
    if (tensor.has_uid()) record.uid = tensor.get_uid();
    if (record.type == Type::NOT_SET && !record.is_virtual) record.type = io_type_;
    const auto value =
        tensor.get_has_compile_time_constant() ? tensor.get_compile_time_constant() : tensor.get_pass_by_value();
    if (value && weft_type(record.type)) record.value = bits_of(*value, weft_type(record.type).value_or(f32));
    return record;
  }

  static Bits bits_of(const Attributes::pass_by_values_t& value, DataType type) {
    Bits bits = 0;
    const auto store = [&](auto number) { detail::store(type, &bits, 0, number); };
    if (const auto* wide = std::get_if<std::int64_t>(&value)) store(*wide);
    if (const auto* narrow = std::get_if<std::int32_t>(&value)) store(std::int64_t{*narrow});
    if (const auto* real = std::get_if<double>(&value)) store(*real);
    if (const auto* real = std::get_if<float>(&value)) store(double{*real});
    if (const auto* real = std::get_if<half>(&value)) store(detail::load<double>(f16, real, 0));
    if (const auto* real = std::get_if<nv_bfloat16>(&value)) store(detail::load<double>(bf16, real, 0));
    return bits;
  }

  Type io_type_;
  std::map<const Attributes*, Id> ids_;
  std::vector<Attributes*> originals_;
};

}  // namespace weft::frontend
