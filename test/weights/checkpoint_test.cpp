// Layers from checkpoints in each published layout.
#include "weft/checkpoint.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "support/host_weights.hpp"
#include "weft/checkpoint/name_pattern.hpp"
#include "weights/checkpoint_cases.hpp"

namespace weft::test {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("each layout gives its weights, in layers and in experts", "[checkpoint]") {
  for (const auto& [name, layout] : tiny_layouts()) {
    INFO(name);
    TinyCheckpoint source;
    for (const auto& [layer, out] : {std::pair{"q", 128}, {"k", 136}, {"v", 8}}) source.add(layer, layout, out, 192);
    for (const char* expert : {"0.a", "0.b", "1.a", "1.b", "2.a", "2.b"}) source.add(expert, layout, 16, 192);
    const std::string& folder = source.write(layout.config);

    LayerProbe dense(folder);
    CHECK(dense.errors(dense.checkpoint.linears(dense.g, dense.x, {"q", "k", "v"}), {"q", "k", "v"}, source) == 0);
    LayerProbe routed(folder);
    CHECK(routed.errors(routed.experts({"*.a", "*.b"}), {"*.a", "*.b"}, source) == 0);
    CHECK(dense.checkpoint.unused().size() + routed.checkpoint.unused().size() == source.tensors.size());
  }
}

TEST_CASE("gpt-oss's alternating rows are two results", "[checkpoint]") {
  TinyCheckpoint source;
  for (const std::string expert : {"0", "1", "2"}) {
    for (const char* part : {"gate", "up"}) source.add(expert + part, tiny_layouts().at("mxfp4"), 8, 192);
  }
  const auto separate = std::exchange(source.tensors, {});
  const auto interleave = [&](const char* from, const std::string& to, const TinyCheckpoint::Stored& empty) {
    std::string& bytes = (source.tensors["e.gate_up_proj" + to] = empty).bytes;
    for (int row = 0; row < 3 * 16; ++row) {
      const std::string& whole = separate.at(detail::text(row / 16, row % 2 == 0 ? "gate" : "up", from)).bytes;
      bytes += whole.substr(row % 16 / 2 * whole.size() / 8, whole.size() / 8);
    }
  };
  interleave(".weight_packed", "_blocks", {"U8", {3, 16, 6, 16}, ""});
  interleave(".weight_scale", "_scales", {"U8", {3, 16, 6}, ""});
  interleave(".bias", "_bias", {"F16", {3, 16}, ""});
  LayerProbe probe(source.write(R"({"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]})"));
  CHECK(probe.errors(probe.experts({"e.gate_up_proj"}), {"*gate", "*up"}, source) == 0);
  CHECK(probe.checkpoint.unused().empty());
  CHECK_THROWS_WITH(probe.checkpoint.experts(probe.g, probe.x, {"e.gate_up_proj"}, {probe.g.find("counts")}),
                    ContainsSubstring("its bias needs each row's expert"));
}

TEST_CASE("layers of one input may each have a scheme of their own", "[checkpoint]") {
  const auto layouts = tiny_layouts();
  const std::vector<std::string> names = {"m.1.q", "m.12.q", "m.1.k", "m.1.v", "head"};
  TinyCheckpoint source;
  source.add("m.1.q", layouts.at("w4a16"), 8, 192);
  source.add("m.12.q", layouts.at("fp8 dynamic"), 8, 192);
  source.add("m.1.k", layouts.at("int8"), 8, 192);
  source.add("m.1.v", layouts.at("int8"), 8, 192, false);
  source.add("head", layouts.at("floats"), 8, 192);
  LayerProbe probe(source.write(
      compressed_tensors(config_group(fp8_rows, fp8_tokens, R"("re:m\\.\\d+\\.(?:q|o)$")") + R"(, "second": )" +
                         config_group(int4_groups, "null", R"("m.1.q")") + R"(, "third": )" +
                         config_group(R"("strategy": "channel")", R"({"strategy": "token", "dynamic": true})"))));
  CHECK(probe.errors(probe.checkpoint.linears(probe.g, probe.x, names), names, source) == 0);
}

TEST_CASE("patterns match as in Python, or are refused", "[checkpoint]") {
  using detail::NamePattern;
  CHECK(NamePattern(R"(.*?layers\.[\d]{1,2}\.\w+)").matches("model.layers.12.mlp.gate"));
  CHECK(!NamePattern("x|mlp").matches("model.mlp"));
  CHECK(!NamePattern(".*gate$").matches("mlp.gate_proj"));
  for (const char* pattern : {"(?!a)b", R"((a)\1)", "a{1000}", "a++", "(((((a)+)+)+)+)+", "\\"}) {
    CHECK_THROWS_WITH(NamePattern(pattern), ContainsSubstring("the pattern is not supported"));
  }
  CHECK_THROWS_WITH(NamePattern("(a"), "it is no regular expression");
}

