// How each format stores one linear layer. docs/checkpoints.md has them in a table.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/checkpoint/layer_ops.hpp"
#include "weft/checkpoint/repack.hpp"
#include "weft/checkpoint/scheme.hpp"
#include "weft/checkpoint/stored_tensors.hpp"

namespace weft::detail {

/// One layer, in the terms of `LayerInputs`. `form.widths` is left empty.
struct StoredLinear {
  LayerForm form = {};
  LazyMatrix data = {}, scales = {}, zero_points = {}, output_scales = {}, bias = {};
  std::vector<std::int32_t> order = {};
  std::optional<float> input_scale = {};
};

class LinearReader {
 public:
  /// `type` is that of the activations.
  LinearReader(StoredTensors& tensors, const std::string& name, DataType type)
      : tensors_(tensors), name_(name), type_(type) {}

  StoredLinear read(const QuantizationConfig& config) && {
    using enum QuantizationScheme::Packing;
    const auto has = [&](const char* suffix) { return tensors_.has(name_ + suffix); };
    if (has(".qweight") || has(".weight_packed") || has(".weight_scale") || has(".weight_scale_inv")) {
      const QuantizationScheme* scheme = config.scheme_of(name_);
      if (scheme == nullptr || scheme->packing == gpt_oss) {
        reject(ErrorCode::format, "it is quantized, but config.json has no scheme for it");
      }
      if (scheme->packing == bytes) {
        read_bytes(*scheme);
      } else if (scheme->packing != compressed_tensors) {
        read_awq_or_gptq(*scheme);
      } else if (scheme->format == BlockFormat::int4) {
        read_compressed_int4(*scheme);
      } else {
        read_compressed_fp4(scheme->format);
      }
    } else {
      const StoredTensor& weight = tensors_.take_weight(name_ + ".weight", floats);
      layer_.data = copied_matrix(elements(weight, weight.dims[1]), type_, weight.dims[0], weight.dims[1]);
    }
    if (has(".bias")) layer_.bias = copied_matrix(elements(take(".bias", floats, {rows()}), 1), type_, rows(), 1);
    return std::move(layer_);
  }

  /// The rows `first`, `first + step` and so on, of one expert of gpt-oss.
  StoredLinear read_gpt_oss(std::int64_t expert, std::int64_t experts, int first, int step) && {
    const Dims dims = tensors_.take_weight(name_ + "_blocks", "U8", 4).dims;
    const std::int64_t stored_rows = round_up(dims[1], step);
    const std::int64_t blocks = dims[2];
    const auto part = [&](const StoredTensor& tensor, DataType stored, DataType type, std::int64_t columns) {
      const std::int64_t start = (expert * stored_rows + first) * columns * element_bytes(stored);
      return copied_matrix({tensor.bytes.data() + start, stored, step * columns}, type, stored_rows / step, columns);
    };
    layer_.form = {.format = BlockFormat::mxfp4, .block = {1, 32}};
    layer_.data = part(take("_blocks", "U8", {experts, stored_rows, blocks, 16}), i8, i8, blocks * 16);
    layer_.scales = part(take("_scales", "U8", {experts, stored_rows, blocks}), i8, i8, blocks);
    if (tensors_.has(name_ + "_bias")) {
      const StoredTensor& bias = take("_bias", floats, {experts, stored_rows});
      layer_.bias = part(bias, *bias.data_type, type_, 1);
    }
    return std::move(layer_);
  }

 private:
  static constexpr std::string_view floats = StoredTensors::floats;

  /// The groups of INT4. If the last one is partial, all are cut into `repeats` blocks, which are then whole.
  struct Groups {
    std::int64_t size, count, repeats, blocks;
  };

  template <class... Parts>
  [[noreturn]] void reject(ErrorCode code, const Parts&... cause) const {
    fail(code, tensors_.folder(), ": layer \"", name_, "\": ", cause...);
  }

  std::int64_t rows() const { return layer_.data.rows; }

  const StoredTensor& take(const char* suffix, std::string_view dtype, const Dims& dims) {
    return tensors_.take(name_ + suffix, dtype, dims);
  }

  const char* either(const char* suffix, const char* otherwise) const {
    return tensors_.has(name_ + suffix) ? suffix : otherwise;
  }

  /// Bytes of a type that graphs lack count as i8.
  static StridedElements elements(const StoredTensor& tensor, std::int64_t row_stride, std::int64_t column_stride = 1,
                                  std::int64_t repeats = 1) {
    return {tensor.bytes.data(), tensor.data_type.value_or(i8), row_stride, column_stride, repeats};
  }

