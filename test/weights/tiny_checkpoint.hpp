// Writes seeded layers in each published layout, element by element, and keeps the values that they stand for.
#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "support/random.hpp"
#include "support/scratch_folder.hpp"
#include "weft/checkpoint.hpp"
#include "weft/core/element.hpp"
#include "weft/core/file.hpp"

namespace weft::test {

struct TinyLayout {
  enum Kind { floats, fp8, int8, packed, awq, gptq, gptq_v2, nvfp4, mxfp4 };

  Kind kind;
  std::string config = "null";
  std::int64_t block_rows = 1;  ///< Both are 0 for a whole axis.
  std::int64_t block_columns = 0;
  bool has_zero_points = false;
  bool is_shuffled = false;
  bool has_input_scale = false;
  std::string scale_name = ".weight_scale";
};

class TinyCheckpoint {
 public:
  struct Stored {
    std::string dtype;
    Dims dims;
    std::string bytes;
  };

  struct Layer {
    std::vector<std::vector<double>> weight;
    std::vector<double> bias;
  };

  void add(const std::string& name, const TinyLayout& layout, std::int64_t out, std::int64_t in, bool has_bias = true) {
    using enum TinyLayout::Kind;
    const TinyLayout::Kind kind = layout.kind;
    const bool is_transposed = kind == awq || kind == gptq || kind == gptq_v2;
    const std::int64_t height = layout.block_rows > 0 ? layout.block_rows : out;
    const std::int64_t width = layout.block_columns > 0 ? layout.block_columns : in;
    const std::int64_t groups = detail::ceil_div(in, width);
    std::vector<std::int64_t> group_of(in);
    for (std::int64_t k = 0; k < in; ++k) group_of[k] = k / width;
    if (layout.is_shuffled) {
      Random(in).shuffle(group_of);
      void* indices = tensor(name + (kind == packed ? ".weight_g_idx" : ".g_idx"), "I32", {in});
      for (std::int64_t k = 0; k < in; ++k) detail::store(i32, indices, k, group_of[k]);
    }

    const std::int64_t bands = detail::ceil_div(out, height);
    std::vector<double> scales(bands * groups, 1);
    std::vector<int> zeros(bands * groups, 8);
    for (std::int64_t at = 0; kind != floats && at < bands * groups; ++at) {
      const std::int64_t n = at / groups;
      const std::int64_t group = at % groups;
      const int step = random_.below(8);
      scales[at] = kind == mxfp4 ? std::ldexp(1, -step) : (8 + step) / 64.0;
      if (is_transposed) {
        detail::store(f16, tensor(name + ".scales", "F16", {groups, out}), group * out + n, scales[at]);
      } else if (kind == mxfp4) {
        detail::write_as<std::uint8_t>(tensor(name + layout.scale_name, "U8", {out, groups}), at, 127 - step);
      } else {
        void* stored = tensor(name + layout.scale_name, kind == nvfp4 ? "F8_E4M3" : "BF16", {bands, groups});
        detail::store(kind == nvfp4 ? f8_e4m3 : bf16, stored, at, scales[at]);
      }
      if (layout.has_zero_points) zeros[at] = random_.below(16);
      if (is_transposed) {
        set_nibble(tensor(name + ".qzeros", "I32", {groups, out / 8}), group * out + (kind == awq ? awq_place(n) : n),
                   (zeros[at] + (kind == gptq ? 15 : 0)) % 16);
      } else if (layout.has_zero_points) {
        void* stored = tensor(name + ".weight_zero_point", "I32", {detail::ceil_div(out, 8), groups});
        set_nibble(stored, (n / 8 * groups + group) * 8 + n % 8, zeros[at]);
      }
    }
    const double whole = kind == nvfp4 ? 1 << (1 + random_.below(4)) : 1;
    if (kind == nvfp4) detail::store(f32, tensor(name + ".weight_global_scale", "F32", {1}), 0, whole);
    if (layout.has_input_scale) detail::store(f32, tensor(name + ".input_scale", "F32", {}), 0, 0.25);

    const bool is_fp4 = kind == nvfp4 || kind == mxfp4;
    void* data = kind == awq      ? tensor(name + ".qweight", "I32", {in, out / 8})
                 : is_transposed  ? tensor(name + ".qweight", "I32", {in / 8, out})
                 : kind == packed ? tensor(name + ".weight_packed", "I32", {out, in / 8})
                 : is_fp4         ? tensor(name + ".weight_packed", "U8", {out, in / 2})
                                  : tensor(name + ".weight",
                                   kind == fp8    ? "F8_E4M3"
                                           : kind == int8 ? "I8"
                                                          : "BF16",
                                           {out, in});
    Layer& layer = layers[name] = {{static_cast<std::size_t>(out), std::vector<double>(in)}, std::vector<double>(out)};
    for (std::int64_t n = 0; n < out; ++n) {
      for (std::int64_t k = 0; k < in; ++k) {
        constexpr double e2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
        const std::int64_t block = n / height * groups + group_of[k];
        const int code = random_.below(16);
        const double value = is_fp4 ? e2m1[code % 8] * (code < 8 ? 1 : -1) : code - zeros[block];
        layer.weight[n][k] = value * scales[block] / whole;
        if (kind <= int8) {
          detail::store(kind == fp8 ? f8_e4m3 : kind == int8 ? i8 : bf16, data, n * in + k, value);
        } else if (is_transposed) {
          set_nibble(data, kind == awq ? k * out + awq_place(n) : (k / 8 * out + n) * 8 + k % 8, code);
        } else {
          set_nibble(data, n * in + k, code);
        }
      }
      if (!has_bias) continue;
      layer.bias[n] = random_.below(8) / 4.0;
      detail::store(f16, tensor(name + ".bias", "F16", {out}), n, layer.bias[n]);
    }
  }

