// Joins a checkpoint's layers into the tensors that one matmul reads: side by side, and expert upon expert.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "weft/checkpoint/layouts.hpp"
#include "weft/convert.hpp"
#include "weft/core/parallel.hpp"

namespace weft::detail {

/// A weight whose values are not read until they are asked for, which must be while its checkpoint lives.
struct LazyWeight {
  std::string name = {};
  DataType type = i8;
  Dims dims = {};
  std::function<void(std::byte*)> write = {};

  explicit operator bool() const { return write != nullptr; }
  std::size_t size_in_bytes() const { return element_count(dims) * element_bytes(type); }

  /// Dense, in row-major order.
  std::unique_ptr<std::byte[]> values() const {
    auto bytes = within_memory([&] { return std::make_unique_for_overwrite<std::byte[]>(size_in_bytes()); },
                               "the weight \"", name, '"');
    write(bytes.get());
    return bytes;
  }
};

struct JoinedLayer {
  std::string name;
  LayerForm form;
  LayerInputs<LazyWeight> weights = {};
};

class CheckpointReader {
 public:
  explicit CheckpointReader(const std::string& folder)
      : config_(read_quantization_config(folder + "/config.json")), tensors_(folder) {}

  const StoredTensors& tensors() const { return tensors_; }

  LazyWeight tensor(const std::string& name, std::optional<DataType> type) {
    if (type) require_floats(name, *type);
    const StoredTensor& stored = tensors_.take(name, type ? StoredTensors::floats : "");
    if (!stored.data_type) reject_stored(ErrorCode::unsupported, stored, "graphs have no type ", stored.dtype);
    const DataType target = type.value_or(*stored.data_type);
    return {name, target, stored.dims, [&stored, target](std::byte* values) {
              convert_elements(*stored.data_type, stored.bytes.data(), target, values, element_count(stored.dims));
            }};
  }

  /// For activations of `type`, and with a count of `experts` if the layers have them. Their results are in order.
  std::vector<JoinedLayer> layers(const std::vector<std::string>& names, DataType type,
                                  std::optional<std::int64_t> experts = {}) {
    if (names.empty()) fail(ErrorCode::invalid_argument, tensors_.folder(), ": no layer is named");
    std::vector<Part> parts;
    for (const std::string& name : names) {
      require_floats(name, type);
      if (experts) {
        read_experts(name, type, *experts, parts);
      } else {
        parts.push_back({name, {LinearReader(tensors_, name, type).read(config_)}});
      }
    }
    std::vector<JoinedLayer> found;
    for (auto first = parts.begin(), last = first; first != parts.end(); first = last) {
      for (++last; last != parts.end() && can_follow(last[-1], *last, parts.size(), experts.has_value());) ++last;
      found.push_back(join({first, last}, experts.has_value()));
    }
    return found;
  }

 private:
  /// What gives one result: a layer, or one for each expert.
  struct Part {
    std::string name;
    std::vector<StoredLinear> layers = {};
  };

  static void require_floats(const std::string& name, DataType type) {
    if (is_wide_float(type)) return;
    fail(ErrorCode::invalid_argument, '"', name, "\" can be read for f16, bf16, f32 or f64, not for ", type);
  }

  void read_experts(const std::string& name, DataType type, std::int64_t experts, std::vector<Part>& parts) {
    const auto reject = [&](ErrorCode code, const auto&... cause) {
      fail(code, tensors_.folder(), ": experts \"", name, "\": ", cause...);
    };
    if (experts < 1) reject(ErrorCode::invalid_argument, "the counts must be [experts], with at least one");
    const std::size_t star = name.find('*');
    if (star == std::string::npos) {
      if (!config_.others || config_.others->packing != QuantizationScheme::Packing::gpt_oss) {
        reject(ErrorCode::unsupported, "the name needs a \"*\" for the expert's number, unless they are in \"mxfp4\"");
      }
      const int step = name.ends_with("gate_up_proj") ? 2 : 1;  // their rows alternate
      for (int first = 0; first < step; ++first) {
        Part& part = parts.emplace_back(Part{step == 1 ? name : name + (first == 0 ? ".gate" : ".up")});
        for (std::int64_t expert = 0; expert < experts; ++expert) {
          part.layers.push_back(LinearReader(tensors_, name, type).read_gpt_oss(expert, experts, first, step));
        }
      }
      return;
    }
    const auto name_of = [&](std::int64_t expert) { return text(name.substr(0, star), expert, name.substr(star + 1)); };
    for (const char* suffix : {".weight", ".qweight", ".weight_packed"}) {
      if (tensors_.has(name_of(experts) + suffix)) reject(ErrorCode::invalid_argument, "there are over ", experts);
    }
    std::vector<StoredLinear>& layers = parts.emplace_back(Part{name}).layers;
    for (std::int64_t expert = 0; expert < experts; ++expert) {
      layers.push_back(LinearReader(tensors_, name_of(expert), type).read(config_));
      if (layers.back().order != layers.front().order) reject(ErrorCode::unsupported, "each has a g_idx of its own");
      if (!are_alike(layers.front(), layers.back()) || layers.front().data.rows != layers.back().data.rows) {
        reject(ErrorCode::unsupported, "expert ", expert, " differs from the first in its size, scheme or bias");
      }
    }
  }

