// A step as the layers of device/chain/chain.cuh, or why it is none.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/engines/chain.hpp"
#include "weft/engines/jit/families/convolution_form.hpp"

namespace weft::detail::jit {

/// One product of a layer.
struct ChainTerm {
  ValueId result;
  std::optional<TensorMap> left;  ///< Nothing if that factor is the result of the layer before.
  bool has_windows = false;
  TensorMap right = {};
  bool right_in_k = true;
  std::int64_t k = 0;
  std::int64_t channels = 0;  ///< Of one window's pixel.
  int set = 0;
};

struct ChainLayer {
  Space space;                   ///< Its result by `m` and `n`, in words.
  std::vector<ChainTerm> terms;  ///< The one that the layer before feeds comes first.
  int sets = 0;
  Values totals = {};   ///< The reductions of its rows, in order.
  Values outputs = {};  ///< Those that the step stores.
  ValueId kept = none;  ///< The next layer's left factor.
  ValueId staged = none;
  TensorMap staged_map = {};
  ValueId stream = none;  ///< The input of the result's size that TMA loads.
  TensorMap stream_map = {};
  Values vectors = {};         ///< The inputs that all rows share.
  EpilogueCost epilogue = {};  ///< Without the stream.

  std::int64_t n() const { return space.length(); }
  /// What its last functor returns, if anything.
  ValueId result() const { return kept != none ? kept : staged; }
};

struct ChainForm {
  DataType type;  ///< Of the weights.
  std::int64_t m;
  SymInt rows;  ///< What `m` stands for.
  std::vector<ChainLayer> layers;
};

class ChainReader {
 public:
  static constexpr std::size_t most_layers = 3;

  explicit ChainReader(const Dataflow& flow) : flow_(flow) {}

  std::optional<ChainForm> read() {
    if (!find_products()) return std::nullopt;
    ChainForm form{type_, 0, 0, {}};
    Values outputs = flow_.outputs();
    Values anchors = flow_.anchors();
    for (std::size_t index = 0; index <= fed_.size(); ++index) {
      const ValueId kept = index < fed_.size() ? flow_.producer(fed_[index]).inputs[0] : none;
      const Values own = kept != none ? anchors_behind({kept}) : anchors;
      const bool is_in_order = without(own, anchors).empty() && (index == 0 || contains(own, fed_[index - 1]));
      if (!is_in_order) return refuse("a layer needs more of an earlier one than its result");
      ChainLayer layer{space_of(flow_[kept != none ? kept : first_product(own)].dims), {}};
      layer.kept = kept;
      for (const ValueId id : outputs) {
        if (flow_[id].dims == layer.space.dims && without(anchors_behind({id}), own).empty())
          layer.outputs.push_back(id);
      }
      if (!add_anchors(layer, own, index > 0 ? fed_[index - 1] : none)) return std::nullopt;
      add_epilogue(layer);
      anchors = without(anchors, own);
      outputs = without(outputs, layer.outputs);
      form.layers.push_back(std::move(layer));
    }
    if (!outputs.empty()) return refuse(flow_[outputs.front()].name, " is not the result of one layer");
    const Space& space = form.layers.front().space;
    form.m = space.size(space.groups.front().axes);
    form.rows = flow_.symbols()(form.m);
    if (!TensorMap::can_address(form.m, 0) || !has_room(form)) return refuse("it is too large");
    return form;
  }

  const std::string& refusal() const { return refusal_; }

 private:
  template <class... Parts>
  std::nullopt_t refuse(const Parts&... reason) {
    refusal_ = text(reason...);
    return std::nullopt;
  }

  template <class... Parts>
  bool fails(const Parts&... reason) {
    refuse(reason...);
    return false;
  }

