// A graph from a document. It is described anew, so it passes every check that a program's calls do.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "weft/json/graph_ops.hpp"

namespace weft::detail {

class GraphReader {
 public:
  GraphReader(const GraphOptions& options, const std::vector<CustomOp>& custom_ops)
      : graph_(options), state_(*Access::state(graph_)), custom_ops_(custom_ops) {}

  static GraphOptions options(const JsonReader& json) {
    json.allow_only({"io_data_type", "compute_data_type", "allow_tf32", "allow_tf32_convolutions"});
    const std::optional<JsonReader> convolutions = json.find("allow_tf32_convolutions");
    return {.io_data_type = optional_type(json, "io_data_type"),
            .compute_data_type = read_enum<DataType>(json["compute_data_type"]),
            .allow_tf32 = json["allow_tf32"].boolean(),
            .allow_tf32_convolutions = convolutions && convolutions->boolean()};
  }

  Graph read(const JsonReader& json) && {
    each(json["ranges"].items(max_ranges), &GraphReader::range);
    each(json["nodes"].items(max_graph_nodes), &GraphReader::node);
    each(json["outputs"].items(), &GraphReader::output);
    return std::move(graph_);
  }

 private:
  /// A rule that an entry breaks is a fault of the document, at that entry.
  void each(const std::vector<JsonReader>& entries, void (GraphReader::*add)(const JsonReader&)) {
    for (std::size_t index = 0; index < entries.size(); ++index) {
      where_ = SourceLocation("saved graph", static_cast<int>(index));
      try {
        (this->*add)(entries[index]);
      } catch (const Error& error) {
        if (error.code() == ErrorCode::format || error.code() == ErrorCode::out_of_memory) throw;
        const std::string_view message = error.what();
        const std::string lead = text(where_, ": ");
        entries[index].reject(message.substr(message.starts_with(lead) ? lead.size() : 0));
      }
    }
  }

  static std::optional<DataType> optional_type(const JsonReader& json, std::string_view key) {
    const std::optional<JsonReader> type = json.find(key);
    return type ? std::optional(read_enum<DataType>(*type)) : std::nullopt;
  }

  /// An object that is left out when it is empty.
  JsonReader part(const JsonReader& json, std::string_view key) const {
    return json.find(key).value_or(JsonReader(nothing_, text(json.path(), '.', key)));
  }

  ValueId tensor(const JsonReader& name) const {
    const auto found = ids_.find(name.string());
    if (found == ids_.end()) name.reject("no earlier tensor is named \"", JsonReader::excerpt(name.string()), '"');
    return found->second;
  }

  Dim dim(const JsonReader& json) {
    if (json.json().is_string()) {
      for (const Range& known : state_.ranges()) {
        if (known.name == json.string()) return graph_.range(known.name, known.min, known.max);
      }
      json.reject("it must be an integer or a range, and no range is named \"", JsonReader::excerpt(json.string()),
                  '"');
    }
    if (!json.json().is_object()) return json.integer();
    for (const auto& [operation, key] : dim_operations) {
      if (!json.find(key)) continue;
      json.allow_only({key});
      const std::vector<JsonReader> sides = json[key].items(2);
      if (sides.size() != 2) json[key].reject("it needs two entries");
      const Dim left = dim(sides[0]);
      return DimFormula::combine(operation, left, dim(sides[1]));
    }
    json.allow_only({"tensor", "axis"});
    const ValueId id = tensor(json["tensor"]);
    return state_.axis_of(id, static_cast<int>(json["axis"].integer(0, state_.ir()[id].rank() - 1)));
  }

  Shape shape(const JsonReader& json) {
    std::vector<Dim> dims;
    for (const JsonReader& entry : json.items(max_rank)) dims.push_back(dim(entry));
    return dims;
  }

  static Axes order(const JsonReader& json, int rank) {
    if (json.json().is_string()) {
      if (json.string() == "row_major") return order_of(row_major, rank);
      if (json.string() == "channels_last") return order_of(channels_last, rank);
      json.reject(R"(it must be "row_major", "channels_last" or a list of axes)");
    }
    Axes axes;
    for (const JsonReader& axis : json.items(max_rank)) axes.push_back(read_int(axis));
    return axes;
  }

  /// Enters `id` under the name at `name_key`, and gives it what inputs and results have in common.
  void describe(ValueId id, const JsonReader& json, std::string_view name_key) {
    json.allow_only({name_key, "type", "dims", "layout", "strides", "alignment", "rounds"});
    const JsonReader name = json[name_key];
    if (!ids_.emplace(name.string(), id).second) name.reject("another tensor has this name");
    // A name such as "relu#3::Y" is only a label in the text, so that nodes can be added before it.
    if (is_plain_name(name.string())) state_.set_name(id, name.string(), where_);

    const DataType type = read_enum<DataType>(json["type"]);
    if (const auto rounds = json.find("rounds"); rounds && rounds->boolean()) {
      state_.set_data_type(id, type, where_);
    } else {
      state_.restore_type(id, type, where_);
    }
    if (const auto strides = json.find("strides")) state_.set_stride(id, shape(*strides), where_);
    if (const auto layout = json.find("layout"))
      state_.restore_order(id, order(*layout, state_.ir()[id].rank()), where_);
    if (const auto alignment = json.find("alignment")) state_.set_alignment(id, read_int(*alignment), where_);
  }

