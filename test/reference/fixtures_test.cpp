// The reference against values that PyTorch computed: as the caller wrote each op, in canonical form, and expanded.
// test/fixtures/make_fixtures.py writes the file and describes its format.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <vector>

#include "weft/graph.hpp"
#include "weft/reference/run.hpp"

namespace weft::detail {
namespace {

using Json = nlohmann::json;

const Json& fixtures() {
  static const Json file = [] {
    const char* folder = std::getenv("WEFT_TEST_DATA");
    const std::string path = text(folder != nullptr ? folder : WEFT_TEST_DATA, "/pytorch_fixtures.json");
    std::ifstream stream(path);
    if (!stream) FAIL("cannot open " << path);
    return Json::parse(stream);
  }();
  REQUIRE(file.at("format").get<int>() == 1);
  return file.at("cases");
}

template <class Enum>
Enum named(const Json& name, Enum last) {
  for (int index = 0; index <= static_cast<int>(last); ++index) {
    if (to_string(static_cast<Enum>(index)) == name.get<std::string>()) return static_cast<Enum>(index);
  }
  throw std::invalid_argument("the fixtures have an unknown name: " + name.dump());
}

double real(const Json& element) {
  return element.is_string() ? std::stod(element.get<std::string>()) : element.get<double>();
}

/// Column-major, with a gap after every element.
Dims scattered_strides(const Dims& dims) {
  const Axes order = axis_range(0, rank(dims));
  Dims strides = dense_strides(dims, Axes(order.rbegin(), order.rend()));
  for (std::int64_t& stride : strides) stride *= 2;
  return strides;
}

/// One fixture as a graph, with memory for its tensors.
class Replay {
 public:
  Replay(const Json& fixture, bool scattered)
      : op_(fixture.at("op")), options_(fixture.at("options")), expected_(fixture.at("results")) {
    for (const Json& operand : fixture.at("operands")) add_operand(operand, scattered);
    results_ = add_op();
    std::erase(results_, Tensor());
    REQUIRE(results_.size() >= expected_.size());
    results_.resize(expected_.size());
    for (const Tensor& result : results_) {
      if (ir()[Access::id(result)].overwrites != none) continue;
      if (scattered) result.set_stride(scattered_strides(result.dims()));
      memory_of(result.set_output());
    }
  }

  const Ir& ir() const { return Access::state(graph_)->ir(); }

  void run_and_check(const Ir& form) {
    cpu::run(form, [this](ValueId id) { return memory_.at(id).data(); });
    for (std::size_t port = 0; port < results_.size(); ++port) check(results_[port], expected_[port]);
  }

 private:
  static constexpr unsigned char poison = 0x7f;

  std::vector<unsigned char>& memory_of(const Tensor& tensor) {
    return memory_.try_emplace(storage_of(ir(), Access::id(tensor)), tensor.size_in_bytes(), poison).first->second;
  }

  void add_operand(const Json& operand, bool scattered) {
    Tensor& tensor = tensors_.emplace_back();
    if (!operand.is_object()) {
      operands_.push_back(operand.is_null() ? Operand() : number(operand));
      return;
    }
    const Dims dims = operand.at("dims");
    const DataType type = named(operand.at("type"), boolean);
    tensor = graph_.tensor(text("x", tensors_.size()), dims,
                           {.data_type = type, .stride = scattered ? scattered_strides(dims) : Dims{}});
    operands_.emplace_back(tensor);
    void* data = memory_of(tensor).data();
    cpu::for_each_offset(dims, tensor.strides(), [&](std::int64_t index, std::int64_t offset) {
      const Json& element = operand.at("data").at(index);
      is_float(type) ? store(type, data, offset, real(element))
                     : store(type, data, offset, element.get<std::int64_t>());
    });
  }

  static Operand number(const Json& json) {
    return json.is_number_integer() ? Operand(json.get<std::int64_t>()) : Operand(json.get<double>());
  }

  template <class T>
  std::optional<T> given(const char* key) const {
    return options_.contains(key) ? std::optional(options_.at(key).get<T>()) : std::nullopt;
  }

