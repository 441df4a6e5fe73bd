// The calls that llm.c, PyTorch, ONNX Runtime, MLX and FlashInfer make, in their order.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <climits>

#include "frontend/rig.hpp"

namespace weft::test {
namespace {

using fe::graph::SDPA_attributes;
using fe::graph::SDPA_backward_attributes;

void build_in_five_steps(fe::graph::Graph& graph, cudnnHandle_t handle) {
  require_good(graph.validate());
  require_good(graph.build_operation_graph(handle));
  require_good(graph.create_execution_plans({fe::HeurMode_t::A}));
  require_good(graph.check_support(handle));
  require_good(graph.build_plans(handle));
}

TEST_CASE("llm.c's attention on packed q, k and v") {
  constexpr std::int64_t batch = 2, heads = 2, length = 64, head = 64, width = heads * head;
  const Dims dims = {batch, heads, length, head};
  const Dims packed = {3 * width * length, head, 3 * width, 1};
  const Dims merged = {width * length, head, width, 1};
  Rig r(Type::BFLOAT16);
  r.build = [&](cudnnHandle_t handle) { build_in_five_steps(r.graph, handle); };
  const auto third = [&](const Handle& tensor, const View& whole, std::int64_t index) {
    tensor->set_dim(dims).set_stride(packed);
    r.place(tensor, {whole.buffer, bf16, dims, packed, index * width});
    return tensor;
  };
  const View qkv = r.memory(bf16, {batch, length, 3, width});
  const Handle q = third(r.graph.tensor(Attributes().set_name("Q").set_uid(0)), qkv, 0);
  const Handle k = third(r.graph.tensor(Attributes().set_name("K").set_uid(1)), qkv, 1);
  const Handle v = third(r.graph.tensor(Attributes().set_name("V").set_uid(2)), qkv, 2);
  const Handle scale = r.scalar(0.125);
  const auto [o, stats] =
      r.graph.sdpa(q, k, v, SDPA_attributes().set_is_inference(false).set_attn_scale(scale).set_causal_mask(true));
  o->set_dim(dims).set_stride(merged);
  stats->set_data_type(Type::FLOAT);
  const Handle d_o = r.graph.tensor(Attributes().set_dim(dims).set_stride(merged));
  const auto gradients = r.graph.sdpa_backward(
      q, k, v, o, d_o, stats,
      SDPA_backward_attributes().set_deterministic_algorithm(true).set_causal_mask(true).set_attn_scale(scale));

  const auto [expected_o, expected_stats] = r.model.sdpa(r(q), r(k), r(v), {.causal = true});
  const auto [dq, dk, dv] =
      r.model.sdpa_backward(r(q), r(k), r(v), expected_o, r(d_o), expected_stats, {.causal = true});
  r.expect(o, expected_o);
  r.expect(stats, expected_stats);
  const View dqkv = r.memory(bf16, qkv.dims);
  for (int index = 0; const Tensor& expected : {dq, dk, dv})
    r.expect(third(gradients[index], dqkv, index), expected), ++index;
  r.check(0.02);
}

TEST_CASE("PyTorch's attention, whose dims are set after the op") {
  const double probability = GENERATE(0.0, 0.25);
  Rig r(Type::HALF);
  r.build = [&](cudnnHandle_t handle) { build_in_five_steps(r.graph, handle); };
  const Handle q = r.graph.tensor(Attributes().set_name("Q"));
  const Handle k = r.graph.tensor(Attributes().set_name("K"));
  const Handle v = r.graph.tensor(Attributes().set_name("V"));
  const Handle scale = r.scalar(0.5);
  const Handle seed = r.input({1, 1, 1, 1}, Type::INT64, {7});
  const Handle offset = r.input({1, 1, 1, 1}, Type::INT64, {3});
  const Handle bias = r.input({2, 1, 40, 72});
  const auto with = [&](auto attributes) {
    return attributes.set_causal_mask(false)
        .set_attn_scale(scale)
        .set_dropout(static_cast<float>(probability), seed, offset)
        .set_bias(bias);
  };
  const auto [o, stats] = r.graph.sdpa(q, k, v, with(SDPA_attributes().set_generate_stats(true)));
  q->set_dim({2, 4, 40, 16}).set_stride({2560, 16, 64, 1});
  for (const Handle& tensor : {k, v}) tensor->set_dim({2, 2, 72, 16}).set_stride({2304, 16, 32, 1});
  o->set_dim(q->get_dim()).set_stride(q->get_stride());
  stats->set_data_type(Type::FLOAT);
  const Handle d_o = r.input(q->get_dim());
  const auto gradients = r.graph.sdpa_backward(q, k, v, o, d_o, stats, with(SDPA_backward_attributes()));

  const SdpaOptions options = {.attn_scale = 0.5,
                               .bias = r(bias),
                               .dropout_probability = probability,
                               .dropout_seed = r(seed),
                               .dropout_offset = r(offset)};
  const auto [expected_o, expected_stats] = r.model.sdpa(r(q), r(k), r(v), options);
  const auto [dq, dk, dv] = r.model.sdpa_backward(r(q), r(k), r(v), expected_o, r(d_o), expected_stats, options);
  r.expect(o, expected_o);
  r.expect(stats, expected_stats);
  for (int index = 0; const Tensor& expected : {dq, dk, dv}) r.expect(gradients[index++], expected);
  r.check(0.005);
}

TEST_CASE("PyTorch's nested tensors, with offsets in elements and no count of tokens") {
  static constexpr std::int64_t batch = 3, heads = 2, longest = 24, head = 16, tokens = 36;
  constexpr double untouched = 5;
  const Numbers sums = {0, 24, 29, tokens};
  Rig r(Type::HALF);
  const Handle lengths = r.input({batch, 1, 1, 1}, Type::INT32, {24, 5, 7});
  // The memory has room for full sequences, which the reference reads.
  const auto ragged = [&](const Handle& tensor, std::int64_t size, const Numbers& values = {}) {
    Numbers starts = sums;
    for (double& start : starts) start *= static_cast<double>(heads * size);
    tensor->set_dim({batch, heads, longest, size}).set_stride({INT_MAX, size, heads * size, 1});
    tensor->set_ragged_offset(r.input({batch + 1, 1, 1, 1}, Type::INT32, starts));
    View view = r.memory(size == 1 ? f32 : f16, {1, batch * longest, heads, size}, values);
    r.place(tensor, view);
    return view;
  };
  const auto input = [&](const Handle& tensor, std::int64_t size, const Numbers& values = {}) {
    return r.model.transpose(r.model.slice(r(ragged(tensor, size, values)), 1, 0, tokens), {0, 2, 1, 3});
  };
  const auto expect = [&](const Handle& tensor, const Tensor& expected) {
    ragged(tensor, expected.dim(3), {untouched});
    const Tensor by_token = r.model.transpose(expected, {0, 2, 1, 3});
    r.expect(tensor, r.model.pad(by_token, {0}, {batch * longest - tokens}, {.value = untouched, .axes = {1}}));
  };
  const auto with = [&](auto attributes) {
    return attributes.set_causal_mask(true)
        .set_attn_scale(r.scalar(0.25))
        .set_seq_len_q(lengths)
        .set_seq_len_kv(lengths)
        .set_padding_mask(true);
  };
  const auto blank = [&] { return r.graph.tensor(Attributes()); };
  const Handle q = blank(), k = blank(), v = blank();
  const Tensor model_q = input(q, head), model_k = input(k, head), model_v = input(v, head);
  const Tensor offsets = r(r.memory(i32, {batch + 1}, sums));
  const SdpaOptions options = {.causal = true, .ragged_offsets_q = offsets, .ragged_offsets_kv = offsets};
  if (GENERATE(true, false)) {
    const auto [o, stats] = r.graph.sdpa(q, k, v, with(SDPA_attributes().set_generate_stats(true)));
    const SdpaResult expected = r.model.sdpa(model_q, model_k, model_v, options);
    stats->set_data_type(Type::FLOAT);
    expect(o, expected.o);
    expect(stats, expected.stats);
  } else {
    const Handle o = blank(), d_o = blank(), stats = blank();
    stats->set_data_type(Type::FLOAT);
    const auto gradients = r.graph.sdpa_backward(q, k, v, o, d_o, stats, with(SDPA_backward_attributes()));
    const auto [dq, dk, dv] = r.model.sdpa_backward(model_q, model_k, model_v, input(o, head), input(d_o, head),
                                                    input(stats, 1, {1, 2, 1.5}), options);
    for (int index = 0; const Tensor& expected : {dq, dk, dv}) expect(gradients[index++], expected);
  }
  r.check(0.002);
}

TEST_CASE("ONNX Runtime's convolution, whose residual is its output") {
  using Pointwise = fe::PointwiseMode_t;
  const bool uses_tf32 = GENERATE(true, false);
  Rig r(Type::FLOAT);
  const Handle x = r.input({2, 8, 9, 9});
  const Handle w = r.input({16, 8, 3, 3});
  const Handle z = r.input({2, 16, 8, 8});
  const Handle bias = r.input({1, 16, 1, 1});
  const Handle sums = r.graph.conv_fprop(x, w,
                                         fe::graph::Conv_fprop_attributes()
                                             .set_pre_padding({1, 1})
                                             .set_post_padding({0, 0})
                                             .set_stride({1, 1})
                                             .set_dilation({1, 1}));
  const Handle y = apply(r.graph, Pointwise::RELU_FWD,
                         apply(r.graph, Pointwise::ADD, apply(r.graph, Pointwise::ADD, sums, z), bias));
  y->set_dim(z->get_dim()).set_stride(z->get_stride());
  r.place(y, r.view_of(z));
  r.build = [&](cudnnHandle_t handle) {
    require_good(r.graph.validate());
    require_good(r.graph.build_operation_graph(handle));
    require_good(r.graph.create_execution_plans({fe::HeurMode_t::B}));
    if (!uses_tf32) r.graph.deselect_numeric_notes({fe::NumericalNote_t::TENSOR_CORE});
    require_good(r.graph.check_support(handle));
    require_good(r.graph.build_plans(handle));
  };
  Graph& m = r.model;
  r.expect(y, m.relu(m.add(m.add(m.conv_fprop(r(x), r(w), {.padding = {1}, .post_padding = {0}}), r(z)), r(bias))));
  r.check(uses_tf32 ? 1e-3 : 1e-6);
}

/// MLX derives its graph class from the frontend's, and runs each graph as a child of a CUDA graph.
struct MlxGraph : fe::graph::Graph {
  void prepare(cudnnHandle_t handle) {
    require_good(validate());
    require_good(build_operation_graph(handle));
    require_good(create_execution_plans({fe::HeurMode_t::A}));
    deselect_numeric_notes({fe::NumericalNote_t::DOWN_CONVERT_INPUTS});
    select_behavior_notes({fe::BehaviorNote_t::SUPPORTS_CUDA_GRAPH_NATIVE_API});
    require_good(check_support(handle));
    require_good(build_plans(handle));
  }

