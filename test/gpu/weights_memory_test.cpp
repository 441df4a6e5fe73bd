// The device memory that the weights of whole decoders take.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <functional>
#include <string>
#include <vector>

#include "gpu/block.hpp"
#include "support/scratch_folder.hpp"
#include "support/weight_cases.hpp"
#include "weft/convert.hpp"
#include "weft/safetensors.hpp"

namespace weft::test {
namespace {

/// A decoder of real size. All its tensors are views into one pool, so that they take little memory beside a `Weights`.
class LargeDecoder {
 public:
  explicit LargeDecoder(const DecoderShape& shape)
      : shape_(shape),
        graph_(decoder_case(shape, 4, 4).graph()),
        matrices_(detail::allocate({}, 2 * (shape.vocabulary * shape.width + 2 * period))),
        scales_(filled(f16, shape.width, [](std::int64_t) { return 1.0; })),
        turns_(filled(f32, 4 * shape.head, [](std::int64_t index) { return 0.7 - 0.001 * index; })),
        ids_(filled(i32, 4, [](std::int64_t index) { return 100.0 * index + 7; })) {
    Random random(0);
    const auto run =
        filled(f16, period, [&](std::int64_t) { return (2 * random.unit() - 1) / std::sqrt(shape.width); });
    for (std::int64_t done = 0; done < shape.vocabulary * shape.width + period; done += period)
      copy_async(static_cast<char*>(matrices_.get()) + 2 * done, run.get(), 2 * period, nullptr);
    detail::check(cudaDeviceSynchronize(), "fill the pool");
    for (const Tensor& input : graph_.inputs()) {
      if (graph_.hint(input).is_constant) tensors.push_back(input);
    }
  }

  /// Each version has other matrices.
  void* data(const Tensor& weight, int version) const {
    if (weight.rank() == 1) return scales_.get();
    const std::uint64_t offset = scramble(2 * detail::Access::id(weight) + version) % (period / 8);
    return static_cast<char*>(matrices_.get()) + 16 * offset;
  }

  void write_checkpoint(const std::string& path) const {
    std::string header;
    std::size_t end = 0;
    for (const Tensor& each : tensors) {
      header += detail::text(header.empty() ? "{\"" : ",\"", each.name(), R"(":{"dtype":"F16","shape":)", each.dims(),
                             ",\"data_offsets\":[", end, ',', end + each.size_in_bytes(), "]}");
      end += each.size_in_bytes();
    }
    const std::uint64_t length = header.size() + 1;
    std::ofstream file(path, std::ios::binary);
    file.write(reinterpret_cast<const char*>(&length), sizeof length) << header << '}';
    for (const Tensor& each : tensors) {
      std::vector<char> bytes(each.size_in_bytes());
      detail::check(cudaMemcpy(bytes.data(), data(each, 0), bytes.size(), cudaMemcpyDefault), "read a tensor");
      file.write(bytes.data(), std::ssize(bytes));
    }
    REQUIRE(file.flush().good());
  }

  /// Prefill, decode and verify.
  static std::vector<Plan> plans_on(const DecoderShape& shape, const Weights& weights) {
    std::vector<Plan> plans;
    for (const auto& [least, most] : {std::pair(1, 8192), {1, 1}, {4, 4}})
      plans.push_back(
          compile(decoder_case(shape, least, most).graph(), shared_context().handle(), {.constants = weights}));
    return plans;
  }

  /// Of a plan that has no constants, for 1 or 4 tokens.
  std::vector<float> expected_logits(std::int64_t tokens, int version) const {
    VariantPack pack;
    for (const Tensor& each : tensors) pack.set(each.name(), data(each, version));
    return logits(compile(decoder_case(shape_, tokens, tokens).graph(), shared_context().handle()), pack);
  }

  std::vector<float> logits(const Plan& plan, VariantPack pack = {}) const {
    const GuardedBlock workspace = make_workspace(plan.workspace_size());
    const GuardedBlock result(2 * shape_.vocabulary, 16);
    pack.set("ids", ids_.get()).set("cos", turns_.get()).set("sin", turns_.get()).set("logits", result.data());
    plan.execute(shared_context().handle(), pack, workspace.data());
    workspace.check_guards();
    std::vector<std::uint16_t> halves(shape_.vocabulary);
    detail::check(cudaMemcpy(halves.data(), result.data(), 2 * halves.size(), cudaMemcpyDefault), "read the logits");
    std::vector<float> floats(halves.size());
    convert_elements(f16, halves.data(), f32, floats.data(), floats.size());
    return floats;
  }

  std::vector<Tensor> tensors;  ///< Its weights.

 private:
  static constexpr std::int64_t period = 1000003;  // of the pool's values

