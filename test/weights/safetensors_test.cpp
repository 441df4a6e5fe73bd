// Reading checkpoints, whole and damaged, and loading them.
#include "weft/safetensors.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdint>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "support/host_weights.hpp"
#include "support/scratch_folder.hpp"
#include "weft/core/file.hpp"
#include "weft/weights/sources.hpp"

namespace weft::test {
namespace {

using Catch::Matchers::ContainsSubstring;

struct CheckpointFolder {
  std::string write(const std::string& name, const std::string& bytes) const {
    detail::write_file(folder / name, bytes);
    return folder / name;
  }

  static std::string file(const std::string& described, const std::string& contents) {
    const std::uint64_t length = described.size();
    return std::string(reinterpret_cast<const char*>(&length), sizeof length) + described + contents;
  }

  Safetensors read(const std::string& bytes) const { return Safetensors(write("model.safetensors", bytes)); }

  ScratchFolder folder;
  nlohmann::json header = nlohmann::json::parse(R"({"__metadata__": {"format": "pt"},
      "packed": {"dtype": "U8", "shape": [3], "data_offsets": [0, 3]},
      "a": {"dtype": "F32", "shape": [2], "data_offsets": [3, 11]},
      "empty": {"dtype": "F8_E4M3", "shape": [0, 4], "data_offsets": [11, 11]},
      "b": {"dtype": "I32", "shape": [], "data_offsets": [11, 15]}})");
  std::string data = std::string("xyz\0\0\x80\x3f\0\0\x20\xc0\x07\0\0\0", 15);  // a is {1, -2.5}, and b is 7
  std::string whole = file(header.dump() + "  ", data);
};

std::string letters_of(const StoredTensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()};
}

TEST_CASE_METHOD(CheckpointFolder, "a checkpoint lists every tensor as it is stored", "[safetensors]") {
  const Safetensors checkpoint = read(whole);
  std::string listed;
  for (const StoredTensor& each : checkpoint.tensors())
    listed += detail::text(each.name, ' ', each.dtype, each.dims, ' ');
  CHECK(listed == "packed U8[3] a F32[2] empty F8_E4M3[0,4] b I32[] ");
  CHECK((letters_of(*checkpoint.find("packed")) == "xyz" && !checkpoint.find("packed")->data_type));
  CHECK((checkpoint.find("empty")->data_type == f8_e4m3 && checkpoint.find("c") == nullptr));
  CHECK(Safetensors(folder.path()).tensors().size() == 4);

  header["packed"]["dtype"] = "F3";
  CHECK(read(file(header.dump(), data)).find("packed")->dtype == "F3");
  CHECK(letters_of(*checkpoint.find("packed")) == "xyz");  // its file has been replaced
  CHECK(Safetensors(WEFT_TEST_DATA "/constants_v1").find("wide")->dims == Dims{3, 2});
}

TEST_CASE_METHOD(CheckpointFolder, "a damaged safetensors file is refused", "[safetensors]") {
  CHECK_THROWS_WITH(Safetensors(folder.path()), ContainsSubstring("model.safetensors\": No such file"));
  for (std::size_t size = 0; size < whole.size(); ++size)
    CHECK_THROWS_WITH(read(whole.substr(0, size)), ContainsSubstring("cut short") && ContainsSubstring(folder.path()));
  CHECK_THROWS_WITH(read(whole + 'x'), ContainsSubstring("offset 15 belongs to no tensor"));
  CHECK_THROWS_WITH(read(std::string(20, '\xFF')), ContainsSubstring("no safetensors file"));
  CHECK_THROWS_WITH(read("version https://git-lfs.github.com/spec/v1\n"), ContainsSubstring("Git LFS"));
  CHECK_THROWS_WITH(read(file("{\"a\"", data)), ContainsSubstring("parse error"));
  CHECK_THROWS_WITH(read(file("[]", data)), ContainsSubstring("it must be an object"));
  CHECK_THROWS_WITH(read(file(R"({"a": 1, "a": 2})", "")), ContainsSubstring("the same key twice"));
  for (const auto& [patch, message] : std::vector<std::pair<const char*, const char*>>{
           {R"({"a": {"dtype": "F16"}})", "$.a: it has 8 bytes, but its type and shape take 4"},
           {R"({"a": {"dtype": null}})", R"($.a: the key "dtype" is missing)"},
           {R"({"a": {"shape": [-2]}})", "$.a.shape[0]: it must be from 0"},
           {R"({"a": {"shape": [4294967296, 4294967296, 2]}})", "$.a.shape: it is too large"},
           {R"({"a": {"data_offsets": [3]}})", "it must have 2 entries"},
           {R"({"a": {"data_offsets": [11, 3]}})", "ends before it starts"},
           {R"({"a": {"data_offsets": [4, 12]}})", "offset 3 belongs to no tensor"},
           {R"({"b": {"data_offsets": [4, 8]}})", R"(tensor "b" shares the data at offset 4)"}}) {
    nlohmann::json patched = header;
    patched.merge_patch(nlohmann::json::parse(patch));
    CHECK_THROWS_WITH(read(file(patched.dump(), data)), ContainsSubstring(message));
  }
}

