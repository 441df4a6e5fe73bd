// Variant packs, as a caller of the reference meets them.
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <functional>

#include "core/check_error.hpp"
#include "weft/pack/interface.hpp"
#include "weft/reference.hpp"

namespace weft {
namespace {

using Floats = std::array<float, 4>;

/// y = -x
struct Negation {
  void run(const VariantPack& pack) const { reference::execute(g, pack); }

  /// Whether a run with `pack` fills `out` with the answer.
  bool works(const VariantPack& pack) {
    out = {};
    run(pack);
    return out == Floats{-1, -2, -3, -4};
  }

  DLTensor dlpack(float* data) { return {data, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, strides, 0}; }

  Graph g;
  Tensor x = g.tensor("x", {2, 2});
  Tensor y = g.mul(x, -1, {.name = "negate"}).set_output().set_name("y");
  alignas(16) Floats in = {1, 2, 3, 4};
  alignas(16) Floats out = {};
  alignas(16) float buffer[12] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
  std::int64_t shape[2] = {2, 2};
  std::int64_t strides[2] = {2, 1};
};

TEST_CASE_METHOD(Negation, "a key is a Tensor, a name or a port", "[pack]") {
  CHECK(works({{x, in.data()}, {y, out.data()}}));
  CHECK(works({{"x", std::as_const(in).data()}, {std::string("y"), static_cast<void*>(out.data())}}));
  CHECK(works({{"negate::a", in.data()}, {"negate::Y", out.data()}}));
  CHECK(works({{x, in.data()}, {"negate::a", in.data()}, {y, out.data()}}));
  CHECK(works(VariantPack().set(x, buffer + 4).set(y, out.data()).set(x, in.data())));
}

TEST_CASE_METHOD(Negation, "a bad key is refused", "[pack]") {
  const Tensor hidden = g.relu(x).set_name("hidden");
  CHECK_INVALID_ARGUMENT(R"(no tensor or port is named "z"; the graph has x, y)", run({{"z", buffer}}));
  CHECK_INVALID_ARGUMENT(R"(no tensor or port is named "negate::c")", run({{"negate::c", buffer}}));
  CHECK_INVALID_ARGUMENT("an empty Tensor or name", run({{Tensor(), buffer}}));
  CHECK_INVALID_ARGUMENT("an empty Tensor or name", run({{static_cast<const char*>(nullptr), buffer}}));
  CHECK_INVALID_ARGUMENT("a Tensor of another graph", run({{Graph().tensor("x", {2, 2}), buffer}}));
  CHECK_INVALID_ARGUMENT(R"("hidden" is in the variant pack, but is neither)", run({{hidden, buffer}}));
  CHECK_INVALID_ARGUMENT("two different addresses", run({{x, in.data()}, {"x", buffer}}));
  CHECK_INVALID_ARGUMENT(R"(port "negate::b" holds a number)", run({{"negate::b", buffer}}));

  const detail::Interface compiled(*detail::Access::state(g));
  CHECK_INVALID_ARGUMENT("added after the graph was compiled", compiled.resolve({{g.tanh(x), buffer}}, 0));
}

TEST_CASE_METHOD(Negation, "a pack must hold all that the outputs depend on, and no more", "[pack]") {
  CHECK_INVALID_ARGUMENT(R"(tensor "x" f32[2,2]: it is missing)", run({{y, out.data()}}));
  CHECK_INVALID_ARGUMENT(R"(tensor "y" f32[2,2]: it is missing)", run({{x, in.data()}}));
  CHECK_INVALID_ARGUMENT("its address is null", run({{x, nullptr}, {y, out.data()}}));
  CHECK_INVALID_ARGUMENT("read-only memory", run({{x, in.data()}, {y, std::as_const(out).data()}}));

  g.relu(g.tensor("unused", {2}));
  const Tensor empty = g.relu(g.tensor("empty", {0, 2})).set_output();
  CHECK(works({{x, in.data()}, {y, out.data()}}));
  CHECK(works({{x, in.data()}, {y, out.data()}, {"unused", out.data()}, {"empty", nullptr}, {empty, nullptr}}));
}

TEST_CASE_METHOD(Negation, "every form of DLPack tensor is read as one, and never as data", "[pack]") {
  DLTensor plain = dlpack(in.data());
  DLManagedTensor managed{plain, nullptr, nullptr};
  DLManagedTensorVersioned versioned{{DLPACK_MAJOR_VERSION, 0}, nullptr, nullptr, DLPACK_FLAG_BITMASK_READ_ONLY, plain};
  for (const VariantPack::Data& data : std::initializer_list<VariantPack::Data>{
           plain, &plain, &std::as_const(plain), managed, &managed, versioned, &versioned}) {
    CHECK(works({{x, data}, {y, dlpack(out.data())}}));
  }
  CHECK_INVALID_ARGUMENT("its address is null", run({{x, static_cast<DLTensor*>(nullptr)}}));
  CHECK_INVALID_ARGUMENT("read-only memory", run({{x, buffer}, {y, &versioned}}));
  versioned.version.major = 99;
  CHECK_INVALID_ARGUMENT("DLPack version 99", run({{x, &versioned}}));

  plain.strides = nullptr;
  plain.data = buffer;
  plain.byte_offset = 16;
  run({{x, plain}, {y, out.data()}});
  CHECK(out == Floats{-5, -6, -7, -8});
}

TEST_CASE_METHOD(Negation, "a DLPack tensor that differs from the declaration is refused", "[pack]") {
  const auto run_changed = [&](const std::function<void(DLTensor&)>& change) {
    DLTensor tensor = dlpack(in.data());
    change(tensor);
    run({{x, tensor}, {y, out.data()}});
  };
  std::int64_t other[] = {1, 4};
  CHECK_INVALID_ARGUMENT(R"(tensor "x" f32[2,2]: its DLPack tensor has type i32)",
                         run_changed([](DLTensor& t) { t.dtype.code = kDLInt; }));
  CHECK_INVALID_ARGUMENT("has type f16", run_changed([](DLTensor& t) { t.dtype.bits = 16; }));
  CHECK_INVALID_ARGUMENT("(code 2, 32 bits, 4 lanes)", run_changed([](DLTensor& t) { t.dtype.lanes = 4; }));
  CHECK_INVALID_ARGUMENT("has rank -1", run_changed([](DLTensor& t) { t.ndim = -1; }));
  CHECK_INVALID_ARGUMENT("has no shape", run_changed([](DLTensor& t) { t.shape = nullptr; }));
  CHECK_INVALID_ARGUMENT("has dims [1,4]", run_changed([&](DLTensor& t) { t.shape = other; }));
  CHECK_INVALID_ARGUMENT("has strides [1,4], not [2,1]", run_changed([&](DLTensor& t) { t.strides = other; }));
  CHECK_INVALID_ARGUMENT("is not on the host", run_changed([](DLTensor& t) { t.device.device_type = kDLCUDA; }));
  CHECK_INVALID_ARGUMENT("its address is null", run_changed([](DLTensor& t) { t.data = nullptr; }));
  CHECK_INVALID_ARGUMENT("not aligned", run_changed([](DLTensor& t) { t.byte_offset = 4; }));
}

TEST_CASE_METHOD(Negation, "for a GPU, only a scalar that is read may be on the host", "[pack]") {
  const Tensor factor = g.tensor("factor", {1, 1});
  const Tensor product = g.mul(factor, factor).set_output();
  const detail::Interface compiled(*detail::Access::state(g));
  DLTensor tensor = dlpack(in.data());
  CHECK_INVALID_ARGUMENT("is not on GPU 1", compiled.addresses_in({{x, tensor}}, 1));
  tensor.device = {kDLCUDA, 1};
  CHECK(compiled.addresses_in({{x, tensor}}, 1).front() == in.data());
  CHECK_INVALID_ARGUMENT("is not on GPU 0", compiled.addresses_in({{x, tensor}}, 0));
  shape[0] = shape[1] = 1;
  CHECK_NOTHROW(compiled.addresses_in({{factor, dlpack(buffer + 1)}}, 0));
  CHECK_INVALID_ARGUMENT("is not on GPU 0", compiled.addresses_in({{product, dlpack(buffer)}}, 0));
}

TEST_CASE_METHOD(Negation, "an address must be as aligned as its tensor declares", "[pack]") {
  const VariantPack pack = {{x, buffer + 1}, {y, out.data()}};
  CHECK_INVALID_ARGUMENT(R"(tensor "x" f32[2,2]: its address is not aligned to 16 bytes)", run(pack));
  x.set_alignment(8);
  CHECK_INVALID_ARGUMENT("not aligned to 8 bytes", run(pack));
  x.set_alignment(4);
  run(pack);
  CHECK(out == Floats{-2, -3, -4, -5});
}

TEST_CASE_METHOD(Negation, "outputs may interleave but share no element, while inputs may", "[pack]") {
  const Tensor twin = g.tensor("twin", {2, 2});
  const Tensor z = g.add(x, twin).set_output().set_name("z").set_stride({4, 2}).set_alignment(4);
  y.set_stride({4, 2});
  const auto run_with = [&](float* x_data, float* z_data) {
    run({{x, x_data}, {twin, x_data}, {y, buffer}, {z, z_data}});
  };
  CHECK_INVALID_ARGUMENT(R"(it is written, but shares memory with "x")", run_with(buffer + 4, buffer + 1));
  CHECK_INVALID_ARGUMENT(R"(shares memory with "z")", run_with(in.data(), buffer));
  CHECK_INVALID_ARGUMENT(R"(shares memory with "z")", run_with(in.data(), buffer + 2));
  run_with(in.data(), buffer + 1);
  CHECK(std::vector(buffer, buffer + 9) == std::vector<float>{-1, 2, -2, 4, -3, 6, -4, 8, 9});
}

TEST_CASE_METHOD(Negation, "an input that is updated goes by either tensor, and counts as written", "[pack]") {
  const Tensor total = g.tensor("total", {2, 2});
  const Tensor next = g.accumulate(total, x);
  CHECK(works({{x, in.data()}, {y, out.data()}, {total, buffer}}));
  CHECK(works({{x, in.data()}, {y, out.data()}, {next, buffer}}));
  CHECK(buffer[3] == 12);
  CHECK_INVALID_ARGUMENT("shares memory", run({{x, in.data()}, {y, out.data()}, {total, in.data()}}));
  CHECK_INVALID_ARGUMENT("read-only memory", run({{total, std::as_const(in).data()}}));
}

TEST_CASE("the stride of a size-1 dim means nothing", "[pack]") {
  Graph g;
  const Tensor x = g.tensor("x", {1, 2}, {.stride = {INT64_MAX, 2}});
  const Tensor y = g.mul(x, 10).set_output().set_stride({INT64_MIN, 2}).set_alignment(4);
  alignas(16) Floats memory = {1, 0, 2, 0};
  std::int64_t shape[] = {1, 2};
  std::int64_t strides[] = {-7, 2};
  const DLTensor tensor{memory.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, strides, 0};
  reference::execute(g, {{x, tensor}, {y, &memory[1]}});
  CHECK(memory == Floats{1, 10, 2, 20});
}

}  // namespace
}  // namespace weft