  bool find_products() {
    const auto& nodes = flow_.step().ir.nodes;
    const auto first = std::ranges::find_if(nodes, is_layer);
    type_ = flow_[first->inputs[1]].type;
    is_convolution_ = first->op.as<Convolution>() != nullptr;
    for (const Node& node : nodes) {
      const bool is_product = is_layer(node) && (node.op.as<Convolution>() != nullptr) == is_convolution_;
      const bool is_row_work = node.op.role() == Role::pointwise || node.op.as<Reduce>() != nullptr;
      if (!is_product && !is_row_work) return fails("a chain of layers has no place for ", node.op.name());
      if (flow_[node.outputs[0]].overwrites != none) return fails(node.name, " writes in place");
      if (!is_product) continue;
      const Value& left = flow_[node.inputs[0]];
      const Value& weight = flow_[node.inputs[1]];
      const bool has_sums =
          is_half(type_) ? node.compute == f32 : type_ == i8 && (node.compute == f32 || node.compute == i32);
      if (!has_sums || weight.type != type_ || !is_row_type(left.type))
        return fails("a chain's factors have one type of 16 bits, or are 8-bit integers with signed weights");
      if (!weight.is_input() || flow_.symbols().is_ranged(weight) || left.elements() == 0 || weight.elements() == 0)
        return fails("the weight of ", node.name, " is not a fixed tensor in memory");
      if (left.producer != none) fed_.push_back(node.outputs[0]);
    }
    return fed_.size() < most_layers || fails("it has more than ", most_layers, " layers");
  }

  bool is_row_type(DataType type) const { return is_half(type_) ? type == type_ : is_byte_integer(type); }

  ValueId first_product(const Values& anchors) const {
    return *std::ranges::find_if(anchors, [&](ValueId id) { return is_layer(flow_.producer(id)); });
  }

  int column_axis(const Dims& dims) const { return is_convolution_ ? 1 : rank(dims) - 1; }

  Space space_of(const Dims& dims) const {
    return {dims,
            {{"m", without(axis_range(0, rank(dims)), {column_axis(dims)})}, {"n", {column_axis(dims)}}},
            4 / element_bytes(type_)};
  }

  /// The map of `id`, if that has a row of its own for each of the space.
  std::optional<TensorMap> rows_map(ValueId id, const Space& space) const {
    const bool fits = is_row_type(flow_[id].type) && flow_[id].dims == space.dims;
    return fits ? matrix_map(flow_, id, space, "n") : std::nullopt;
  }

  /// The products and totals from which `targets` are computed, in their order.
  Values anchors_behind(const Values& targets) const {
    Values found = cone_through_totals(targets);
    std::erase_if(found, [&](ValueId id) { return flow_[id].is_input() || flow_.is_elementwise(id); });
    return found;
  }

  Values cone_through_totals(Values targets) const {
    for (auto id = flow_.results().rbegin(); id != flow_.results().rend(); ++id) {
      const Node& node = flow_.producer(*id);
      if (node.op.as<Reduce>() != nullptr && contains(flow_.cone(targets), *id)) targets.push_back(node.inputs[0]);
    }
    return flow_.cone(targets);
  }

  bool add_anchors(ChainLayer& layer, const Values& anchors, ValueId fed) {
    const Dims& dims = layer.space.dims;
    const int grain = widest_access / element_bytes(type_);
    if (layer.n() % grain != 0 || flow_.symbols().is_ranged(layer.n()))
      return fails("its columns are no fixed multiple of ", grain);
    if (fed != none && !add_term(layer, fed)) return false;
    for (const ValueId id : without(anchors, {fed})) {
      const Node& node = flow_.producer(id);
      if (const auto* reduce = node.op.as<Reduce>()) {
        const bool adds = reduce->mode == ReductionMode::sum || reduce->mode == ReductionMode::mean;
        if (!adds || node.compute != f32 || !reduce->keep_dims || reduce->axes != Axes{column_axis(dims)} ||
            flow_[node.inputs[0]].dims != dims) {
          return fails(node.name, " is no sum over the columns of a layer");
        }
        layer.totals.push_back(id);
      } else if (contains(fed_, id)) {
        return fails("two products read the results of earlier layers");
      } else if (!add_term(layer, id)) {
        return false;
      }
    }
    return is_half(type_) || (layer.totals.empty() && !layer.terms.empty()) ||
           fails("a chain of 8 bits has no norm and no prologue");
  }

  bool add_term(ChainLayer& layer, ValueId result) {
    const Node& node = flow_.producer(result);
    if (flow_[result].dims != layer.space.dims) return fails(node.name, " does not have the shape of its layer");
    ChainTerm term{result, std::nullopt};
    if (!(is_convolution_ ? read_convolution(term, node) : read_matmul(term, node)))
      return fails("TMA cannot load the factors of ", node.name);
    const auto is_added_to_it = [&](const ChainTerm& other) {
      return is_half(type_) && flow_.whole_sum(other.result) == flow_.whole_sum(result);
    };
    const auto partner = std::ranges::find_if(layer.terms, is_added_to_it);
    term.set = partner != layer.terms.end() ? partner->set : layer.sets++;
    layer.terms.push_back(std::move(term));
    return true;
  }