  /// Writes two shards, and returns their folder.
  const std::string& write(const std::string& config) const {
    nlohmann::json index;
    for (const int shard : {0, 1}) {
      const std::string file = detail::text("part-", shard, ".safetensors");
      nlohmann::json header = nlohmann::json::object();
      std::string data;
      int number = 0;
      for (const auto& [name, stored] : tensors) {
        if (number++ % 2 != shard) continue;
        const std::size_t end = data.size() + stored.bytes.size();
        header[name] = {{"dtype", stored.dtype}, {"shape", stored.dims}, {"data_offsets", {data.size(), end}}};
        index["weight_map"][name] = file;
        data += stored.bytes;
      }
      const std::uint64_t length = header.dump().size();
      std::string bytes(reinterpret_cast<const char*>(&length), sizeof length);
      detail::write_file(folder_ / file, bytes.append(header.dump()).append(data));
    }
    detail::write_file(folder_ / "model.safetensors.index.json", index.dump());
    detail::write_file(folder_ / "config.json", R"({"quantization_config": )" + config + '}');
    return folder_.path();
  }

  /// It starts as zeros.
  void* tensor(const std::string& name, const std::string& dtype, const Dims& dims) {
    if (!tensors.contains(name)) {
      const int bytes = dtype.ends_with("32") ? 4 : dtype.ends_with("16") ? 2 : 1;
      tensors[name] = {dtype, dims, std::string(detail::element_count(dims) * bytes, '\0')};
    }
    return tensors[name].bytes.data();
  }

  std::map<std::string, Stored> tensors;
  std::map<std::string, Layer> layers;

 private:
  /// The even outputs come first in a word.
  static std::int64_t awq_place(std::int64_t n) { return n / 8 * 8 + n % 2 * 4 + n % 8 / 2; }

  static void set_nibble(void* data, std::int64_t index, int code) {
    static_cast<std::uint8_t*>(data)[index / 2] |= code << (index % 2 * 4);
  }

  ScratchFolder folder_;
  Random random_{1};
};

}  // namespace weft::test
