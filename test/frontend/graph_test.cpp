// Errors, keys and the hand-over, and on a GPU the list of plans and what `execute` settles.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "../../benchmarks/frontend_graphs.hpp"
#include "frontend/rig.hpp"

namespace weft::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Code = fe::error_code_t;

void check_error(const fe::error_t& status, Code code, const std::string& message) {
  CHECK(status.get_code() == code);
  CHECK_THAT(status.get_message(), ContainsSubstring(message));
}

struct ProductRig : Rig {
  Handle a = input({1, 24, 32});
  Handle b = input({1, 32, 16});
  Handle factor = scalar(3);
  Handle c =
      apply(graph, fe::PointwiseMode_t::MUL, graph.matmul(a, b, fe::graph::Matmul_attributes().set_name("up")), factor);

  ProductRig() : Rig(Type::HALF) {
    factor->set_dim({1}).set_stride({1});
    expect(c, model.mul(model.matmul((*this)(a), (*this)(b)), 3));
  }
};

TEST_CASE("an error has the frontend's code, and names its cause") {
  ProductRig r;
  SECTION("a rule of Weft's") {
    r.b->set_dim({1, 8, 16}).set_name("w");
    check_error(r.graph.validate(), Code::INVALID_VALUE, "w is f16[1,8,16]");
    CHECK(r.graph.validate().err_msg.starts_with("matmul \"up\": "));
    CHECK_THROWS_AS(r.graph.to_weft(), Error);
  }
  SECTION("dims that the op does not yield") {
    r.c->set_dim({1, 24, 17});
    check_error(r.graph.validate(), Code::SHAPE_DEDUCTION_FAILED, "its op yields [1,24,16]");
  }
  SECTION("no strides") {
    r.a->set_stride({}).set_name("x");
    check_error(r.graph.validate(), Code::ATTRIBUTE_NOT_SET, "tensor \"x\" needs a stride");
  }
  SECTION("one uid twice") {
    r.a->set_uid(r.b->set_uid(4).get_uid());
    check_error(r.graph.validate(), Code::INVALID_VALUE, "uid 4 has the uid of another");
  }
  SECTION("a derivative without its score function") {
    const Handle x = r.input({1, 1, 8, 8});
    const auto derivative = [](const auto& /*graph*/, const Handle& gradient) { return gradient; };
    r.graph.sdpa_backward(x, x, x, x, x, r.input({1, 1, 8, 1}, Type::FLOAT),
                          fe::graph::SDPA_backward_attributes().set_score_mod_bprop(derivative));
    check_error(r.graph.validate(), Code::GRAPH_NOT_SUPPORTED, "cannot honour score_mod_bprop");
  }
  SECTION("lengths without the padding mask") {
    const Handle x = r.input({1, 1, 8, 8});
    r.graph.sdpa(x, x, x, fe::graph::SDPA_attributes().set_seq_len_kv(r.input({1, 1, 1, 1}, Type::INT32)));
    check_error(r.graph.validate(), Code::ATTRIBUTE_NOT_SET, "lengths need the padding mask");
  }
  SECTION("attention that a caller's own kernel may take") {
    const Handle q = r.input({1, 4, 8, 8}), k = r.input({1, 3, 8, 8});
    r.graph.sdpa(q, k, k, fe::graph::SDPA_attributes().set_bias(r.input({1, 1, 8, 8}, Type::UINT8)));
    check_error(r.graph.validate(), Code::GRAPH_NOT_SUPPORTED, "must divide");
    k->set_dim({1, 2, 8, 8});
    check_error(r.graph.validate(), Code::GRAPH_NOT_SUPPORTED, "bias must hold floats");
  }
  SECTION("a view of other elements") {
    r.graph.reshape(r.a, fe::graph::Reshape_attributes().set_dim({24, 32}).set_stride({64, 1}));
    check_error(r.graph.validate(), Code::GRAPH_NOT_SUPPORTED, "must have the elements of");
  }
  SECTION("batch norm over several GPUs") {
    r.graph.batchnorm(r.c, r.a, r.a, fe::graph::Batchnorm_attributes().set_peer_stats({r.a, r.b}));
    check_error(r.graph.validate(), Code::GRAPH_NOT_SUPPORTED, "peer_stats");
  }
  SECTION("calls out of order, and foreign bytes") {
    check_error(r.graph.create_execution_plans({fe::HeurMode_t::A}), Code::ATTRIBUTE_NOT_SET, "not validated");
    check_error(r.graph.execute(nullptr, Pointers(), nullptr), Code::GRAPH_EXECUTION_FAILED, "no plan is built");
    check_error(r.graph.deserialize(nullptr, {1, 2, 3}), Code::UNSUPPORTED_GRAPH_FORMAT,
                "not a graph that Weft serialized");
  }
  SECTION("notes that no plan has") {
    r.graph.select_numeric_notes({fe::NumericalNote_t::FFT});
    check_error(r.graph.build({fe::HeurMode_t::A}), Code::GRAPH_NOT_SUPPORTED, "only TENSOR_CORE");
  }
}