  void range(const JsonReader& json) {
    json.allow_only({"name", "min", "max"});
    graph_.range(json["name"].string(), json["min"].integer(), json["max"].integer(), where_);
  }

  void output(const JsonReader& name) { state_.set_output(tensor(name), true, where_); }

  void node(const JsonReader& json) {
    if (!json.find("input")) return op_node(json);
    const Value input{.name = json["input"].string(), .type = read_enum<DataType>(json["type"])};
    describe(state_.add_input(input, shape(json["dims"]), {}, where_), json, "input");
  }

  ValueId operand(const JsonReader& json, bool takes_number) {
    if (takes_number && !json.json().is_string()) {
      const bool is_integer = json.json().is_number_integer();
      return state_.add_literal(is_integer ? Number::of_integer(json.integer()) : Number::of_real(json.real()));
    }
    const ValueId id = tensor(json);
    if (state_.is_overwritten(id)) json.reject("the tensor has been updated in place: use the update's result");
    return id;
  }

  std::vector<ValueId> operands(const JsonReader& json, const SavedOp& saved, const Op& op) {
    const JsonReader named = part(json, "operands");
    std::vector<std::string_view> usable;
    std::vector<ValueId> ids;
    for (const std::string_view port : op.signature().inputs) {
      if (!saved.rules.is_unused(port)) usable.push_back(port);
      const std::optional<JsonReader> given = named.find(port);
      ids.push_back(given ? operand(*given, saved.rules.takes_number(port)) : none);
    }
    named.allow_only(usable);
    if (!saved.rules.has_list || !json.find("operand_list")) return ids;
    for (const JsonReader& entry : json["operand_list"].items(max_graph_nodes)) {
      ids.push_back(entry.json().is_null() ? none : operand(entry, false));
    }
    return ids;
  }

  /// The caller's op of that name, which the graph now holds.
  Custom custom(const JsonReader& name) {
    const CustomOp* op = find_custom_op(custom_ops_, name.string());
    if (op == nullptr)
      name.reject("the custom op \"", JsonReader::excerpt(name.string()), "\" was not given to the loader");
    for (const CustomOp& other : custom_ops_) {
      if (other.name() == op->name() && other != *op) name.reject("the loader was given two ops named ", op->name());
    }
    state_.add_custom_op(*op);
    return {op->name(), *op};
  }

  void op_node(const JsonReader& json) {
    const SavedOp* saved = find_saved_op(json["op"].string());
    if (saved == nullptr) json["op"].reject("there is no op \"", JsonReader::excerpt(json["op"].string()), '"');
    std::vector<std::string_view> keys = {"op", "name", "compute_data_type", "attributes", "operands", "results"};
    if (saved->rules.has_list) keys.emplace_back("operand_list");
    if (saved->blank.role() == Role::custom) keys.emplace_back("inferred");  // for readers that lack the op
    json.allow_only(keys);

    std::function<Dim(const JsonReader&)> read_dim;
    if (saved->takes_sizes) read_dim = [this](const JsonReader& size) { return dim(size); };
    const JsonReader attributes = part(json, "attributes");
    for (const std::string_view key : saved->rules.integers) attributes[key].integer();
    FieldReader fields(attributes, read_dim);
    Op op = saved->read(saved->blank, fields);
    if (op.role() == Role::custom) op = custom(attributes["op"]);
    const Shape sizes = fields.sizes();
    if (op.name() != saved->name) json["attributes"].reject("they are those of ", op.name());

    const std::optional<JsonReader> name = json.find("name");
    const std::vector<ValueId> inputs = operands(json, *saved, op);
    results(json["results"], op,
            state_.add_node(op, inputs, name ? name->string() : "", optional_type(json, "compute_data_type"), sizes,
                            where_));
  }

  /// A result that is not listed stays as it was inferred, so a later release can give an op more of them.
  void results(const JsonReader& json, const Op& op, const std::vector<ValueId>& ids) {
    const Signature ports = op.signature();
    std::vector<std::string_view> present;
    for (std::size_t port = 0; port < ids.size(); ++port) {
      if (ids[port] == none) continue;
      present.push_back(ports.outputs[port]);
      const std::optional<JsonReader> result = json.find(present.back());
      if (!result) continue;
      if (const auto dims = result->find("dims")) state_.set_dim(ids[port], shape(*dims), where_);
      describe(ids[port], *result, "name");
    }
    json.allow_only(present);
  }

  Graph graph_;
  GraphState& state_;
  const std::vector<CustomOp>& custom_ops_;
  SourceLocation where_ = SourceLocation::current();
  std::unordered_map<std::string, ValueId> ids_;  // by the names in the text
  const Json nothing_ = Json::object();
};

inline Graph graph_from_document(const JsonReader& json, const std::vector<CustomOp>& custom_ops = {}) {
  json.version(graph_format, graph_format_version);
  json.allow_only({"format", "version", "options", "ranges", "nodes", "outputs"});
  return GraphReader(GraphReader::options(json["options"]), custom_ops).read(json);
}

}  // namespace weft::detail
