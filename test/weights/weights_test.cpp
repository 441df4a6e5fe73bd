// Plans that share a `Weights`, in host memory.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>
#include <cstring>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "support/cases.hpp"
#include "support/eight_bits.hpp"
#include "support/harness.hpp"
#include "support/host_weights.hpp"
#include "support/random_graph.hpp"
#include "support/weight_cases.hpp"
#include "weft/weights/sources.hpp"

namespace weft::test {
namespace {

using Catch::Matchers::ContainsSubstring;

struct HostWeights {
  explicit HostWeights(bool is_frozen = false, bool is_dry = false)
      : device(std::make_shared<HostWeightDevice>(is_dry)),
        store(std::make_shared<detail::WeightStore>(device, is_frozen)) {}

  void set(const Memory& memory) const {
    for (const Buffer& buffer : memory.buffers()) {
      if (buffer.hint().is_constant) store->add(source_for(buffer.tensor(), buffer.data()), nullptr);
    }
  }

  void borrow(const Memory& memory) const {
    for (const Buffer& buffer : memory.buffers()) {
      if (buffer.hint().is_constant) store->borrow(source_for(buffer.tensor(), buffer.data()));
    }
  }

  void update(const Memory& memory) const {
    for (const Buffer& buffer : memory.buffers()) {
      if (store->find(buffer.tensor().name()) != nullptr)
        store->update(source_for(buffer.tensor(), buffer.data()), nullptr);
    }
  }

  SharedPlan plan(const Graph& graph, const VariantPack& packed = {}) const {
    return {graph, store, {&engine}, packed};
  }

