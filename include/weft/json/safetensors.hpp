// Reading safetensors. A file is a 64-bit length, a JSON header of that length, and the tensors' bytes with no gaps.
#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/core/file.hpp"
#include "weft/core/mapped_file.hpp"
#include "weft/core/sort.hpp"
#include "weft/json/document.hpp"
#include "weft/weights/safetensors.hpp"

namespace weft {
namespace detail {

struct StoredType {
  std::string_view name;
  int bits;
  std::optional<DataType> type = {};
};

/// A tensor of any other type is listed too, but its size cannot be checked.
inline constexpr StoredType stored_types[] = {{"F16", 16, f16},
                                              {"BF16", 16, bf16},
                                              {"F32", 32, f32},
                                              {"F64", 64, f64},
                                              {"F8_E4M3", 8, f8_e4m3},
                                              {"F8_E5M2", 8, f8_e5m2},
                                              {"I8", 8, i8},
                                              {"I32", 32, i32},
                                              {"I64", 64, i64},
                                              {"BOOL", 8, boolean},
                                              {"U8", 8},
                                              {"I16", 16},
                                              {"U16", 16},
                                              {"U32", 32},
                                              {"U64", 64},
                                              {"C64", 64},
                                              {"F8_E8M0", 8},
                                              {"F6_E2M3", 6},
                                              {"F6_E3M2", 6},
                                              {"F4", 4}};

inline StoredTensor read_stored_tensor(const std::string& name, const JsonReader& in, std::span<const std::byte> data) {
  StoredTensor tensor{.name = name, .dtype = in["dtype"].string()};
  for (const JsonReader& dim : in["shape"].items()) tensor.dims.push_back(dim.integer(0));
  if (!within_limits(tensor.dims)) in["shape"].reject("it is too large");
  const std::vector<JsonReader> offsets = in["data_offsets"].items(2);
  if (offsets.size() != 2) in["data_offsets"].reject("it must have 2 entries");
  const std::int64_t start = offsets[0].integer(0);
  const std::int64_t stop = offsets[1].integer(0);
  if (stop < start) in.reject("its data ends before it starts");
  if (stop > std::ssize(data))
    in.reject("its data ends ", stop - std::ssize(data), " bytes past the file's end: is it cut short?");
  tensor.bytes = data.subspan(start, stop - start);
  for (const StoredType& known : stored_types) {
    if (known.name != tensor.dtype) continue;
    tensor.data_type = known.type;
    const std::int64_t bytes = ceil_div(element_count(tensor.dims) * known.bits, 8);
    if (bytes != stop - start) in.reject("it has ", stop - start, " bytes, but its type and shape take ", bytes);
  }
  return tensor;
}

/// In the order of their bytes.
inline std::vector<StoredTensor> read_safetensors(std::string_view file) {
  if (file.starts_with("version https://git-lfs")) fail(ErrorCode::format, "it is a Git LFS pointer, not the weights");
  std::uint64_t length = 0;
  if (file.size() >= sizeof length) std::memcpy(&length, file.data(), sizeof length);
  if (length == 0 || length > file.size() - sizeof length)
    fail(ErrorCode::format, "it is cut short, or is no safetensors file");
  const Json document = parse_document(file.substr(sizeof length, length));
  const JsonReader header(document);
  const auto data = std::as_bytes(std::span(file)).subspan(sizeof length + length);

  std::vector<StoredTensor> tensors;
  for (const std::string& name : header.keys()) {
    if (name != "__metadata__") tensors.push_back(read_stored_tensor(name, header[name], data));
  }
  sort_by(tensors, [](const StoredTensor& tensor) { return std::pair(tensor.bytes.data(), tensor.bytes.size()); });
  std::int64_t end = 0;
  for (const StoredTensor& tensor : tensors) {
    const std::int64_t offset = tensor.bytes.data() - data.data();
    if (offset < end)
      fail(ErrorCode::format, "tensor \"", tensor.name, "\" shares the data at offset ", offset, " with another");
    if (offset > end) break;
    end += std::ssize(tensor.bytes);
  }
  if (end < std::ssize(data)) fail(ErrorCode::format, "the data at offset ", end, " belongs to no tensor");
  return tensors;
}

struct Shards {
  std::set<std::string> paths;
  std::vector<std::string> tensors = {};  ///< That an index lists.
};

/// The files that make up a checkpoint.
inline Shards shards_of(std::string path) {
  struct stat status {};
  if (stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode)) {
    path += "/model.safetensors";
    const std::string index = path + ".index.json";
    if (stat(path.c_str(), &status) != 0 && stat(index.c_str(), &status) == 0) path = index;
  }
  if (!path.ends_with(".json")) return {{path}};
  return parse_file(path, max_file_bytes, [&](std::string_view source) {
    const Json document = parse_document(source);
    const JsonReader map = JsonReader(document)["weight_map"];
    Shards shards{{}, map.keys()};
    for (const std::string& name : shards.tensors) {
      const std::string shard = map[name].string();
      if (shard.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
        map[name].reject("the shard \"", shard, "\" is not in the index's folder");
      }
      shards.paths.insert(path.substr(0, path.rfind('/') + 1) + shard);
    }
    return shards;
  });
}

}  // namespace detail

// NOLINTNEXTLINE(misc-definitions-in-headers): it is inline unless a single source file includes this header.
WEFT_ENTRY Safetensors::Safetensors(const std::string& path) {
  using namespace detail;
  auto contents = std::make_shared<Contents>();
  const Shards shards = shards_of(path);
  for (const std::string& shard : shards.paths) {
    const MappedFile file = MappedFile::of(shard);
    contents->files.push_back(file.owner);
    naming_file(shard, [&] {
      for (StoredTensor& tensor : read_safetensors(file.bytes)) {
        if (!contents->positions.emplace(tensor.name, contents->tensors.size()).second) {
          fail(ErrorCode::format, "tensor \"", tensor.name, "\": another shard has it too");
        }
        tensor.file = shard;
        contents->tensors.push_back(std::move(tensor));
      }
    });
  }
  for (const std::string& name : shards.tensors) {
    if (!contents->positions.contains(name)) fail(ErrorCode::format, path, ": no shard has tensor \"", name, '"');
  }
  contents_ = std::move(contents);
}

}  // namespace weft