TEST_CASE("equal graphs have equal keys, and a validated one is handed over by name") {
  ProductRig r, same, other;
  other.a->set_alignment(2);
  CHECK(r.graph.key() == same.graph.key());
  CHECK(r.graph.key() != other.graph.key());
  other.a->set_alignment(16).set_dim({1, 48, 32});
  CHECK(r.graph.key() != other.graph.key());
  CHECK(same.graph.set_dynamic_shape_enabled(true).key() == other.graph.set_dynamic_shape_enabled(true).key());
  CHECK(same.graph.set_sm_count(8).key() != other.graph.key());
  r.a->set_name("x");
  const std::string first = to_string(r.graph.to_weft());
  CHECK(r.c->get_dim() == Dims{1, 24, 16});
  CHECK(r.c->get_data_type() == Type::HALF);
  const Graph handed = r.graph.to_weft();
  CHECK(to_string(handed) == first);
  CHECK(handed.find("x").dims() == r.a->get_dim());
  CHECK(handed.find(r.graph.weft_name(r.c->get_uid())).is_output());
}

TEST_CASE("a graph without ops is valid, and knows its tensors") {
  fe::graph::Graph graph;
  graph.tensor(Attributes().set_name("x").set_uid(3));
  require_good(graph.validate());
  Attributes found;
  require_good(graph.query_tensor_attributes_of_uid(3, found));
  CHECK(found.get_name() == "x");
  CHECK(fe::detail::convert_version_to_str(8907) == "8.9.7");
  CHECK(fe::detail::convert_version_to_str(91901) == "9.19.1");
}

TEST_CASE("each plan of the list runs, also after serialization") {
  gpu_handle();
  const int index = GENERATE(0, 1);
  ProductRig r;
  r.build = [&](cudnnHandle_t handle) {
    require_good(r.graph.build(handle, {fe::HeurMode_t::A}, fe::BuildPlanPolicy_t::ALL));
    REQUIRE(r.graph.get_execution_plan_count() == 2);
    require_good(r.graph.build_plan_at_index(index));
  };
  r.execute = [&](cudnnHandle_t handle, Pointers& pack, void* workspace) {
    std::vector<std::uint8_t> bytes;
    fe::graph::Graph copy;
    require_good(r.graph.serialize(bytes));
    require_good(copy.deserialize(handle, bytes));
    require_good(copy.execute(handle, pack, workspace));
    cudaDeviceSynchronize();
    pack.erase(r.b->get_uid());
    check_error(copy.execute(handle, pack, workspace), Code::INVALID_VARIANT_PACK, "missing from the variant pack");
    bytes.back() ^= 1;
    check_error(copy.deserialize(handle, bytes), Code::UNSUPPORTED_GRAPH_FORMAT, "damaged");
  };
  r.check(0.002);
}

TEST_CASE("a plan that is deselected is passed over") {
  gpu_handle();
  const bool takes_quick = GENERATE(false, true);
  ProductRig r;
  r.build = [&](cudnnHandle_t handle) {
    r.graph.deselect_engines({takes_quick ? "tuned" : "quick"});
    require_good(r.graph.build(handle, {fe::HeurMode_t::A}, fe::BuildPlanPolicy_t::ALL));
    std::string name;
    require_good(r.graph.get_plan_name(name));
    CHECK(name == (takes_quick ? "quick" : "tuned"));
  };
  r.check(0.002);
}

TEST_CASE("execute takes other dims, even in a capture") {
  gpu_handle();
  ProductRig r;
  r.a->set_dim({1, 8, 32});
  r.place(r.c, r.memory(f16, {1, 24, 16}));
  r.execute = [&](cudnnHandle_t handle, Pointers& pack, void* workspace) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t instance = nullptr;
    cudnnSetStream(handle, cudaStreamPerThread);
    REQUIRE(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal) == cudaSuccess);
    const fe::error_t status = r.graph.execute(handle, pack, workspace, {r.a->get_uid(), r.c->get_uid()},
                                               {{1, 24, 32}, {1, 24, 16}}, {{768, 32, 1}, {384, 16, 1}});
    cudaStreamEndCapture(cudaStreamPerThread, &graph);
    cudnnSetStream(handle, nullptr);
    require_good(status);
    REQUIRE(cudaGraphInstantiate(&instance, graph, 0) == cudaSuccess);
    REQUIRE(cudaGraphLaunch(instance, nullptr) == cudaSuccess);
    cudaGraphExecDestroy(instance);
    cudaGraphDestroy(graph);
  };
  r.check(0.002);
}

