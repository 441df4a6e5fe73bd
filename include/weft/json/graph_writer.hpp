// A graph as a document. Inputs and ops are listed together, in the order of their ids.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "weft/json/graph_ops.hpp"

namespace weft::detail {

class GraphWriter {
 public:
  explicit GraphWriter(const GraphState& state) : state_(state), ir_(state.ir()) {}

  Json document() const {
    Json json = new_document(graph_format, graph_format_version);
    json["options"] = options();
    Json& ranges = json["ranges"] = Json::array();
    for (const Range& range : state_.ranges()) {
      Json& entry = ranges.emplace_back();
      entry["name"] = range.name;
      entry["min"] = range.min;
      entry["max"] = range.max;
    }
    Json& nodes = json["nodes"] = Json::array();
    Json& outputs = json["outputs"] = Json::array();
    NodeId next = 0;
    for (ValueId id = 0; id < ir_.value_count(); ++id) {
      const Value& value = ir_[id];
      if (value.is_input()) nodes.emplace_back(tensor(id))["input"] = value.name;
      if (value.producer == next) nodes.push_back(node(next++));
      if (value.is_output) outputs.push_back(value.name);
    }
    return json;
  }

 private:
  Json options() const {
    const GraphOptions& options = state_.options();
    Json json;
    if (options.io_data_type) json["io_data_type"] = text(*options.io_data_type);
    json["compute_data_type"] = text(options.compute_data_type);
    json["allow_tf32"] = options.allow_tf32;
    if (options.allow_tf32_convolutions) json["allow_tf32_convolutions"] = true;
    return json;
  }

  Json dim(const Dim& given) const {
    const DimFormula* formula = DimFormula::of(given);
    if (formula == nullptr) return given.size();
    if (formula->kind == DimFormula::Kind::range) return state_.ranges()[formula->index].name;
    Json json;
    if (formula->kind == DimFormula::Kind::axis) {
      json["tensor"] = ir_[formula->index].name;
      json["axis"] = std::int64_t{formula->axis};
      return json;
    }
    for (const auto& [operation, key] : dim_operations) {
      if (operation == formula->operation) json[std::string(key)] = dims({formula->left, formula->right});
    }
    return json;
  }

  Json::array_t dims(const Shape& shape) const {
    Json::array_t list;
    for (const Dim& each : shape) list.push_back(dim(each));
    return list;
  }

  Json layout(const Axes& order) const {
    const int count = static_cast<int>(order.size());
    if (order == order_of(row_major, count)) return std::string("row_major");
    if (order == order_of(channels_last, count)) return std::string("channels_last");
    return dims(Dims(order.begin(), order.end()));
  }

  /// All but its name.
  Json tensor(ValueId id) const {
    const Value& value = ir_[id];
    const ValueDescription given = state_.value_description(id);
    Json json;
    json["type"] = text(value.type);
    if (given.dims) {
      json["dims"] = dims(*given.dims);
    } else if (value.is_input() || state_.node_description(value.producer) == nullptr) {
      json["dims"] = dims(value.dims);
    }
    if (value.rank() > 1 && value.overwrites == none) json["layout"] = layout(value.order);
    if (!value.strides.empty()) json["strides"] = dims(given.strides.is_ranged() ? given.strides : value.strides);
    if (value.alignment != default_alignment) json["alignment"] = std::int64_t{value.alignment};
    if (value.rounds) json["rounds"] = true;
    return json;
  }

  Json operand(ValueId id) const {
    if (id == none) return {};
    const Value& value = ir_[id];
    if (!value.literal) return value.name;
    return value.literal->is_integer ? Json(value.literal->integer) : real_to_json(value.literal->real);
  }

  Json attributes(NodeId id, const SavedOp& saved) const {
    const NodeDescription* described = state_.node_description(id);
    FieldWriter writer(dims(described != nullptr ? described->sizes : Shape{}));
    saved.write(described != nullptr ? described->op : ir_.nodes[id].op, writer);
    return std::move(writer.attributes);
  }

  Json::array_t types(const std::vector<TensorType>& tensors) const {
    Json::array_t list;
    for (const TensorType& tensor : tensors) {
      list.emplace_back()["type"] = text(tensor.data_type);
      list.back()["dims"] = dims(tensor.dims);
    }
    return list;
  }

  /// What a reader that lacks the op's code needs to know of it, at the largest sizes.
  Json inferred(const Node& node, const CustomOp& op) const {
    std::vector<TensorType> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId id : node.inputs) inputs.push_back({ir_[id].type, ir_[id].dims});
    const CustomOpDefinition& definition = op.definition();
    CustomResults answer;
    if (definition.infer) call_custom(op, [&](const CustomCall&) { answer = definition.infer(inputs); }, {});
    Json json;
    json["inputs"] = types(inputs);
    json["results"] = types(answer.results);
    json["workspace_size"] = static_cast<std::int64_t>(answer.workspace_size);
    json["updates"] = dims(Dims(definition.updates.begin(), definition.updates.end()));
    return json;
  }

  Json node(NodeId id) const {
    const Node& node = ir_.nodes[id];
    const Signature ports = node.op.signature();
    const SavedOp* saved = find_saved_op(ports.name);
    if (saved == nullptr) fail(ErrorCode::unsupported, ports.name, " \"", node.name, "\" cannot be saved");

    Json json;
    json["op"] = std::string(ports.name);
    if (is_plain_name(node.name)) json["name"] = node.name;
    if (is_float(node.compute) && node.compute != promote(state_.options().compute_data_type, f32)) {
      json["compute_data_type"] = text(node.compute);
    }
    if (Json fields = attributes(id, *saved); !fields.is_null()) json["attributes"] = std::move(fields);
    if (const auto* custom = node.op.as<Custom>()) json["inferred"] = inferred(node, *custom->op);
    for (std::size_t port = 0; port < node.inputs.size(); ++port) {
      if (port >= ports.inputs.size()) {
        json["operand_list"].push_back(operand(node.inputs[port]));
      } else if (node.inputs[port] != none) {
        json["operands"][std::string(ports.inputs[port])] = operand(node.inputs[port]);
      }
    }
    for (std::size_t port = 0; port < node.outputs.size(); ++port) {
      const ValueId result = node.outputs[port];
      if (result == none) continue;
      Json& entry = json["results"][std::string(ports.outputs[port])] = tensor(result);
      entry["name"] = ir_[result].name;
    }
    return json;
  }

  const GraphState& state_;
  const Ir& ir_;
};

inline Json graph_to_document(const GraphState& state) { return GraphWriter(state).document(); }

}  // namespace weft::detail