  static bool are_alike(const StoredLinear& a, const StoredLinear& b) {
    const auto alike = [&](LazyMatrix StoredLinear::*matrix) {
      return (a.*matrix).type == (b.*matrix).type && (a.*matrix).columns == (b.*matrix).columns;
    };
    return a.form == b.form && a.order == b.order && a.input_scale.has_value() == b.input_scale.has_value() &&
           alike(&StoredLinear::data) && alike(&StoredLinear::scales) && alike(&StoredLinear::zero_points) &&
           alike(&StoredLinear::bias);
  }

  /// The planner itself merges dense layers of floats. With output scales it pairs gate and up only as two matmuls.
  static bool can_follow(const Part& before, const Part& after, std::size_t count, bool has_experts) {
    const StoredLinear& a = before.layers.front();
    const StoredLinear& b = after.layers.front();
    if ((!a.scales && !has_experts) || (a.output_scales && count == 2)) return false;
    return are_alike(a, b) && (has_experts || a.input_scale == b.input_scale) &&
           (a.form.block.empty() || a.data.rows % a.form.block[0] == 0);
  }

  static JoinedLayer join(std::span<const Part> parts, bool has_experts) {
    const StoredLinear& first = parts.front().layers.front();
    JoinedLayer layer{"", first.form};
    float input_scale = 0;  // Experts share the largest.
    for (const Part& part : parts) {
      layer.name += (layer.name.empty() ? "" : "+") + part.name;
      layer.form.widths.push_back(part.layers.front().data.rows);
      for (const StoredLinear& each : part.layers) input_scale = std::max(input_scale, each.input_scale.value_or(0));
    }
    const auto stack = [&](const char* suffix, LazyMatrix StoredLinear::*member, bool is_vector, bool may_pad = false) {
      if (!(first.*member)) return LazyWeight();
      std::vector<LazyMatrix> matrices;
      for (std::size_t expert = 0; expert < parts.front().layers.size(); ++expert) {
        for (const Part& part : parts) matrices.push_back(part.layers[expert].*member);
      }
      // The kernels for 4 bits read aligned rows in vectors, which is worth a thirtieth of the data.
      const int bytes = element_bytes(matrices.front().type);
      const std::int64_t columns = matrices.front().columns;
      const std::int64_t padded = round_up(columns, default_alignment / bytes);
      const bool pads =
          may_pad && first.form.format && columns > 1 && (padded - columns) * bytes <= first.data.columns / 30;
      Dims dims = {0};
      for (const Part& part : parts) dims[0] += (part.layers.front().*member).rows;
      if (!is_vector) dims.push_back(pads ? padded : columns);
      if (has_experts) dims.insert(dims.begin(), std::ssize(parts.front().layers));
      return LazyWeight{layer.name + suffix, matrices.front().type, dims,
                        [matrices, pitch = (pads ? padded : columns) * bytes](std::byte* values) {
                          write_stacked(matrices, values, pitch);
                        }};
    };
    // Floats keep their stored names, so that a tied embedding is held once.
    layer.weights = {.data = stack(first.scales ? "/data" : ".weight", &StoredLinear::data, false),
                     .scales = stack("/scales", &StoredLinear::scales, false, true),
                     .zero_points = stack("/zero_points", &StoredLinear::zero_points, false, true),
                     .output_scales = stack("/output_scales", &StoredLinear::output_scales, true),
                     .bias = stack(".bias", &StoredLinear::bias, true)};
    if (!first.order.empty()) {
      layer.weights.order = {
          layer.name + "/order", i32, {std::ssize(first.order)}, [order = first.order](std::byte* values) {
            std::memcpy(values, order.data(), order.size() * sizeof order[0]);
          }};
    }
    if (first.input_scale) {
      layer.weights.input_scale = {
          layer.name + "/input_scale", f32, {}, [=](std::byte* values) { write_as(values, 0, input_scale); }};
    }
    return layer;
  }

  static void write_stacked(const std::vector<LazyMatrix>& matrices, std::byte* values, std::int64_t pitch) {
    constexpr std::int64_t band_rows = 128;
    std::vector<std::pair<const LazyMatrix*, LazyMatrix::Band>> bands;
    for (const LazyMatrix& matrix : matrices) {
      for (std::int64_t row = 0; row < matrix.rows; row += band_rows) {
        bands.push_back({&matrix, {row, std::min(row + band_rows, matrix.rows), values, pitch}});
      }
      values += matrix.rows * pitch;
    }
    parallel_for(std::ssize(bands), [&](std::int64_t index) {
      const auto& [matrix, band] = bands[index];
      if (pitch > matrix->columns * element_bytes(matrix->type)) {
        std::fill(band.row(band.first), band.row(band.last), std::byte{});
      }
      matrix->write(band);
    });
  }

  QuantizationConfig config_;
  StoredTensors tensors_;
};

}  // namespace weft::detail