  /// The option, or what a caller gets by leaving it out.
  Operand scalar(const char* key, const Operand& otherwise) const {
    return options_.contains(key) ? number(options_.at(key)) : otherwise;
  }

  Dims list(const char* key) const { return given<Dims>(key).value_or(Dims{}); }
  Axes axes(const char* key) const { return given<Axes>(key).value_or(Axes{}); }
  bool flag(const char* key) const { return given<bool>(key).value_or(false); }
  int axis(int otherwise) const { return given<int>("axis").value_or(otherwise); }

  std::vector<Tensor> add_op() {
    const std::vector<Tensor>& t = tensors_;
    const NormOptions norm{.epsilon = scalar("epsilon", NormOptions{}.epsilon), .axes = axes("axes")};
    if (op_ == "layernorm") {
      const auto [y, mean, inv_variance] = graph_.layernorm(t[0], t[1], t[2], norm);
      return {y, mean, inv_variance};
    }
    if (op_ == "rmsnorm") {
      const auto [y, inv_rms] = graph_.rmsnorm(t[0], t[1], norm);
      return {y, inv_rms};
    }
    if (op_ == "batchnorm") {
      const BatchnormOptions defaults;
      const auto [y, running_mean, running_var, mean, inv_variance] = graph_.batchnorm(
          t[0], t[1], t[2], t[3], t[4], {scalar("epsilon", defaults.epsilon), scalar("momentum", defaults.momentum)});
      return {y, running_mean, running_var, mean, inv_variance};
    }
    if (op_.starts_with("sdpa")) return add_attention();
    if (op_ == "groupnorm" || op_ == "instancenorm") {
      const auto [y, mean, inv_variance] = op_ == "groupnorm"
                                               ? graph_.groupnorm(t[0], t[1], t[2], {.groups = options_.at("groups")})
                                               : graph_.instancenorm(t[0], t[1], t[2]);
      return {y, mean, inv_variance};
    }
    if (op_.ends_with("norm_backward")) return add_norm_backward();
    if (op_ == "top_k") {
      const auto [values, indices] = graph_.top_k(t[0], options_.at("k").get<int>(), {axis(-1), flag("largest")});
      return {values, indices};
    }
    if (op_ == "pointwise") return {add_pointwise()};
    return {options_.contains("window") || op_.starts_with("conv") ? add_windowed() : add_other()};
  }

  std::vector<Tensor> add_attention() {
    std::vector<Tensor> t = tensors_;
    const int first = op_ == "sdpa" ? 3 : 6;
    t.resize(first + 6);
    const SdpaOptions options{
        .attn_scale = scalar("attn_scale", {}),
        .causal = flag("causal"),
        .diagonal_alignment = flag("bottom_right") ? DiagonalAlignment::bottom_right : DiagonalAlignment::top_left,
        .window_left = given<std::int64_t>("window_left"),
        .window_right = given<std::int64_t>("window_right"),
        .bias = t[first],
        .mask = t[first + 1],
        .alibi_slopes = t[first + 2],
        .soft_cap = given<double>("soft_cap").value_or(0),
        .sinks = t[first + 3],
        .seq_len_q = t[first + 4],
        .seq_len_kv = t[first + 5],
        .name = "attention"};
    if (op_ == "sdpa") {
      const auto [o, stats] = graph_.sdpa(t[0], t[1], t[2], options);
      return {o, stats};
    }
    const auto [dq, dk, dv] = graph_.sdpa_backward(t[0], t[1], t[2], t[3], t[4], t[5], options);
    return {dq, dk, dv, graph_.port("attention::dBias"), graph_.port("attention::dSinks")};
  }