TEST_CASE_METHOD(CheckpointFolder, "shards are read through their index", "[safetensors]") {
  const auto write_shard = [&](const std::string& shard, const std::string& name, const std::string& bytes) {
    write(shard, file("{\"" + name + R"(": {"dtype": "F16", "shape": [1], "data_offsets": [0, 2]}})", bytes));
  };
  const std::string index = write("model.safetensors.index.json", R"({"weight_map": {"a": "one", "b": "two"}})");
  write_shard("one", "a", "AA");
  CHECK_THROWS_WITH(Safetensors(folder.path()), ContainsSubstring("two\": No such file"));
  write_shard("two", "a", "BB");
  CHECK_THROWS_WITH(Safetensors(folder.path()), ContainsSubstring("another shard has it too"));
  write_shard("two", "c", "BB");
  CHECK_THROWS_WITH(Safetensors(folder.path()), ContainsSubstring("no shard has tensor \"b\""));
  write_shard("two", "b", "BB");
  for (const std::string& path : {folder.path(), index}) {
    const Safetensors checkpoint(path);
    CHECK(letters_of(*checkpoint.find("a")) + letters_of(*checkpoint.find("b")) == "AABB");
    CHECK(checkpoint.find("b")->file == folder / "two");
  }
  write("model.safetensors.index.json",
        "\xEF\xBB\xBF{\r\n\"metadata\": {\"total_size\": 4},\r\n\"weight_map\": {\"b\": \"two\", \"a\": \"one\"}}\r\n");
  CHECK(Safetensors(index).tensors().size() == 2);
  write("model.safetensors.index.json", R"({"weight_map": {"a": "../one"}})");
  CHECK_THROWS_WITH(Safetensors(folder.path()), ContainsSubstring("not in the index's folder"));
}

TEST_CASE_METHOD(CheckpointFolder, "loading converts floats and renames, or adds nothing", "[safetensors]") {
  detail::WeightStore store(std::make_shared<HostWeightDevice>(), false);
  const Safetensors checkpoint = read(whole);
  const auto load = [&](const LoadOptions& options) { detail::load_checkpoint(store, checkpoint, options); };
  const auto renamed = [](const std::string& name) { return name == "packed" ? "" : "model." + name; };
  CHECK_THROWS_WITH(load({}), ContainsSubstring("\"packed\": graphs have no type U8"));
  CHECK_THROWS_WITH(load({.data_type = i32, .rename = renamed}), ContainsSubstring("not as i32"));
  CHECK_THROWS_WITH(load({.rename = [](const std::string& name) { return name.size() == 1 ? "both" : ""; }}),
                    "weight \"both\": two tensors are renamed to it");
  CHECK(store.weights().empty());

  load({.data_type = f64, .rename = renamed});
  CHECK(store.weights().size() == 3);
  CHECK((store.find("model.a")->value.type == f64 && store.find("model.empty")->value.type == f8_e4m3));
  CHECK(static_cast<const double*>(store.find("model.a")->memory.get())[1] == -2.5);
  CHECK(*static_cast<const std::int32_t*>(store.find("model.b")->memory.get()) == 7);
  CHECK_THROWS_WITH(load({.rename = renamed}), "weight \"model.a\": it is set already");
}

}  // namespace
}  // namespace weft::test