  ReferenceEngine engine;
  std::shared_ptr<HostWeightDevice> device;
  std::shared_ptr<detail::WeightStore> store;
};

/// The pack has no constant.
Outcome check_plan(const SharedPlan& plan, const Case& subject, const Sizes& sizes = {}) {
  return check(subject, [&](const Graph&, const Memory& memory) {
    VariantPack pack;
    for (const Buffer& buffer : memory.buffers()) {
      if (!buffer.hint().is_constant) pack.set(buffer.tensor().name(), buffer.data());
    }
    plan.run(pack, {sizes});
  });
}

Memory values_of(const Case& subject) { return {subject.graph(), subject.seed}; }

/// Writes the constants of `source` over those of `target`.
void overwrite(const Memory& target, const Memory& source) {
  for (const Buffer& buffer : target.buffers()) {
    if (buffer.hint().is_constant && buffer.tensor().size_in_bytes() > 0)
      std::memcpy(buffer.data(), source[buffer.tensor().name()].data(), buffer.tensor().size_in_bytes());
  }
}

int steps_with(const SharedPlan& plan, const std::string& words) {
  return static_cast<int>(std::ranges::count_if(
      plan.program().steps, [&](const StepInfo& step) { return step.summary.find(words) != std::string::npos; }));
}

std::vector<Case> cases_for_weights() {
  const bool is_all = std::getenv("WEFT_TEST_ALL") != nullptr;
  std::vector<Case> cases = all_cases(Size::small);
  std::erase_if(cases, [&, index = 0](const Case&) mutable { return !is_all && index++ % 11 != 0; });
  for (std::uint64_t seed = 0; seed < (is_all ? 300 : 10); ++seed) cases.push_back(random_case(seed));
  return cases;
}

TEST_CASE("the corpus follows an update of all its inputs but one", "[weights]") {
  for (const Case& subject : cases_for_weights()) {
    CHECK(check(with_more_constants(subject), [](const Graph& graph, const Memory& memory) {
      const HostWeights weights;
      weights.set(Memory(static_cast<const TestGraph&>(graph), 12345));
      const SharedPlan plan = weights.plan(graph);
      weights.update(memory);
      plan.run(memory.pack());
    }));
  }
}

TEST_CASE("the corpus follows a write to all its inputs but one, which are borrowed", "[weights]") {
  for (const Case& subject : cases_for_weights()) {
    CHECK(check(with_more_constants(subject), [](const Graph& graph, const Memory& memory) {
      const HostWeights weights;
      const Memory lent(static_cast<const TestGraph&>(graph), 12345);
      weights.borrow(lent);
      const SharedPlan plan = weights.plan(graph);
      plan.refresh();
      overwrite(lent, memory);
      plan.run(memory.pack());
    }));
  }
}

TEST_CASE("the corpus is right on frozen weights", "[weights]") {
  for (const Case& subject : cases_for_weights()) {
    if (std::ranges::none_of(values_of(subject).buffers(), [](const Buffer& each) { return each.hint().is_constant; }))
      continue;
    CHECK(check(subject, [](const Graph& graph, const Memory& memory) {
      const HostWeights weights(true);
      weights.set(memory);
      weights.plan(graph).run(memory.pack());
    }));
  }
}

TEST_CASE("8-bit weights are merged and paired where they lie", "[weights][eight_bits]") {
  constexpr std::size_t least_weight_bytes = 128 * 256;
  for (const EightBitLayer& layer : eight_bit_layers()) {
    if (!layer.subject.name.starts_with("heads") && !layer.subject.name.ends_with("few_rows")) continue;
    INFO(layer.subject.name);
    const HostWeights weights;
    weights.set(values_of(layer.subject));
    const SharedPlan plan = weights.plan(layer.subject.graph());
    for (const detail::Derivation& each : *plan.program().derivations) CHECK(each.bytes < least_weight_bytes);
    CHECK(steps_with(plan, "matmul") == (layer.subject.name.starts_with("heads") ? 1 : 2));
    CHECK(check_plan(plan, layer.subject));
  }
}

TEST_CASE("prefill, decode and verify read one copy, and follow an update", "[weights]") {
  const DecoderShape shape = {1, 32, 2, 1, 16, 48, 50, GENERATE(false, true)};
  const bool decodes_first = GENERATE(false, true);
  const auto at = [&](std::int64_t tokens, std::uint64_t seed) { return decoder_case(shape, tokens, tokens, seed); };
  const HostWeights weights;
  weights.set(values_of(at(1, 0)));
  if (decodes_first) weights.plan(at(1, 0).graph());
  const SharedPlan exact = weights.plan(at(128, 0).graph());
  const std::size_t bytes = weights.store->bytes();
  const SharedPlan prefill = weights.plan(decoder_case(shape, 1, 300).graph());
  const SharedPlan decode = weights.plan(at(1, 0).graph());
  const SharedPlan verify = weights.plan(at(4, 0).graph());

  CHECK(weights.store->bytes() == bytes);
  for (const SharedPlan* plan : {&exact, &prefill, &decode, &verify}) CHECK(plan->program().derivations->empty());
  CHECK(steps_with(decode, "matmul") == 5);  // q, k and v are one, and so are gate and up
  CHECK(steps_with(prefill, "paired_matmul") == 1);
  CHECK(weights.store->find("layers.0.down")->value.strides == (shape.is_transposed ? Dims{1, 48} : Dims{48, 1}));
  for (const std::uint64_t seed : {0, 1}) {
    if (seed > 0) weights.update(values_of(at(1, seed)));
    CHECK(check_plan(prefill, at(7, seed), {{"tokens", 7}}));
    CHECK(check_plan(decode, at(1, seed)));
    CHECK(check_plan(verify, at(4, seed)));
  }
  CHECK(check_plan(exact, at(128, 1)));
}

TEST_CASE("weights take at most 1.05 times their bytes in pages, and one tensor more while they load", "[weights]") {
  // In the last, each large tensor would get a third more than it asks for.
  DecoderShape shape = GENERATE(qwen_0_5b, qwen_1_5b, DecoderShape{24, 2048, 6, 6, 128, 768, 8192});
  shape.is_transposed = shape.layers == 28;
  const TestGraph graph = decoder_case(shape, 1, 1).graph();
  const HostWeights weights(false, true);
  std::int64_t checkpoint = 0;
  std::int64_t largest = 0;
  for (const Tensor& input : graph.inputs()) {
    if (!graph.hint(input).is_constant) continue;
    weights.store->add(source_for(input, &shape), nullptr);
    checkpoint += static_cast<std::int64_t>(input.size_in_bytes());
    largest = std::max<std::int64_t>(largest, input.size_in_bytes());
  }
  const SharedPlan plan = weights.plan(graph);
  CAPTURE(shape.width, checkpoint, largest);
  CHECK(weights.device->held >= checkpoint);
  CHECK(weights.device->held <= 1.05 * checkpoint);
  CHECK(weights.device->peak <= 1.05 * checkpoint + largest);
}

TEST_CASE("what derives from weights is shared, and is computed again only if its sources change", "[weights]") {
  const HostWeights weights;
  weights.set(values_of(normed_layers(1, 1)));
  std::optional<SharedPlan> general = weights.plan(normed_layers(1, 64).graph());
  const int launches = weights.device->launches;
  const std::size_t bytes = weights.store->bytes();
  std::optional<SharedPlan> exact = weights.plan(normed_layers(2, 2).graph());
  REQUIRE(launches > 0);
  CHECK((weights.device->launches == launches && weights.store->bytes() == bytes));
  CHECK(weights.store->find("a.filter")->value.strides == Dims{144, 1, 48, 16});

  const Memory values = values_of(normed_layers(1, 1, 1));
  const auto update = [&](const char* name) {
    weights.device->launches = 0;
    weights.store->update(source_for(values[name].tensor(), values[name].data()), nullptr);
    return weights.device->launches;
  };
  CHECK(update("a.filter") == 0);
  CHECK(update("b.scale") == launches / 2);
  weights.update(values);
  CHECK(check_plan(*general, normed_layers(3, 3, 1), {{"batch", 3}}));
  CHECK(check_plan(*exact, normed_layers(2, 2, 1)));

  general.reset();
  exact.reset();
  CHECK(update("b.scale") == 0);
  CHECK(weights.store->bytes() < bytes);
}

TEST_CASE("plans share what they derive from borrowed weights, and see each weight change", "[weights]") {
  const HostWeights weights;
  const Memory lent = values_of(normed_layers(1, 1));
  const Memory other = values_of(normed_layers(1, 1, 1));
  weights.borrow(lent);
  CHECK(weights.store->bytes() == 0);
  const SharedPlan general = weights.plan(normed_layers(1, 64).graph());
  const std::size_t bytes = weights.store->bytes();
  const SharedPlan exact = weights.plan(normed_layers(2, 2).graph());
  CHECK(weights.store->bytes() == bytes);
  CHECK(check_plan(exact, normed_layers(2, 2)));

  const auto launches_of = [&](const SharedPlan& plan) {
    weights.device->launches = 0;
    plan.refresh();
    return weights.device->launches;
  };
  for (const auto& [name, weight] : weights.store->weights()) {
    INFO(name);
    std::memcpy(lent[name].data(), other[name].data(), lent[name].tensor().size_in_bytes());
    CHECK(launches_of(general) > 0);
    CHECK(launches_of(exact) == 0);
  }
  CHECK(check_plan(general, normed_layers(3, 3, 1), {{"batch", 3}}));
  overwrite(lent, values_of(normed_layers(1, 1)));  // as `exact` last saw them
  CHECK(check_plan(exact, normed_layers(2, 2)));
}

TEST_CASE("a derivation may mix borrowed weights, copied ones and a pack's constants", "[weights]") {
  const HostWeights weights;
  const Memory lent = values_of(normed_layers(1, 1));
  const Memory other = values_of(normed_layers(1, 1, 1));
  const auto source = [&](const char* name) { return source_for(lent[name].tensor(), lent[name].data()); };
  for (const char* name : {"a.filter", "a.inverse", "a.mean"}) weights.store->borrow(source(name));
  weights.store->add(source("a.bias"), nullptr);
  VariantPack packed;
  for (const Buffer& buffer : lent.buffers()) {
    if (buffer.hint().is_constant && weights.store->find(buffer.tensor().name()) == nullptr)
      packed.set(buffer.tensor().name(), buffer.data());
  }
  const SharedPlan plan = weights.plan(normed_layers(1, 1).graph(), packed);
  CHECK(check_plan(plan, normed_layers(1, 1)));

  // The update computes with borrowed values that no run sees.
  overwrite(lent, other);
  const Memory first = values_of(normed_layers(1, 1));
  weights.store->update(source_for(first["a.bias"].tensor(), first["a.bias"].data()), nullptr);
  overwrite(lent, first);
  CHECK(check_plan(plan, normed_layers(1, 1)));
  CHECK_THROWS_WITH(weights.store->update(source("a.mean"), nullptr),
                    "weight \"a.mean\": it is borrowed, so write to its memory");
  CHECK_THROWS_WITH(weights.store->borrow(source("a.bias")), "weight \"a.bias\": it is set already");
  CHECK_THROWS_WITH(HostWeights(true).store->borrow(source("a.bias")), ContainsSubstring("the weights are frozen"));
}

TEST_CASE("borrowed projections are merged only if reading them twice costs less than that saves", "[weights]") {
  const auto checked_bytes = [](std::int64_t width, std::int64_t tokens) {
    const TestGraph graph =
        decoder_case({1, width, width / 128, width / 128, 128, 4 * width, 1000}, tokens, tokens).graph();
    const HostWeights weights(false, true);
    for (const Tensor& input : graph.inputs()) {
      if (graph.hint(input).is_constant)
        weights.store->borrow(source_for(input, weights.device->allocate(input.size_in_bytes()).get()));
    }
    const SharedPlan plan = weights.plan(graph);
    std::int64_t bytes = 0;
    for (const detail::Derivation& each : *plan.program().derivations) {
      for (const detail::Derivation::Extent& extent : each.borrowed) bytes += extent.bytes;
    }
    return bytes;
  };
  CHECK(checked_bytes(1024, 512) == 3 * 1024 * 1024 * 2);
  CHECK(checked_bytes(1024, 1) == 0);
  CHECK(checked_bytes(4096, 512) == 0);
}

TEST_CASE("frozen weights are folded once for all sizes, and the unfolded ones leave the device", "[weights]") {
  const HostWeights weights(true);
  const Memory values = values_of(normed_layers(1, 1));
  weights.set(values);
  const SharedPlan general = weights.plan(normed_layers(1, 64).graph());
  const SharedPlan exact = weights.plan(normed_layers(1, 1).graph());
  const std::size_t filter = values["a.filter"].tensor().size_in_bytes();
  CHECK(weights.store->bytes() == 2 * (filter + detail::workspace_alignment));
  CHECK(steps_with(exact, "mul") == 0);
  CHECK(check_plan(general, normed_layers(3, 3), {{"batch", 3}}));
  CHECK(check_plan(exact, normed_layers(1, 1)));
  CHECK_THROWS_WITH(weights.update(values), "weight \"a.filter\": the weights are frozen");

  const Case plain = {"plain",
                      [](TestGraph& g) {
                        const Tensor w = g.set_hint(g.tensor("a.filter", {16, 16, 3, 3}), {-0.2, 0.2, 0, {}, true});
                        g.conv_fprop(g.tensor("x", {1, 16, 4, 4}), w).set_output().set_name("y");
                      },
                      {f16}};
  const SharedPlan unfolded = weights.plan(plain.graph());
  CHECK(unfolded.program().derivations->empty());
  CHECK(check_plan(unfolded, plain));
  CHECK(check_plan(exact, normed_layers(1, 1)));
}

/// Projections of one input by those of the weights "a" to "d" that `used` names.
Case projections(const std::string& used, bool concatenates = false) {
  const auto build = [=](TestGraph& g) {
    for (const char* name : {"a", "b", "c", "d"}) g.set_hint(g.tensor(name, {16, 20}), {.is_constant = true});
    const Tensor x = g.tensor("x", {3, 20});
    std::vector<Tensor> parts;
    for (const char name : used) parts.push_back(g.find(std::string(1, name)));
    if (concatenates) parts = {g.concat(parts, 0)};
    for (const Tensor& part : parts) g.relu(g.linear(x, part)).set_output();
  };
  return {"projections by " + used, build, {f16}};
}

TEST_CASE("a later graph merges only what lies side by side", "[weights]") {
  const HostWeights weights;
  weights.set(values_of(projections("abc")));
  const bool concatenates = GENERATE(false, true);
  CHECK(weights.plan(projections("abc", concatenates).graph()).program().derivations->empty());
  CHECK(weights.store->find("b")->value.strides == Dims{24, 1});
  for (const auto& [used, matmuls] : {std::pair("cba", 1), {"bc", 1}, {"ac", 2}, {"dab", 2}}) {
    const SharedPlan plan = weights.plan(projections(used).graph());
    CHECK((steps_with(plan, "matmul") == matmuls && plan.program().derivations->empty()));
    CHECK(check_plan(plan, projections(used)));
  }
  const SharedPlan copying = weights.plan(projections("ca", true).graph());
  Case changed = projections("ca", true);
  changed.seed = 1;
  weights.update(values_of(changed));
  CHECK(check_plan(copying, changed));
}

TEST_CASE("a pack's constants go before weights, and outlive the pack", "[weights]") {
  Case changed = normed_layers(1, 1, 1);
  const HostWeights weights;
  weights.set(values_of(normed_layers(1, 1)));
  std::optional<Memory> values = values_of(changed);
  const SharedPlan plan = weights.plan(changed.graph(), {{"a.scale", (*values)["a.scale"].data()}});
  values = values_of(changed);
  for (const Buffer& buffer : values->buffers()) {
    if (buffer.hint().is_constant && buffer.tensor().name() != "a.scale")
      weights.store->update(source_for(buffer.tensor(), buffer.data()), nullptr);
  }
  CHECK(check_plan(plan, changed));
}

TEST_CASE("a weight that finds no memory is named, and can be set later", "[weights]") {
  const HostWeights weights;
  const float values[] = {1, 2};
  const detail::WeightSource source = {detail::weight_value("norm", f32, {2}), values};
  weights.device->limit = 0;
  CHECK_THROWS_WITH(weights.store->add(source, nullptr), ContainsSubstring("weight \"norm\": the allocator has no"));
  weights.device->limit = 1 << 10;
  weights.store->add(source, nullptr);
  CHECK(weights.store->find("norm") != nullptr);
}

TEST_CASE("weights that fail to settle are still whole", "[weights]") {
  const HostWeights weights;
  weights.set(values_of(projections("abc")));
  weights.device->limit = weights.device->held;
  CHECK_THROWS_WITH(weights.plan(projections("abc").graph()), ContainsSubstring("the allocator has no"));
  weights.device->limit *= 3;
  CHECK(check_plan(weights.plan(projections("abc").graph()), projections("abc")));
}

TEST_CASE("threads may plan on one store at once", "[weights]") {
  const HostWeights weights(GENERATE(false, true));
  weights.set(values_of(normed_layers(1, 1)));
  std::vector<std::future<SharedPlan>> threads;
  for (int batch = 1; batch <= 4; ++batch) {
    threads.push_back(
        std::async(std::launch::async, [&, batch] { return weights.plan(normed_layers(batch, batch).graph()); }));
  }
  for (int batch = 1; batch <= 4; ++batch) CHECK(check_plan(threads[batch - 1].get(), normed_layers(batch, batch)));
}

TEST_CASE("a weight that does not fit is refused by name", "[weights]") {
  const HostWeights weights;
  const float data[6] = {};
  const auto add = [&](const char* name, const Dims& dims, const void* address) {
    weights.store->add({detail::weight_value(name, f32, dims), address}, nullptr);
  };
  add("w", {2, 3}, data);
  add("empty", {0, 3}, nullptr);
  CHECK_THROWS_WITH(add("w", {2, 3}, data), "weight \"w\": it is set already");
  CHECK_THROWS_WITH(add("v", {2, 3}, nullptr), "weight \"v\": its address is null");
  CHECK_THROWS_WITH(add("v", {-2}, data), ContainsSubstring("\"v\": its dims [-2] are negative"));
  CHECK_THROWS_WITH(add("v", Dims(9, 1), data), ContainsSubstring("\"v\": it has rank 9"));
  CHECK_THROWS_WITH(weights.store->update({detail::weight_value("v", f32, {}), data}, nullptr),
                    "weight \"v\": there is none of that name");
  CHECK_THROWS_WITH(weights.store->update({detail::weight_value("w", f32, {3, 2}), data}, nullptr),
                    "weight \"w\": it is f32[2,3], not f32[3,2]");

  const auto refusal = [&](const Dim& rows, DataType type, bool writes) {
    Graph g;
    const Tensor w = g.tensor("w", {rows, 3}, {type});
    (writes ? g.assign(w, g.relu(w)) : g.relu(w).set_output());
    weights.plan(g);
  };
  CHECK_THROWS_WITH(refusal(3, f32, false), "tensor \"w\" f32[3,3]: the weight of that name is f32[2,3]");
  CHECK_THROWS_WITH(refusal(2, f16, false), "tensor \"w\" f16[2,3]: the weight of that name is f32[2,3]");
  CHECK_THROWS_WITH(refusal(2, f32, true), ContainsSubstring("it is written, so it cannot be a constant"));
}

TEST_CASE("a DLPack tensor may have any strides", "[weights]") {
  const HostWeights weights;
  float data[8] = {0, 1, 2, 3, 4, 5, 6, 7};
  std::int64_t shape[] = {2, 2};
  std::int64_t strides[] = {1, 4};
  DLTensor tensor{data, {kDLCPU, 0}, 2, detail::dlpack_type(f32), shape, strides, sizeof(float)};
  weights.store->add(detail::source_of("w", tensor), nullptr);
  Graph g;
  g.add(g.tensor("w", {2, 2}), g.tensor("x", {})).set_output().set_name("y");
  const SharedPlan plan = weights.plan(g);
  std::vector<float> y(4);
  alignas(16) const float zero = 0;
  plan.run({{"x", &zero}, {"y", y.data()}});
  CHECK(y == std::vector<float>{1, 5, 2, 6});
  strides[0] = 0;
  weights.store->update(detail::source_of("w", tensor), nullptr);
  plan.run({{"x", &zero}, {"y", y.data()}});
  CHECK(y == std::vector<float>{1, 5, 1, 5});

  CHECK_THROWS_WITH(detail::source_like(detail::weight_value("w", f16, {2, 2}), tensor),
                    "weight \"w\": it is f16[2,2], but its DLPack tensor is f32[2,2]");
  strides[0] = -1;
  CHECK_THROWS_WITH(detail::source_of("w", tensor), ContainsSubstring("the stride -1"));
  tensor.dtype.code = kDLComplex;
  CHECK_THROWS_WITH(detail::source_of("w", tensor), ContainsSubstring("unknown type"));
}

}  // namespace
}  // namespace weft::test