  /// The graph is instantiated with other addresses, and then updated.
  void encode(cudnnHandle_t handle, Pointers& pack, void* workspace) const {
    cudaGraph_t child = nullptr, parent = nullptr;
    cudaGraphNode_t node = nullptr;
    cudaGraphExec_t instance = nullptr;
    REQUIRE(cudaGraphCreate(&child, 0) == cudaSuccess);
    Pointers earlier = pack;
    std::vector<std::shared_ptr<void>> others;
    for (auto& [uid, address] : earlier) {
      Attributes tensor;
      require_good(query_tensor_attributes_of_uid(uid, tensor));
      if (!tensor.get_is_pass_by_value()) address = others.emplace_back(device_memory(4 * tensor.get_volume())).get();
    }
    require_good(populate_cuda_graph(handle, earlier, workspace, child));
    REQUIRE(cudaGraphCreate(&parent, 0) == cudaSuccess);
    REQUIRE(cudaGraphAddChildGraphNode(&node, parent, nullptr, 0, child) == cudaSuccess);
    REQUIRE(cudaGraphInstantiate(&instance, parent, 0) == cudaSuccess);
    require_good(update_cuda_graph(handle, pack, workspace, child));
    REQUIRE(cudaGraphExecChildGraphNodeSetParams(instance, node, child) == cudaSuccess);
    REQUIRE(cudaGraphLaunch(instance, nullptr) == cudaSuccess);
    cudaGraphExecDestroy(instance);
    for (cudaGraph_t each : {parent, child}) cudaGraphDestroy(each);
  }
};

TEST_CASE("MLX's convolutions and attention") {
  const auto graph = std::make_shared<MlxGraph>();
  Rig r(Type::HALF, graph);
  r.build = [&](cudnnHandle_t handle) { graph->prepare(handle); };
  r.execute = [&](cudnnHandle_t handle, Pointers& pack, void* workspace) { graph->encode(handle, pack, workspace); };
  Graph& m = r.model;
  SECTION("a flipped convolution and its gradients") {
    const auto with = [](auto attributes) {
      return attributes.set_pre_padding({1, 1})
          .set_post_padding({1, 1})
          .set_stride({2, 2})
          .set_dilation({1, 1})
          .set_convolution_mode(fe::ConvolutionMode_t::CONVOLUTION);
    };
    const auto flipped = [&](const Tensor& w) {
      const Tensor backwards = r(r.memory(i32, {3}, {2, 1, 0}));
      return m.gather(m.gather(w, backwards, {.axis = 2}), backwards, {.axis = 3});
    };
    const Handle x = r.input({2, 8, 10, 10}, channels_last), w = r.input({16, 8, 3, 3}, channels_last),
                 dy = r.input({2, 16, 5, 5}, channels_last);
    const ConvolutionOptions options = {.padding = {1}, .stride = {2}};
    const Handle dx = graph->conv_dgrad(dy, w, with(fe::graph::Conv_dgrad_attributes()));
    const Handle dw = graph->conv_wgrad(dy, x, with(fe::graph::Conv_wgrad_attributes()));
    dx->set_dim(x->get_dim());
    dw->set_dim(w->get_dim());
    r.expect(graph->conv_fprop(x, w, with(fe::graph::Conv_fprop_attributes())),
             m.conv_fprop(r(x), flipped(r(w)), options));
    r.expect(dx, m.conv_dgrad(r(dy), flipped(r(w)), options).set_dim(x->get_dim()));
    r.expect(dw, flipped(m.conv_wgrad(r(x), r(dy), options).set_dim(w->get_dim())));
  }
  SECTION("attention that continues a cache, with sinks") {
    const Handle q = r.input({1, 4, 24, 32}), k = r.input({1, 2, 72, 32}), v = r.input({1, 2, 72, 32});
    const Handle sinks = r.input({1, 4, 1, 1}, Type::FLOAT);
    const auto with = SDPA_attributes()
                          .set_attn_scale(r.scalar(0.25))
                          .set_generate_stats(false)
                          .set_causal_mask_bottom_right(true)
                          .set_sink_token(sinks);
    const auto [o, stats] = graph->sdpa(q, k, v, with);
    CHECK(stats == nullptr);
    r.expect(o, m.sdpa(r(q), r(k), r(v),
                       {.attn_scale = 0.25,
                        .causal = true,
                        .diagonal_alignment = DiagonalAlignment::bottom_right,
                        .sinks = r(sinks)})
                    .o);
  }
  r.check(0.003);
}

TEST_CASE("FlashInfer's paged attention, with a table for k and another for v") {
  const std::int64_t queries = GENERATE(1, 20);
  Rig r(Type::BFLOAT16);
  Graph& m = r.model;
  const Handle q = r.input({2, 4, queries, 64}), k = r.input({7, 2, 16, 64}), v = r.input({7, 2, 16, 64});
  const Handle k_table = r.input({2, 1, 3, 1}, Type::INT32, {4, 0, 6, 2, 5, 1});
  const Handle v_table = r.input({2, 1, 3, 1}, Type::INT32, {1, 3, 5, 0, 6, 2});
  const Handle lengths = r.input({2, 1, 1, 1}, Type::INT32, {41, 23});
  const Handle sums =
      r.input({3, 1, 1, 1}, Type::INT32, {0, static_cast<double>(queries), 2.0 * static_cast<double>(queries)});
  const auto with = SDPA_attributes()
                        .set_attn_scale(0.125F)
                        .set_padding_mask(true)
                        .set_cu_seq_len_q(sums)
                        .set_seq_len_kv(lengths)
                        .set_causal_mask_bottom_right(true)
                        .set_paged_attention_k_table(k_table)
                        .set_paged_attention_v_table(v_table)
                        .set_paged_attention_max_seq_len_kv(48);
  const auto unpaged = [&](const Handle& pool, const Handle& table) {
    return m.reshape(m.transpose(m.gather(r(pool), m.reshape(r(table), {2, 3})), {0, 2, 1, 3, 4}), {2, 2, 48, 64});
  };
  const SdpaOptions options = {
      .causal = true, .diagonal_alignment = DiagonalAlignment::bottom_right, .seq_len_kv = r(lengths)};
  r.expect(r.graph.sdpa(q, k, v, with)[0], m.sdpa(r(q), unpaged(k, k_table), unpaged(v, v_table), options).o);
  r.check(0.01);
}

}  // namespace
}  // namespace weft::test
