// Each layout of checkpoint, through a `Weights`.
#include <catch2/catch_test_macros.hpp>
#include <map>
#include <string>

#include "gpu/device.hpp"
#include "weft/plan.hpp"
#include "weights/checkpoint_cases.hpp"

namespace weft::test {
namespace {

void run_probe(const Graph& graph, const Weights& weights, const LayerProbe::Addresses& addresses) {
  const Context& context = shared_context();
  const Plan plan = compile(graph, context.handle(), {.constants = weights});
  const auto bytes_of = [&](const std::string& name) { return graph.find(name).size_in_bytes(); };
  std::map<std::string, GuardedBlock> blocks;
  VariantPack pack;
  for (const auto& [name, address] : addresses) {
    const GuardedBlock& block = blocks.try_emplace(name, bytes_of(name), detail::default_alignment).first->second;
    copy_async(block.data(), address, bytes_of(name), context.stream());
    pack.set(name, block.data());
  }
  const GuardedBlock workspace = make_workspace(plan.workspace_size());
  plan.execute(context.handle(), pack, workspace.data());
  for (const auto& [name, address] : addresses)
    copy_async(address, blocks.at(name).data(), bytes_of(name), context.stream());
  detail::check(cudaStreamSynchronize(context.stream()), "wait for the plan");
  for (const auto& [name, block] : blocks) block.check_guards();
}

TEST_CASE("experts in each layout give their weights on the GPU", "[checkpoint]") {
  require_gpu();
  for (const auto& [name, layout] : tiny_layouts()) {
    INFO(name);
    TinyCheckpoint source;
    for (const char* expert : {"0.a", "0.b", "1.a", "1.b", "2.a", "2.b"}) source.add(expert, layout, 128, 192);
    const Weights weights;
    LayerProbe probe(Checkpoint(source.write(layout.config), weights), bf16);
    const auto run = [&](const LayerProbe::Addresses& addresses) { run_probe(probe.g, weights, addresses); };
    CHECK(probe.errors(probe.experts({"*.a", "*.b"}), {"*.a", "*.b"}, source, run) == 0);
  }
}

}  // namespace
}  // namespace weft::test