  float take_scale(const char* suffix) {
    const StoredTensor& tensor = take(suffix, floats, {});
    const auto scale = load<float>(*tensor.data_type, tensor.bytes.data(), 0);
    if (!std::isnormal(scale) || scale < 0) reject_stored(ErrorCode::format, tensor, scale, " is no positive scale");
    return scale;
  }

  void read_bytes(const QuantizationScheme& scheme) {
    const StoredTensor& weight = tensors_.take_weight(name_ + ".weight", scheme.type == i8 ? "I8" : "F8_E4M3");
    layer_.form = {.block = scheme.block, .input_block = scheme.input_block};
    layer_.data = copied_matrix(elements(weight, weight.dims[1]), scheme.type, weight.dims[0], weight.dims[1]);
    const char* suffix = either(".weight_scale_inv", ".weight_scale");  // both are multiplied by
    const Dims counts = scheme.block.empty() ? Dims{rows(), 1} : block_counts(weight.dims, scheme.block);
    const bool is_one = scheme.block.empty() && element_count(tensors_.take(name_ + suffix).dims) == 1;
    const StoredTensor& scales = take(suffix, floats, is_one ? Dims{} : counts);
    layer_.scales = copied_matrix(elements(scales, is_one ? 0 : counts[1]), f32, counts[0], counts[1]);
    if (scheme.has_static_inputs) layer_.input_scale = take_scale(either(".activation_scale", ".input_scale"));
    for (const char* each : {".weight_zero_point", ".input_zero_point"}) tensors_.take_zeros_if_any(name_ + each);
    if (!scheme.quantizes_inputs) recast_as_mxfp8();
  }

  /// The kernels for rows of 16 bits read FP8 in that format. Its scales are all 1, and the weight's go to the results.
  void recast_as_mxfp8() {
    constexpr int block = info(BlockFormat::mxfp8).block_size;
    require_multiple(layer_.data.columns, block);
    layer_.form = {.format = BlockFormat::mxfp8, .block = {1, block}};
    const auto one = [](std::int64_t, std::int64_t) { return 127; };
    layer_.output_scales = std::exchange(layer_.scales, computed_matrix(i8, rows(), layer_.data.columns / block, one));
  }

  void read_compressed_fp4(BlockFormat format) {
    const StoredTensor& weight = tensors_.take_weight(name_ + ".weight_packed", "U8");
    const int block = info(format).block_size;
    require_multiple(weight.dims[1] * 2, block);
    const std::int64_t blocks = weight.dims[1] * 2 / block;
    layer_.form = {.format = format, .block = {1, block}};
    layer_.data = copied_matrix(elements(weight, weight.dims[1]), i8, weight.dims[0], weight.dims[1]);
    const StoredTensor& scales =
        take(".weight_scale", format == BlockFormat::nvfp4 ? "F8_E4M3" : "U8", {rows(), blocks});
    layer_.scales = copied_matrix(elements(scales, blocks), *info(format).scales, rows(), blocks);
    if (format != BlockFormat::nvfp4) return;
    const double factor = 1.0 / take_scale(".weight_global_scale");
    layer_.output_scales = computed_matrix(f32, rows(), 1, [=](std::int64_t, std::int64_t) { return factor; });
    if (tensors_.has(name_ + ".input_global_scale")) tensors_.take(name_ + ".input_global_scale");
  }

  void read_compressed_int4(const QuantizationScheme& scheme) {
    const StoredTensor& weight = tensors_.take_weight(name_ + ".weight_packed", "I32");
    const std::int64_t columns = weight.dims[1] * 8;
    const Groups groups = settle_groups(scheme, columns);
    layer_.data = codes_from_words(weight.bytes.data(), weight.dims[1], 1, weight.dims[0], columns);
    if (tensors_.has(name_ + ".weight_shape")) {
      const StoredTensor& shape = take(".weight_shape", "I64", {2});
      const Dims dims = {read_as<std::int64_t>(shape.bytes.data(), 0), read_as<std::int64_t>(shape.bytes.data(), 1)};
      if (dims != Dims{rows(), columns})
        reject(ErrorCode::format, "its weight_shape ", dims, " does not fit its codes");
    }
    const StoredTensor& scales = take(".weight_scale", floats, {rows(), groups.count});
    layer_.scales =
        copied_matrix(elements(scales, groups.count, 1, groups.repeats), *scales.data_type, rows(), groups.blocks);
    sort_columns(".weight_g_idx", scheme, groups, columns);
    if (scheme.is_symmetric) return tensors_.take_zeros_if_any(name_ + ".weight_zero_point");
    const std::byte* words = take(".weight_zero_point", "I32", {ceil_div(rows(), 8), groups.count}).bytes.data();
    layer_.zero_points = computed_matrix(i8, rows(), groups.blocks, [=](std::int64_t row, std::int64_t block) {
      return nibble_at(words, (row / 8 * groups.count + block / groups.repeats) * 8 + row % 8) - 8;
    });
  }