  std::vector<Tensor> add_norm_backward() {
    const std::vector<Tensor>& t = tensors_;
    if (op_ == "rmsnorm_backward") {
      const auto [dx, dscale] = graph_.rmsnorm_backward(t[0], t[1], t[2], t[3]);
      return {dx, dscale};
    }
    const auto all = [](const NormBackwardResult& result) {
      return std::vector{result.dx, result.dscale, result.dbias};
    };
    if (op_ == "layernorm_backward") return all(graph_.layernorm_backward(t[0], t[1], t[2], t[3], t[4]));
    if (op_ == "batchnorm_backward") return all(graph_.batchnorm_backward(t[0], t[1], t[2], t[3], t[4]));
    if (op_ == "groupnorm_backward") return all(graph_.groupnorm_backward(t[0], t[1], t[2], t[3], t[4]));
    return all(graph_.instancenorm_backward(t[0], t[1], t[2], t[3], t[4]));
  }

  Tensor add_pointwise() {
    const PointwiseMode mode = named(options_.at("mode"), PointwiseMode::binary_select);
    const PointwiseOptions options{.alpha = given<double>("alpha"), .axis = axis(-1)};
    if (operands_.size() == 1) return graph_.pointwise(mode, tensors_[0], options);
    if (operands_.size() == 2) return graph_.pointwise(mode, operands_[0], operands_[1], options);
    return graph_.pointwise(mode, operands_[0], operands_[1], tensors_[2], options);
  }

  Tensor add_windowed() {
    const std::vector<Tensor>& t = tensors_;
    const PoolingOptions pool{list("window"),       list("stride"),   list("padding"),
                              list("post_padding"), list("dilation"), flag("count_padding")};
    if (op_ == "max_pool") return graph_.max_pool(t[0], pool);
    if (op_ == "avg_pool") return graph_.avg_pool(t[0], pool);
    if (op_ == "max_pool_backward") return graph_.max_pool_backward(t[0], t[1], pool);
    if (op_ == "avg_pool_backward") return graph_.avg_pool_backward(t[0], t[1], pool);
    const ConvolutionOptions conv{pool.padding, pool.post_padding, pool.stride, pool.dilation,
                                  given<std::int64_t>("groups")};
    if (op_ == "conv_fprop") return graph_.conv_fprop(t[0], t[1], conv);
    const Tensor gradient =
        op_ == "conv_dgrad" ? graph_.conv_dgrad(t[0], t[1], conv) : graph_.conv_wgrad(t[0], t[1], conv);
    return gradient.set_dim(expected_[0].at("dims").get<Dims>());
  }

  Tensor add_other() {
    Graph& g = graph_;
    const std::vector<Tensor>& t = tensors_;
    if (op_ == "cast") return g.cast(t[0], named(expected_[0].at("type"), boolean));
    if (op_ == "bias") return g.bias(t[0], operands_[1], {given<int>("axis")});
    if (op_ == "scale") return g.scale(t[0], operands_[1], {given<int>("axis")});
    if (op_ == "softmax") return g.softmax(t[0], {axis(-1)});
    if (op_ == "softmax_backward") return g.softmax_backward(t[0], t[1], {axis(-1)});
    if (op_ == "activation_backward") {
      return g.activation_backward(named(options_.at("mode"), PointwiseMode::silu), t[0], t[1]);
    }
    if (op_ == "matmul") return g.matmul(t[0], t[1]);
    if (op_ == "linear") return g.linear(t[0], t[1], t[2]);
    if (op_ == "global_max_pool") return g.global_max_pool(t[0]);
    if (op_ == "global_avg_pool") return g.global_avg_pool(t[0]);
    if (op_ == "batchnorm_inference") return g.batchnorm_inference(t[0], t[1], t[2], t[3], t[4]);
    if (op_ == "rotary_embedding") return g.rotary_embedding(t[0], t[1], t[2], {flag("interleaved")});
    if (op_ == "reshape") return g.reshape(t[0], list("shape"));
    if (op_ == "flatten") return g.flatten(t[0]);
    if (op_ == "transpose") return g.transpose(t[0], axes("permutation"));
    if (op_ == "concat") return g.concat(t, axis(0));
    if (op_ == "accumulate") return g.accumulate(t[0], operands_[1]);
    if (op_ == "cache_write") return g.cache_write(t[0], t[1], operands_[2], {axis(-2)});
    if (op_ == "gather") return g.gather(t[0], t[1], {axis(0)});
    if (op_ == "argmax") return g.argmax(t[0], {axis(-1), flag("keep_dims")});
    if (op_ == "argmin") return g.argmin(t[0], {axis(-1), flag("keep_dims")});
    if (op_ == "pad") {
      return g.pad(t[0], list("before"), list("after"),
                   {named(options_.at("mode"), PadMode::wrap), options_.at("value")});
    }
    if (op_ == "resize") {
      ResizeOptions options{named(options_.at("mode"), ResizeMode::linear)};
      if (options_.contains("coordinates")) {
        options.coordinates = named(options_.at("coordinates"), ResizeCoordinates::asymmetric);
      }
      return g.resize(t[0], list("sizes"), options);
    }
    if (op_ == "slice") {
      return g.slice(t[0], axis(0), options_.at("start").get<int>(), options_.at("stop").get<int>(),
                     {given<int>("step").value_or(1)});
    }
    REQUIRE(op_ == "reduce");
    return g.reduce(named(options_.at("mode"), ReductionMode::norm2), t[0],
                    {axes("axes"), given<bool>("keep_dims").value_or(true)});
  }

