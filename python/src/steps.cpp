#include "steps.hpp"

#include <functional>
#include <map>
#include <tuple>
#include <type_traits>

#include "arguments.hpp"

WEFT_BEGIN_COLD

namespace weft::python {
namespace {

using Step = std::function<std::vector<Tensor>(Graph&, Arguments&, SourceLocation)>;

/// Fills each field from the keyword of its name. The list holds the fields of all ops' options.
template <class Options>
Options read_options(Arguments& arguments) {
  Options options;
  // clang-format off
#define WEFT_READ(field) if constexpr (requires { options.field; }) arguments.read(#field, options.field)
  WEFT_READ(activation);          WEFT_READ(alibi_slopes);        WEFT_READ(alignment);
  WEFT_READ(alpha);               WEFT_READ(attn_scale);          WEFT_READ(axes);
  WEFT_READ(axis);                WEFT_READ(batch_first);         WEFT_READ(bias);
  WEFT_READ(block_mask);          WEFT_READ(block_size);          WEFT_READ(block_size_kv);
  WEFT_READ(block_size_q);        WEFT_READ(causal);              WEFT_READ(compression_size);
  WEFT_READ(compression_stride);  WEFT_READ(compute_data_type);   WEFT_READ(coordinates);
  WEFT_READ(count_padding);       WEFT_READ(data_type);           WEFT_READ(diagonal_alignment);
  WEFT_READ(dilation);            WEFT_READ(direction);           WEFT_READ(dropout_offset);
  WEFT_READ(dropout_probability); WEFT_READ(dropout_seed);        WEFT_READ(epsilon);
  WEFT_READ(groups);              WEFT_READ(initial_cell);        WEFT_READ(initial_hidden);
  WEFT_READ(interleaved);         WEFT_READ(keep_dims);           WEFT_READ(largest);
  WEFT_READ(layout);              WEFT_READ(mask);                WEFT_READ(mask_mod);
  WEFT_READ(max_seq_len_kv);      WEFT_READ(max_seq_len_q);       WEFT_READ(mode);
  WEFT_READ(momentum);            WEFT_READ(name);                WEFT_READ(normalize);
  WEFT_READ(padding);             WEFT_READ(page_table);          WEFT_READ(post_padding);
  WEFT_READ(probability);         WEFT_READ(ragged_offsets_kv);   WEFT_READ(ragged_offsets_q);
  WEFT_READ(rounding);            WEFT_READ(scale_data_type);     WEFT_READ(score_mod);
  WEFT_READ(selected_blocks);     WEFT_READ(seq_len);             WEFT_READ(seq_len_kv);
  WEFT_READ(seq_len_q);           WEFT_READ(sinks);               WEFT_READ(soft_cap);
  WEFT_READ(softmax);             WEFT_READ(step);                WEFT_READ(stride);
  WEFT_READ(top_k);               WEFT_READ(value);               WEFT_READ(weight_scale);
  WEFT_READ(window);              WEFT_READ(window_left);         WEFT_READ(window_right);
#undef WEFT_READ
  // clang-format on
  return options;
}

/// The next parameter of a method: the caller's line, the options, or else the argument that the next key names.
template <class T>
T read_parameter(Arguments& arguments, SourceLocation where, const char* const*& key) {
  if constexpr (std::is_same_v<T, SourceLocation>) {
    return where;
  } else if constexpr (std::is_aggregate_v<T>) {
    return read_options<T>(arguments);
  } else {
    return arguments.get<T>(*key++);
  }
}

/// An op returns a tensor, or a struct of them.
template <class Result>
std::vector<Tensor> listed(const Result& result) {
  if constexpr (std::is_same_v<Result, Dim>) {
    return {};
  } else if constexpr (std::is_same_v<Result, Tensor>) {
    return {result};
  } else if constexpr (sizeof(Result) == 2 * sizeof(Tensor)) {
    const auto& [a, b] = result;
    return {a, b};
  } else if constexpr (sizeof(Result) == 3 * sizeof(Tensor)) {
    const auto& [a, b, c] = result;
    return {a, b, c};
  } else if constexpr (sizeof(Result) == 4 * sizeof(Tensor)) {
    const auto& [a, b, c, d] = result;
    return {a, b, c, d};
  } else if constexpr (sizeof(Result) == 8 * sizeof(Tensor)) {
    const auto& [a, b, c, d, e, f, g, h] = result;
    return {a, b, c, d, e, f, g, h};
  } else {
    const auto& [a, b, c, d, e] = result;
    return {a, b, c, d, e};
  }
}

/// Calls a method of `Graph`. `keys` name its parameters before the options.
template <class Result, class Family, class... Parameters>
Step method(Result (Family::*add)(Parameters...), const std::vector<const char*>& keys) {
  return [add, keys](Graph& graph, Arguments& arguments, SourceLocation where) {
    const char* const* key = keys.data();
    return std::apply(
        [&](const auto&... values) {
          arguments.finish();
          return listed((static_cast<Family&>(graph).*add)(values...));
        },
        std::tuple{read_parameter<std::remove_cvref_t<Parameters>>(arguments, where, key)...});  // braces: in order
  };
}

template <class Value>
Step setter(Tensor (Tensor::*set)(Value, SourceLocation) const) {
  return [set](Graph& /*graph*/, Arguments& arguments, SourceLocation where) {
    const auto tensor = arguments.get<Tensor>("tensor");
    return listed((tensor.*set)(arguments.get<std::remove_cvref_t<Value>>("value"), where));
  };
}

/// The overload follows from the operands that are given, so that a wrong count gets the op's own message.
std::vector<Tensor> add_pointwise(Graph& graph, Arguments& arguments, SourceLocation where) {
  const auto mode = arguments.get<PointwiseMode>("mode");
  const auto input = arguments.get<Tensor>("input");
  const auto a = arguments.get<Operand>("a");
  const auto b = arguments.get<Operand>("b");
  const auto mask = arguments.get<Tensor>("mask");
  const auto options = read_options<PointwiseOptions>(arguments);
  arguments.finish();
  if (mask) return {graph.pointwise(mode, a, b, mask, options, where)};
  return {a || b ? graph.pointwise(mode, a, b, options, where) : graph.pointwise(mode, input, options, where)};
}

/// `Weight` picks the overload.
template <class Weight>
Step grouped_matmul() {
  using Family = detail::GroupedMatmulOps<Graph>;
  using Method =
      Tensor (Family::*)(const Tensor&, const Weight&, const Tensor&, const GroupedMatmulOptions&, SourceLocation);
  return method(static_cast<Method>(&Family::grouped_matmul), {"input", "weight", "counts"});
}

std::map<std::string, Step> list_steps() {
  const std::vector norm = {"input", "scale", "bias"};
  const std::vector norm_backward = {"dy", "input", "scale", "mean", "inv_variance"};
  const std::vector sparse = {"q",         "k_compressed", "v_compressed", "k_selected", "v_selected",
                              "k_sliding", "v_sliding",    "selection",    "gates",      "dO"};
  return {
      {"range", method(&Graph::range, {"name", "min", "max"})},
      {"tensor", method(&Graph::tensor, {"name", "dim"})},

      {"set_alignment", setter(&Tensor::set_alignment)},
      {"set_data_type", setter(&Tensor::set_data_type)},
      {"set_dim", setter(&Tensor::set_dim)},
      {"set_name", setter(&Tensor::set_name)},
      {"set_output", setter(&Tensor::set_output)},
      {"set_stride", setter(&Tensor::set_stride)},

      {"accumulate", method(&Graph::accumulate, {"target", "addend"})},
      {"activation_backward", method(&Graph::activation_backward, {"mode", "dy", "input"})},
      {"argmax", method(&Graph::argmax, {"input"})},
      {"argmin", method(&Graph::argmin, {"input"})},
      {"assign", method(&Graph::assign, {"target", "value"})},
      {"avg_pool", method(&Graph::avg_pool, {"input"})},
      {"avg_pool_backward", method(&Graph::avg_pool_backward, {"dy", "input"})},
      {"batchnorm", method(&Graph::batchnorm, {"input", "scale", "bias", "running_mean", "running_var"})},
      {"batchnorm_backward", method(&Graph::batchnorm_backward, norm_backward)},
      {"batchnorm_inference", method(&Graph::batchnorm_inference, {"input", "scale", "bias", "mean", "inv_variance"})},
      {"bias", method(&Graph::bias, {"input", "bias"})},
      {"block_dequantize", method(&Graph::block_dequantize, {"data", "scales", "format"})},
      {"block_quantize", method(&Graph::block_quantize, {"input", "format"})},
      {"cache_write", method(&Graph::cache_write, {"cache", "values", "position"})},
      {"cast", method(&Graph::cast, {"input", "data_type"})},
      {"combine_experts", method(&Graph::combine_experts, {"input", "inverse", "shares"})},
      {"concat", method(&Graph::concat, {"inputs", "axis"})},
      {"conv_dgrad", method(&Graph::conv_dgrad, {"loss", "weight"})},
      {"conv_fprop", method(&Graph::conv_fprop, {"image", "weight"})},
      {"conv_wgrad", method(&Graph::conv_wgrad, {"image", "loss"})},
      {"dequantize", method(&Graph::dequantize, {"input", "scale"})},
      {"dropout", method(&Graph::dropout, {"input", "seed", "offset"})},
      {"flatten", method(&Graph::flatten, {"input", "axis"})},
      {"gather", method(&Graph::gather, {"data", "indices"})},
      {"global_avg_pool", method(&Graph::global_avg_pool, {"input"})},
      {"global_avg_pool_backward", method(&Graph::global_avg_pool_backward, {"dy", "input"})},
      {"global_max_pool", method(&Graph::global_max_pool, {"input"})},
      {"global_max_pool_backward", method(&Graph::global_max_pool_backward, {"dy", "input"})},
      {"glu", method(&Graph::glu, {"input"})},
      {"glu_backward", method(&Graph::glu_backward, {"dy", "input"})},
      {"grouped_amax", method(&Graph::grouped_amax, {"input", "counts"})},
      {"grouped_matmul", grouped_matmul<Tensor>()},
      {"grouped_matmul of a list", grouped_matmul<std::vector<Tensor>>()},
      {"grouped_matmul_wgrad", method(&Graph::grouped_matmul_wgrad, {"input", "loss", "counts"})},
      {"groupnorm", method(&Graph::groupnorm, norm)},
      {"groupnorm_backward", method(&Graph::groupnorm_backward, norm_backward)},
      {"gru", method(&Graph::gru, {"input", "weights"})},
      {"hadamard", method(&Graph::hadamard, {"input", "size"})},
      {"hstu_attention", method(&Graph::hstu_attention, {"q", "k", "v"})},
      {"hstu_attention_backward", method(&Graph::hstu_attention_backward, {"q", "k", "v", "dO"})},
      {"instancenorm", method(&Graph::instancenorm, norm)},
      {"instancenorm_backward", method(&Graph::instancenorm_backward, norm_backward)},
      {"interval_block_mask", method(&Graph::interval_block_mask, {"starts", "ends", "keys"})},
      {"layernorm", method(&Graph::layernorm, norm)},
      {"layernorm_backward", method(&Graph::layernorm_backward, norm_backward)},
      {"linear", method(&Graph::linear, {"input", "weight", "bias"})},
      {"lstm", method(&Graph::lstm, {"input", "weights"})},
      {"matmul", method(&Graph::matmul, {"A", "B"})},
      {"max_pool", method(&Graph::max_pool, {"input"})},
      {"max_pool_backward", method(&Graph::max_pool_backward, {"dy", "input"})},
      {"mixture_of_experts", method(&Graph::mixture_of_experts, {"input", "scores", "up", "down"})},
      {"mixture_of_experts_backward",
       method(&Graph::mixture_of_experts_backward, {"dy", "input", "scores", "up", "down"})},
      {"native_sparse_attention", method(&Graph::native_sparse_attention, sparse)},
      {"native_sparse_attention_backward", method(&Graph::native_sparse_attention_backward, sparse)},
      {"pad", method(&Graph::pad, {"input", "before", "after"})},
      {"paged_cache_write", method(&Graph::paged_cache_write, {"cache", "values", "page_table", "position"})},
      {"pointwise", add_pointwise},
      {"quantize", method(&Graph::quantize, {"input", "scale", "data_type"})},
      {"reduce", method(&Graph::reduce, {"mode", "input"})},
      {"reshape", method(&Graph::reshape, {"input", "shape"})},
      {"resize", method(&Graph::resize, {"input", "sizes"})},
      {"rmsnorm", method(&Graph::rmsnorm, {"input", "scale"})},
      {"rmsnorm_backward", method(&Graph::rmsnorm_backward, {"dy", "input", "scale", "inv_rms"})},
      {"rnn", method(&Graph::rnn, {"input", "weights"})},
      {"rotary_embedding", method(&Graph::rotary_embedding, {"input", "cos", "sin"})},
      {"scale", method(&Graph::scale, {"input", "scale"})},
      {"sdpa", method(&Graph::sdpa, {"q", "k", "v"})},
      {"sdpa_backward", method(&Graph::sdpa_backward, {"q", "k", "v", "o", "dO", "stats"})},
      {"select_key_blocks", method(&Graph::select_key_blocks, {"q", "k_compressed", "keys"})},
      {"slice", method(&Graph::slice, {"input", "axis", "start", "stop"})},
      {"softmax", method(&Graph::softmax, {"input"})},
      {"softmax_backward", method(&Graph::softmax_backward, {"dy", "y"})},
      {"sort_by_expert", method(&Graph::sort_by_expert, {"choices", "experts"})},
      {"squared_relu", method(&Graph::squared_relu, {"input"})},
      {"squared_relu_backward", method(&Graph::squared_relu_backward, {"dy", "input"})},
      {"swiglu", method(&Graph::swiglu, {"input"})},
      {"swiglu_backward", method(&Graph::swiglu_backward, {"dy", "input"})},
      {"top_k", method(&Graph::top_k, {"input", "k"})},
      {"transpose", method(&Graph::transpose, {"input", "permutation"})},
  };
}

}  // namespace

std::vector<Tensor> take_step(Graph& graph, const std::string& step, const nb::dict& arguments, SourceLocation where) {
  static const std::map<std::string, Step> steps = list_steps();
  const auto reader_for = [&](std::string_view op) {
    return Arguments(graph, arguments, detail::text(where, ": ", op), ErrorCode::invalid_graph, where);
  };
  Arguments reader = reader_for(step == "pointwise" ? to_string(reader_for(step).get<PointwiseMode>("mode")) : step);
  return steps.at(step)(graph, reader, where);
}

}  // namespace weft::python

WEFT_END_COLD