TEST_CASE("a reduction to a virtual tensor keeps its axes under other dims") {
  gpu_handle();
  Rig r(Type::FLOAT);
  const Handle x = r.input({4, 2, 8});
  const Handle sums = r.graph.reduction(x, fe::graph::Reduction_attributes().set_mode(fe::ReductionMode_t::ADD));
  sums->set_dim({2, 2, 1}).set_stride({2, 1, 1});
  const Handle y = apply(r.graph, fe::PointwiseMode_t::NEG, sums);
  r.expect(y, r.model.mul(r.model.reduce(ReductionMode::sum, r(x), {.axes = {2}}), -1));
  x->set_dim({2, 2, 8});
  r.place(y, r.memory(f32, {4, 2, 1}));
  r.execute = [&](cudnnHandle_t handle, Pointers& pack, void* workspace) {
    require_good(r.graph.execute(handle, pack, workspace, {x->get_uid(), y->get_uid()}, {{4, 2, 8}, {4, 2, 1}},
                                 {{16, 8, 1}, {2, 1, 1}}));
  };
  r.check(1e-5);
}

TEST_CASE("a pack is checked anew after good calls, and its addresses may change") {
  gpu_handle();
  ProductRig r;
  r.execute = [&](cudnnHandle_t handle, Pointers& pack, void* workspace) {
    const std::shared_ptr<void> elsewhere = device_memory(1 << 16);
    std::vector<std::max_align_t> on_host(1 << 12);
    const auto with_result_at = [&](void* address) {
      Pointers other = pack;
      other[r.c->get_uid()] = address;
      return r.graph.execute(handle, other, workspace);
    };
    for (int round = 0; round < 3; ++round) {
      require_good(with_result_at(elsewhere.get()));
      check_error(with_result_at(on_host.data()), Code::INVALID_VARIANT_PACK, "not in the memory of GPU");
      check_error(with_result_at(pack[r.b->get_uid()]), Code::INVALID_VARIANT_PACK, "shares memory");
    }
    require_good(r.graph.execute(handle, pack, workspace));
    cudaDeviceSynchronize();
  };
  r.check(0.002);
}

TEST_CASE("a scalar may change on every call") {
  gpu_handle();
  Rig r(Type::FLOAT);
  const Handle x = r.input({4, 32}), gain = r.input({1, 32}), epsilon = r.scalar(0.5);
  const auto with =
      fe::graph::Rmsnorm_attributes().set_forward_phase(fe::NormFwdPhase_t::INFERENCE).set_epsilon(epsilon);
  r.expect(r.graph.rmsnorm(x, gain, with)[0], r.model.rmsnorm(r(x), r(gain), {0.5}).y);
  r.execute = [&](cudnnHandle_t handle, Pointers& pack, void* workspace) {
    for (float value : {1e-5F, 1.0F, 2.0F, 3.0F, 4.0F, 5.0F, 0.5F}) {
      pack[epsilon->get_uid()] = &value;
      require_good(r.graph.execute(handle, pack, workspace));
    }
  };
  r.check(1e-5);
}

TEST_CASE("check_support refuses what would be slow, and limits that cannot be kept") {
  gpu_handle();
  Rig r(Type::HALF);
  const Handle q = r.input({1, 8, 1024, 20});
  r.graph.sdpa(q, q, q, {})[0]->set_output(true);
  check_error(r.graph.build({fe::HeurMode_t::A}), Code::GRAPH_NOT_SUPPORTED, "far slower");
  require_good(r.graph.build_plans());
  check_error(ProductRig().graph.set_sm_count(8).build({fe::HeurMode_t::A}), Code::GRAPH_NOT_SUPPORTED,
              "multiprocessors");
}

TEST_CASE("the graphs for which cudnn-frontend finds no engine are right") {
  gpu_handle();
  for (const benchmark::NamedGraph& each : benchmark::graphs_without_engine()) {
    CAPTURE(each.name);
    const auto subject = std::make_shared<benchmark::FrontendGraph>();
    Rig r(Type::HALF, subject);
    each.describe(*subject);
    r.check_against_reference(subject->inputs, subject->outputs, 0.005);
  }
}

}  // namespace
}  // namespace weft::test