  void check(const Tensor& result, const Json& expected) {
    const DataType type = result.data_type();
    REQUIRE(std::string(to_string(type)) == expected.at("type").get<std::string>());
    REQUIRE(result.dims() == expected.at("dims").get<Dims>());
    std::vector<unsigned char> rest = memory_of(result);
    cpu::for_each_offset(result.dims(), result.strides(), [&](std::int64_t index, std::int64_t offset) {
      const Json& element = expected.at("data").at(index);
      if (is_float(type)) {
        const double found = load<double>(type, rest.data(), offset);
        const double wanted = real(element);
        const bool is_near = std::isfinite(wanted) && std::abs(found - wanted) <= 1e-11 * (1 + std::abs(wanted));
        CAPTURE(result.name(), index, found, wanted);
        REQUIRE((is_near || found == wanted || (std::isnan(found) && std::isnan(wanted))));
      } else {
        REQUIRE(load<std::int64_t>(type, rest.data(), offset) == element.get<std::int64_t>());
      }
      std::fill_n(rest.begin() + offset * element_bytes(type), element_bytes(type), poison);
    });
    REQUIRE(rest == std::vector(rest.size(), poison));  // the gaps were not written
  }

  std::string op_;
  const Json& options_;
  const Json& expected_;
  Graph graph_{{.io_data_type = f64, .compute_data_type = f64}};
  std::vector<Tensor> tensors_;  // empty where the operand is a number, or is left out
  std::vector<Operand> operands_;
  std::vector<Tensor> results_;
  std::map<ValueId, std::vector<unsigned char>> memory_;
};

void check_fixtures(void (*rewrite_graph)(Ir&)) {
  const bool scattered = GENERATE(false, true);
  for (const Json& fixture : fixtures()) {
    Replay replay(fixture, scattered);
    Ir form = replay.ir();
    rewrite_graph(form);
    INFO(to_string(form));
    replay.run_and_check(form);
  }
}

TEST_CASE("the reference agrees with PyTorch", "[reference]") {
  check_fixtures([](Ir&) {});
}

TEST_CASE("canonical forms agree with PyTorch", "[reference]") {
  check_fixtures([](Ir& ir) {
    canonicalize(ir);
    for (const Node& node : ir.nodes) REQUIRE(node.op.role() != Role::shorthand);
  });
}

TEST_CASE("expansions agree with PyTorch", "[reference]") {
  check_fixtures([](Ir& ir) {
    canonicalize(ir);
    expand(ir, [](const Node&) { return true; });
    for (const Node& node : ir.nodes) REQUIRE_FALSE(node.op.is_compound());
  });
}

TEST_CASE("every pointwise mode has a fixture", "[reference]") {
  std::set<std::string> modes;
  for (const Json& fixture : fixtures()) {
    if (fixture.at("op") == "pointwise") modes.insert(fixture.at("options").at("mode").get<std::string>());
  }
  CHECK(modes.size() == mode_count);
}

}  // namespace
}  // namespace weft::detail