  static detail::DeviceMemory filled(DataType type, std::int64_t count,
                                     const std::function<double(std::int64_t)>& value) {
    std::vector<std::byte> bytes(count * detail::element_bytes(type));
    for (std::int64_t index = 0; index < count; ++index) detail::store(type, bytes.data(), index, value(index));
    detail::DeviceMemory memory = detail::allocate({}, bytes.size());
    detail::check(cudaMemcpy(memory.get(), bytes.data(), bytes.size(), cudaMemcpyDefault), "fill a tensor");
    return memory;
  }

  DecoderShape shape_;
  TestGraph graph_;
  detail::DeviceMemory matrices_, scales_, turns_, ids_;
};

double relative_distance(const std::vector<float>& actual, const std::vector<float>& expected) {
  double errors = 0;
  double squares = 0;
  for (std::size_t index = 0; index < expected.size(); ++index) {
    errors += std::pow(actual[index] - expected[index], 2);
    squares += std::pow(expected[index], 2);
  }
  return std::sqrt(errors / squares);
}

// It reads the whole GPU's free memory, so it must have the GPU to itself.
TEST_CASE("prefill, decode and verify take 1.05 times the checkpoint, and one tensor more to load",
          "[weights][serving]") {
  require_gpu();
  const int variant = GENERATE(0, 1, 2);
  const bool is_from_file = variant == 2;
  DecoderShape shape = variant == 0 ? qwen_1_5b : qwen_0_5b;
  shape.is_transposed = variant == 1;
  const LargeDecoder decoder(shape);
  const ScratchFolder folder;
  if (is_from_file) decoder.write_checkpoint(folder / "model.safetensors");
  {  // The libraries keep the code that they load.
    DecoderShape shallow = shape;
    shallow.layers = 2;
    Weights few;
    for (const Tensor& input : decoder_case(shallow, 1, 1).graph().inputs()) {
      if (input.data_type() == f16) few.set(input, decoder.data(input, 0));
    }
    LargeDecoder::plans_on(shallow, few);
  }

  detail::check(cudaDeviceSynchronize(), "finish the warm-up");
  const std::int64_t before = free_device_bytes();
  std::int64_t peak = 0;
  const Allocator watching = {[&](std::size_t bytes) {
                                void* address = nullptr;
                                detail::check(cudaMalloc(&address, bytes), "allocate weights");
                                peak = std::max(peak, before - free_device_bytes());
                                return address;
                              },
                              [](void* address, std::size_t) { cudaFree(address); }};
  const auto start = std::chrono::steady_clock::now();
  Weights weights({.allocator = watching});
  if (is_from_file) weights.load(Safetensors(folder.path()));
  double checkpoint = 0;
  double largest = 0;
  for (const Tensor& each : decoder.tensors) {
    if (!is_from_file) weights.set(each.name(), f16, each.dims(), decoder.data(each, 0));
    checkpoint += static_cast<double>(each.size_in_bytes());
    largest = std::max(largest, static_cast<double>(each.size_in_bytes()));
  }
  const std::chrono::duration<double> loading = std::chrono::steady_clock::now() - start;
  const std::vector<Plan> plans = LargeDecoder::plans_on(shape, weights);
  detail::check(cudaDeviceSynchronize(), "finish compiling");
  const auto held = static_cast<double>(before - free_device_bytes());
  std::printf(
      "%d layers of %lld%s%s, %.0f MiB, loaded in %.2f s: %.4f times that with three plans (%.4f by its own count), "
      "%.4f at the peak; the largest tensor is %.4f\n",
      shape.layers, static_cast<long long>(shape.width), shape.is_transposed ? ", transposed" : "",
      is_from_file ? ", from a file" : "", checkpoint / (1 << 20), loading.count(), held / checkpoint,
      weights.size_in_bytes() / checkpoint, peak / checkpoint, largest / checkpoint);
  std::fflush(stdout);
  CHECK((checkpoint <= held && held <= 1.05 * checkpoint));
  CHECK(peak <= 1.05 * checkpoint + largest);

  std::vector<float> earlier;
  for (const int version : {0, 1}) {
    CAPTURE(version);
    for (const Tensor& each : decoder.tensors) {
      if (version > 0) weights.update(each.name(), decoder.data(each, version), shared_context().stream());
    }
    const std::vector<float> expected = decoder.expected_logits(4, version);
    CHECK(relative_distance(decoder.logits(plans[0].at({{"tokens", 4}})), expected) < 0.05);
    CHECK(relative_distance(decoder.logits(plans[1]), decoder.expected_logits(1, version)) < 0.05);
    CHECK(relative_distance(decoder.logits(plans[2]), expected) < 0.05);
    if (version > 0) CHECK(relative_distance(earlier, expected) > 0.5);
    earlier = expected;
  }
}

}  // namespace
}  // namespace weft::test