  /// Gives `term` its right factor, and its left one if that is a matrix in memory.
  bool read_factors(ChainTerm& term, const Node& node, const Space& right) const {
    const ValueId left = node.inputs[0];
    term.k = right.length();
    term.right_in_k = has_vectors(flow_[node.inputs[1]], right, "k");
    const std::optional<TensorMap> map = matrix_map(flow_, node.inputs[1], right, term.right_in_k ? "k" : "n");
    if (!map || (!term.right_in_k && !is_half(type_))) return false;
    term.right = *map;
    if (!flow_[left].is_input()) return flow_[left].producer != none;
    term.left = term.has_windows ? im2col_map(flow_, node) : rows_map(left, space_of(flow_[left].dims));
    return term.left.has_value();
  }

  bool read_matmul(ChainTerm& term, const Node& node) const {
    const Dims& dims = flow_[node.inputs[1]].dims;
    const int last = rank(dims) - 1;
    if (element_count(batch_dims(dims)) != 1 || flow_[node.inputs[0]].rank() != flow_[term.result].rank()) return false;
    const Space weight = {dims, {{"n", {last}}, {"k", {last - 1}}}};
    return read_factors(term, node, weight);
  }

  bool read_convolution(ChainTerm& term, const Node& node) const {
    const Value& image = flow_[node.inputs[0]];
    const Dims& dims = flow_[node.inputs[1]].dims;
    const Axes spatial = axis_range(spatial_start, rank(dims));
    term.has_windows = !reads_single_pixels(flow_.step().ir, node);
    term.channels = dims[1];
    if (image.dim(1) != dims[1]) return false;
    if (term.has_windows &&
        (dims[1] % gemm_depth != 0 || !image.is_input() || !has_vectors(image, space_of(image.dims), "n"))) {
      return false;
    }
    return read_factors(term, node, {dims, {{"n", {0}}, {"k", concatenated(spatial, {1})}}});
  }

  void add_epilogue(ChainLayer& layer) const {
    const Space& space = layer.space;
    for (const ValueId id : layer.outputs) {
      const std::optional<TensorMap> map = rows_map(id, space);
      if (!map || (layer.kept != none && id != layer.kept)) continue;
      layer.staged = id;
      layer.staged_map = *map;
    }
    Values targets = layer.outputs;
    if (layer.kept != none) targets.push_back(layer.kept);
    layer.epilogue = {.instructions = flow_.cost(targets), .outputs = static_cast<int>(layer.outputs.size())};
    for (const ValueId id : layer.totals) layer.epilogue.instructions += 1 + flow_.cost({flow_.producer(id).inputs[0]});
    for (const ValueId id : cone_through_totals(targets)) {
      if (!flow_[id].is_input()) continue;
      if (const std::optional<TensorMap> map = layer.stream == none ? rows_map(id, space) : std::nullopt) {
        layer.stream = id;
        layer.stream_map = *map;
        continue;
      }
      const Dims strides = space.strides(flow_[id]);
      const bool has_rows = std::ranges::any_of(space.groups.front().axes,
                                                [&](int axis) { return space.dims[axis] > 1 && strides[axis] != 0; });
      if (!has_rows) layer.vectors.push_back(id);
      if (flow_[id].elements() > 1)
        (has_rows ? layer.epilogue.row_bytes : layer.epilogue.column_bytes) += element_bytes(flow_[id].type);
    }
  }

  /// Whether the kernel's arguments hold all the tensor maps.
  bool has_room(const ChainForm& form) const {
    constexpr std::size_t scalars = 2;
    std::size_t maps = 0;
    for (const ChainLayer& layer : form.layers) maps += 2 * layer.terms.size() + 2;
    return flow_.step().operands.size() + size_words(flow_.symbols().list().size()) + maps * TensorMap::pointers +
               scalars <=
           max_operands;
  }

  const Dataflow& flow_;
  DataType type_ = f16;
  bool is_convolution_ = false;
  Values fed_;  // the products whose left factors the step computes
  std::string refusal_;
};

}  // namespace weft::detail::jit