TEST_CASE("quantized weights are held once, and matmuls read them as they are", "[checkpoint]") {
  constexpr std::int64_t width = 448;  // it ends in a part of a block
  for (const auto& [name, layout] : tiny_layouts()) {
    if (layout.kind == TinyLayout::floats) continue;
    INFO(name);
    TinyCheckpoint source;
    for (const char* layer : {"q", "k", "v", "gate", "up", "0.gate", "0.up"}) {
      source.add(layer, layout, 128, width, false);
    }
    const auto store = std::make_shared<detail::WeightStore>(std::make_shared<HostWeightDevice>(), false);
    std::size_t held = 0;
    Checkpoint checkpoint(source.write(layout.config), [&](const Tensor& input, const void* values) {
      store->add(source_for(input, values), nullptr);
      held += input.size_in_bytes();
    });
    const ReferenceEngine engine;
    for (const bool is_ranged : {true, false}) {
      Graph g({.io_data_type = bf16});
      const Tensor x = g.tensor("x", {is_ranged ? g.range("rows", 1, 300) : 3, width});
      for (const Tensor& y : checkpoint.linears(g, x, {"q", "k", "v"})) g.relu(y).set_output();
      const auto gated = [&](const std::vector<Tensor>& wide) { g.mul(g.silu(wide[0]), wide[1]).set_output(); };
      gated(checkpoint.linears(g, g.tensor("h", x.shape()), {"gate", "up"}));
      const Tensor tokens = g.tensor("tokens", {x.shape()[0]}, {i32});
      const ExpertRouting routing{g.tensor("counts", {1}, {i32}), tokens, g.tensor("experts", tokens.shape(), {i32})};
      gated(checkpoint.experts(g, g.tensor("routed", x.shape()), {"*.gate", "*.up"}, routing));

      const SharedPlan plan(g, store, {&engine});
      std::string steps;
      int matmuls = 0;
      for (const StepInfo& step : plan.program().steps) {
        steps += step.summary + '\n';
        matmuls += step.summary.find("matmul") != std::string::npos ? 1 : 0;
      }
      INFO(steps);
      CHECK(matmuls == 3);
      CHECK_THAT(steps, !ContainsSubstring("dequantize"));
      for (const detail::Derivation& each : *plan.program().derivations) CHECK(each.bytes < 128 * width / 8);
    }
    std::size_t stored = 0;
    for (const auto& [tensor, contents] : source.tensors) stored += contents.bytes.size();
    CHECK(held <= stored * 11 / 10);
  }
}

TEST_CASE("a scheme or an option that is not read is refused by name", "[checkpoint]") {
  TinyCheckpoint source;
  source.add("a", {TinyLayout::floats}, 8, 32);
  const std::string int4 = config_group(int4_groups);
  for (const auto& [config, message] : std::vector<std::pair<std::string, const char*>>{
           {R"({"quant_method": "bitsandbytes"})",
            R"(config.json: $.quantization_config.quant_method: "bitsandbytes")"},
           {R"({"bits": 4})", "quant_method: null is not supported"},
           {R"({"quant_method": "gptq", "bits": 3})", "bits: 3 is not supported"},
           {R"({"quant_method": "gptq", "group_size": 16})", "group_size: 16 is not supported"},
           {R"({"quant_method": "gptq", "group_size": 0})", "group_size: it must be from 1"},
           {R"({"quant_method": "gptq", "checkpoint_format": "marlin"})", R"("marlin" is not supported)"},
           {R"({"quant_method": "gptq", "dynamic": {"+:.*": {"bits": 8}}})", "dynamic: {"},
           {R"({"quant_method": "awq", "version": "gemv"})", R"(version: "gemv" is not supported)"},
           {R"({"quant_method": "fp8", "weight_block_size": [64, 64]})", "weight_block_size[1]: 64 is not supported"},
           {R"({"quant_method": "fp8", "fmt": "e5m2"})", R"("e5m2" is not supported)"},
           {compressed_tensors(config_group("")), "input_activations: null is not supported"},
           {compressed_tensors(config_group(int4_groups, fp8_tokens)), "with integer weights of 4 bits"},
           {compressed_tensors(config_group("", R"({"symmetric": false})")), "symmetric: false is not supported"},
           {compressed_tensors(int4, R"("format": "marlin-24", )"), R"("marlin-24" is not supported)"},
           {compressed_tensors(int4, R"("sparsity_config": {"format": "sparse-bitmask"}, )"), "sparse-bitmask"},
           {compressed_tensors(int4, R"("transform_config": {"config_groups": {}}, )"), "transform_config: {"}}) {
    CHECK_THROWS_WITH(Checkpoint(source.write(config)), ContainsSubstring(message));
  }
}

TEST_CASE("tensors that do not fit their layer are refused", "[checkpoint]") {
  const TinyLayout layout = tiny_layouts().at("gptq shuffled");
  TinyCheckpoint source;
  source.add("a", layout, 8, 192);
  const auto read = [&](const std::string& config, std::int64_t width = 192) {
    Graph g;
    Checkpoint(source.write(config)).linear(g, g.tensor("x", {1, width}), "a");
  };
  CHECK_THROWS_WITH(read(layout.config, 64), ContainsSubstring(R"(layer "a": it has 192 inputs, but x is [1,64])"));
  CHECK_THROWS_WITH(read("null"), ContainsSubstring(R"(layer "a": it is quantized, but config.json has no scheme)"));
  CHECK_THROWS_WITH(read(R"({"quant_method": "gptq"})"), ContainsSubstring("they are not all 8"));
  CHECK_THROWS_WITH(read(R"({"quant_method": "gptq", "group_size": 32})"),
                    ContainsSubstring(R"("a.scales": it is [2,8])"));
  for (const auto& [group, message] : {std::pair{2, "there is no group 2"}, {1, "group 1 has more than 64 columns"}}) {
    for (int k = 0; k < 100; ++k) detail::write_as(source.tensors["a.g_idx"].bytes.data(), k, group);
    CHECK_THROWS_WITH(read(layout.config), ContainsSubstring(message));
  }
  source.tensors.erase("a.g_idx");
  CHECK_THROWS_WITH(read(layout.config), ContainsSubstring(R"("a.g_idx", which the weights lack)"));
  source.tensors["a.scales"].dtype = "I16";
  CHECK_THROWS_WITH(read(layout.config), ContainsSubstring(R"("a.scales": its type is I16)"));
  source.tensors.erase("a.scales");
  CHECK_THROWS_WITH(read(layout.config), ContainsSubstring(R"("a.scales", which the weights lack)"));
}

}  // namespace
}  // namespace weft::test