  void read_awq_or_gptq(const QuantizationScheme& scheme) {
    const bool is_awq = scheme.packing == QuantizationScheme::Packing::awq;
    const StoredTensor& weight = tensors_.take_weight(name_ + ".qweight", "I32");
    const std::int64_t outputs = weight.dims[1] * (is_awq ? 8 : 1);
    const std::int64_t columns = weight.dims[0] * (is_awq ? 1 : 8);
    const Groups groups = settle_groups(scheme, columns);
    layer_.data = is_awq ? codes_from_awq(weight.bytes.data(), outputs, columns)
                         : codes_from_words(weight.bytes.data(), 1, outputs, outputs, columns);
    const StoredTensor& scales = take(".scales", floats, {groups.count, outputs});
    layer_.scales =
        copied_matrix(elements(scales, 1, outputs, groups.repeats), *scales.data_type, outputs, groups.blocks);
    sort_columns(".g_idx", scheme, groups, columns);

    const StoredTensor& zeros = take(".qzeros", "I32", {groups.count, ceil_div(outputs, 8)});
    const int offset = scheme.packing == QuantizationScheme::Packing::gptq ? 1 : 0;
    const auto zero_point = [=, words = zeros.bytes.data()](std::int64_t row, std::int64_t block) {
      const std::int64_t word = block / groups.repeats * ceil_div(outputs, 8) + row / 8;
      return ((nibble_at(words, word * 8 + (is_awq ? awq_nibbles[row % 8] : row % 8)) + offset) & 15) - 8;
    };
    if (!scheme.is_symmetric) {
      layer_.zero_points = computed_matrix(i8, outputs, groups.blocks, zero_point);
    } else if (std::count(zeros.bytes.begin(), zeros.bytes.end(), std::byte(0x11 * (8 - offset))) <
               groups.count * (outputs / 2)) {
      reject_stored(ErrorCode::format, zeros,
                    "the config has \"sym\", but by its \"checkpoint_format\" they are not all 8");
    }
  }

  void require_multiple(std::int64_t columns, int step) const {
    if (columns % step != 0) reject(ErrorCode::unsupported, "its ", columns, " inputs are no multiple of ", step);
  }

  Groups settle_groups(const QuantizationScheme& scheme, std::int64_t columns) {
    require_multiple(columns, 32);
    const std::int64_t size = std::min(scheme.group.value_or(columns), columns);
    const std::int64_t block = std::gcd(size, columns);
    layer_.form = {.format = BlockFormat::int4, .block = {1, block}};
    return {size, ceil_div(columns, size), size / block, columns / block};
  }

  /// By a tensor that has each column's group, or -1 for all if they are in order.
  void sort_columns(const char* suffix, const QuantizationScheme& scheme, const Groups& groups, std::int64_t columns) {
    if (!tensors_.has(name_ + suffix) && !(scheme.is_shuffled && groups.count > 1)) return;
    const StoredTensor& indices = take(suffix, "I32", {columns});
    if (std::count(indices.bytes.begin(), indices.bytes.end(), std::byte{255}) == std::ssize(indices.bytes)) return;
    std::vector<std::int32_t> order(columns);
    Dims filled(groups.count);
    for (std::int64_t column = 0; column < columns; ++column) {
      const std::int64_t group = read_as<std::int32_t>(indices.bytes.data(), column);
      if (group < 0 || group >= groups.count) reject_stored(ErrorCode::format, indices, "there is no group ", group);
      if (filled[group] == std::min(groups.size, columns - group * groups.size)) {
        reject_stored(ErrorCode::format, indices, "group ", group, " has more than ", filled[group], " columns");
      }
      order[group * groups.size + filled[group]++] = static_cast<std::int32_t>(column);
    }
    if (std::is_sorted(order.begin(), order.end())) return;
    layer_.data = with_sorted_columns(layer_.data, order);
    layer_.order = std::move(order);
  }

  StoredTensors& tensors_;
  const std::string& name_;
  DataType type_;
  StoredLinear layer_;
};

}  // namespace weft::detail
