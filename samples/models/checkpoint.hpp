// A model's weights, from one safetensors file or from several with an index.
// Such a file is a 64-bit length, a JSON header of that length, and the tensors' bytes with no gap between them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <weft/weft.hpp>

#include "files.hpp"

namespace models {

/// The elements of a stored tensor, in row-major order and at any alignment.
struct Elements {
  weft::DataType type;
  const char* data;
  std::size_t count;
};

class Checkpoint {
 public:
  explicit Checkpoint(const Path& folder) : folder_(folder) {
    const Path single = folder / "model.safetensors";
    const Path index = folder / "model.safetensors.index.json";
    if (exists(single) || !exists(index)) {
      add_file(single);
      return;
    }
    const Json json = read_json(index);
    for (const std::string& shard : reading(index.string(), [&] { return shards_in(json); })) add_file(folder / shard);
  }

  bool has(const std::string& name) const { return entries_.contains(name); }

  /// A tensor of floats, which must have these dims.
  Elements read(const std::string& name, const weft::Dims& dims) {
    static const std::map<std::string, weft::DataType> floats = {
        {"F16", weft::f16}, {"BF16", weft::bf16}, {"F32", weft::f32}, {"F64", weft::f64}};
    if (!has(name)) fail(folder_.string(), ": the config asks for tensor \"", name, "\", which the weights lack");
    Entry& entry = entries_.at(name);
    return reading(entry.file + ": tensor \"" + name + '"', [&] {
      if (!floats.contains(entry.type)) fail("its type is ", entry.type, ", not F16, BF16, F32 or F64");
      if (entry.dims != dims) fail("it is ", Json(entry.dims), ", but the config asks for ", Json(dims));
      const weft::DataType type = floats.at(entry.type);
      const std::size_t width = size_in_bits(type) / 8;
      if (entry.bytes.size() != entry.count * width) {
        fail("it has ", entry.bytes.size(), " bytes, but its type and shape take ", entry.count * width);
      }
      entry.is_used = true;
      return Elements{type, entry.bytes.data(), entry.count};
    });
  }

  /// Whether both are there, with the same type, shape and bytes.
  bool are_equal(const std::string& first, const std::string& second) const {
    if (!has(first) || !has(second)) return false;
    const Entry& a = entries_.at(first);
    const Entry& b = entries_.at(second);
    return a.type == b.type && a.dims == b.dims && a.bytes == b.bytes;
  }

  /// Marks the tensors whose names end so as known, though the model does not need them.
  void ignore(std::string_view suffix) {
    for (auto& [name, entry] : entries_) entry.is_used = entry.is_used || name.ends_with(suffix);
  }

  /// A tensor that is left over, such as another layer's, means that the config describes a different model.
  void require_all_used() const {
    for (const auto& [name, entry] : entries_) {
      if (!entry.is_used) fail(entry.file, ": the config has no use for tensor \"", name, '"');
    }
  }

 private:
  struct Entry {
    std::string file;
    std::string type;
    weft::Dims dims = {};
    std::size_t count = 1;
    std::string_view bytes = {};
    bool is_used = false;
  };

  static std::set<std::string> shards_in(const Json& index) {
    std::set<std::string> shards;
    for (const Json& value : index.at("weight_map")) {
      const auto shard = value.get<std::string>();
      if (shard.find('/') != std::string::npos) fail("the shard ", value, " is not in the model's folder");
      shards.insert(shard);
    }
    return shards;
  }

  void add_file(const Path& path) {
    const std::string_view bytes = files_.emplace_back(path).bytes();
    reading(path.string(), [&] {
      if (bytes.starts_with("version https://git-lfs")) fail("it is a Git LFS pointer, not the weights");
      std::uint64_t length = 0;
      if (bytes.size() >= sizeof(length)) std::memcpy(&length, bytes.data(), sizeof(length));
      if (length == 0 || length > bytes.size() - sizeof(length)) fail("it is cut short, or is no safetensors file");
      Json header = reading("its header", [&] { return parse_object(bytes.substr(sizeof(length), length)); });
      header.erase("__metadata__");
      add_tensors(path, header, bytes.substr(sizeof(length) + length));
    });
  }

  void add_tensors(const Path& path, const Json& header, std::string_view data) {
    std::vector<std::pair<std::size_t, std::size_t>> spans;  // offsets and sizes
    for (const auto& item : header.items()) {
      reading("tensor \"" + item.key() + '"', [&] {
        const Entry entry = parse_entry(path, item.value(), data);
        if (!entries_.emplace(item.key(), entry).second) fail("another shard has it too");
        spans.emplace_back(entry.bytes.data() - data.data(), entry.bytes.size());
      });
    }
    std::sort(spans.begin(), spans.end());
    spans.emplace_back(data.size(), 0);
    std::size_t end = 0;
    for (const auto& [offset, size] : spans) {
      if (offset < end) fail("two tensors share the data at offset ", offset);
      if (offset > end) fail("the data at offset ", end, " belongs to no tensor");
      end += size;
    }
  }

  static Entry parse_entry(const Path& path, const Json& json, std::string_view data) {
    constexpr std::int64_t limit = std::int64_t{1} << 48;
    Entry entry{path.string(), json.at("dtype").get<std::string>()};
    for (const Json& dim : json.at("shape")) {
      const std::int64_t size = entry.dims.emplace_back(natural(dim, limit));
      if (size > 0 && entry.count > static_cast<std::size_t>(limit / size)) fail("its shape is too large");
      entry.count *= size;
    }
    const std::size_t start = natural(json.at("data_offsets").at(0), limit);
    const std::size_t stop = natural(json.at("data_offsets").at(1), limit);
    if (stop < start) fail("its data ends before it starts");
    if (stop > data.size()) fail("its data ends ", stop - data.size(), " bytes past the file's end: is it cut short?");
    entry.bytes = data.substr(start, stop - start);
    return entry;
  }

  Path folder_;
  std::vector<MappedFile> files_;
  std::map<std::string, Entry> entries_;
};

}  // namespace models
