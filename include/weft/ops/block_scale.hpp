// Formats of 4 or 8 bits in which each block of neighbours along the last axis has a scale of its own.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/ir/builder.hpp"

namespace weft {

/// Elements of 4 bits lie two to an i8, the first in its low half.
enum class BlockFormat {
  mxfp8,  ///< f8_e4m3 in blocks of 32. A scale is an E8M0 byte in an i8: the byte e stands for 2^(e - 127).
  nvfp4,  ///< E2M1 in blocks of 16, with f8_e4m3 scales.
  int4,   ///< Two's complement in blocks of a multiple of 32, with scales of 16 bits or more.
  mxfp4,  ///< E2M1 in blocks of 32, with the scales of mxfp8.
};

constexpr std::string_view to_string(BlockFormat format) {
  if (format == BlockFormat::mxfp4) return "mxfp4";
  return format == BlockFormat::mxfp8 ? "mxfp8" : format == BlockFormat::nvfp4 ? "nvfp4" : "int4";
}

struct BlockQuantizeOptions {
  /// Only int4 has a choice: 32, 64, 256, or unless given 128.
  std::optional<int> block_size = {};
  /// Only int4 has a choice: f16, bf16 or f32. Unless given it is the input's type if that has 16 bits, or else f32.
  std::optional<DataType> scale_data_type = {};
  std::string name = {};
};

struct BlockDequantizeOptions {
  /// Only for int4: an i8 tensor with the dims of the scales. Each is subtracted from the elements of its block.
  Tensor zero_points = {};
  std::string name = {};
};

/// For an input [..., size].
struct BlockQuantizeResult {
  Tensor data;    ///< [..., size], or [..., size / 2] in 4 bits.
  Tensor scales;  ///< [..., size / block_size].
};

namespace detail {

struct BlockFormatInfo {
  DataType data;
  int per_byte;
  int block_size;                  ///< The default, if there is a choice.
  std::optional<DataType> scales;  ///< Nothing if there is a choice, of this and of the block size.
};

constexpr BlockFormatInfo info(BlockFormat format) {
  if (format == BlockFormat::mxfp8) return {f8_e4m3, 1, 32, i8};
  if (format == BlockFormat::mxfp4) return {i8, 2, 32, i8};
  return format == BlockFormat::nvfp4 ? BlockFormatInfo{i8, 2, 16, f8_e4m3} : BlockFormatInfo{i8, 2, 128, {}};
}

inline BlockFormatInfo checked_info(const Operands& in, BlockFormat format) {
  in.require(format >= BlockFormat::mxfp8 && format <= BlockFormat::mxfp4, "there is no such format");
  return info(format);
}

/// It computes in f32, and rounds each scale to its type before it divides by it.
struct BlockQuantize {
  static constexpr Role role = Role::packing;

  enum Output { data, scales };

  BlockFormat format = BlockFormat::mxfp8;
  std::optional<int> block_size = {};  ///< Both are settled.
  std::optional<DataType> scale_type = {};

  static void fields(auto& self, auto&& each) {
    auto& [format, block_size, scale_type] = self;
    each("format", format);
    each("block_size", block_size);
    each("scale_type", scale_type);
  }

  static Signature signature() { return {"block_quantize", {"input"}, {"data", "scales"}}; }

  Inference infer(const Operands& in) {
    const Value& x = in.floats(0);
    const BlockFormatInfo usual = checked_info(in, format);
    const int size = block_size.value_or(usual.block_size);
    const DataType type = scale_type.value_or(usual.scales.value_or(is_half(x.type) ? x.type : f32));
    if (usual.scales) {
      in.require(size == usual.block_size, format, " has blocks of ", usual.block_size, ", not ", size);
      in.require(type == usual.scales, format, " has scales of type ", *usual.scales);
    } else {
      in.require(size == 32 || size == 64 || size == 128 || size == 256, "a block has 32, 64, 128 or 256 elements");
      in.require(is_half(type) || type == f32, "the scales must be f16, bf16 or f32");
    }
    in.require(x.rank() > 0 && x.dim(-1) % size == 0, "the last dim must be a multiple of ", size);
    block_size = size;
    scale_type = type;
    Inference inference{{{x.dims, usual.data}, {x.dims, type}}};
    inference.results[data].dims.back() /= usual.per_byte;
    inference.results[scales].dims.back() /= size;
    return inference;
  }
};

struct BlockDequantize {
  static constexpr Role role = Role::packing;

  enum Input { data, scales, zero_points };

  BlockFormat format = BlockFormat::mxfp8;

  static void fields(auto& self, auto&& each) {
    auto& [format] = self;
    each("format", format);
  }

  static Signature signature() { return {"block_dequantize", {"data", "scales", "zero_points"}, {"Y"}}; }

  std::int64_t block_size(const Value& codes, const Value& factors) const {
    return factors.dim(-1) > 0 ? codes.dim(-1) * info(format).per_byte / factors.dim(-1) : info(format).block_size;
  }

  Inference infer(const Operands& in) const {
    const BlockFormatInfo usual = checked_info(in, format);
    const Value& codes = in[data];
    const Value& factors = in[scales];
    in.require(codes.type == usual.data, "the data of ", format, " must be ", usual.data);
    in.require(usual.scales ? factors.type == usual.scales : is_wide_float(factors.type), "the scales of ", format,
               " must be ", usual.scales ? to_string(*usual.scales) : "floats of 16 bits or more");
    in.require(codes.rank() > 0 && factors.rank() == codes.rank(), "the data and the scales need one rank, not 0");
    const std::int64_t size = block_size(codes, factors);
    Dims dims = codes.dims;
    Dims covered = factors.dims;
    dims.back() *= usual.per_byte;
    covered.back() *= size;
    in.require(covered == dims && (usual.scales ? size == usual.block_size : size > 0 && size % 32 == 0),
               "the elements, ", dims, ", need a scale for each block of ",
               usual.scales ? text(usual.block_size) : "a multiple of 32", " along the last axis");
    if (in.has(zero_points)) {
      in.require(format == BlockFormat::int4, format, " has no zero points");
      in.require(in[zero_points].type == i8 && in[zero_points].dims == factors.dims, "the zero points must be i8 ",
                 factors.dims, ", like the scales");
    }
    return {{{dims, in.float_result(factors.type)}}, in.float_compute()};
  }
};

template <class Graph>
class BlockScaleOps {
  using Where = SourceLocation;

 public:
  /// Gives each block the scale that fits its largest magnitude to the format, and rounds input / scale to the nearest.
  BlockQuantizeResult block_quantize(const Tensor& input, BlockFormat format, const BlockQuantizeOptions& options = {},
                                     Where where = Where::current()) {
    const std::vector<Tensor> results =
        build(*this, BlockQuantize{format, options.block_size, options.scale_data_type}, {input}, options, where);
    return {results[BlockQuantize::data], results[BlockQuantize::scales]};
  }

  /// Each element, less its block's zero point, times its block's scale. The block size follows from the dims. A
  /// `linear` or a grouped matmul by the result reads the packed data.
  Tensor block_dequantize(const Tensor& data, const Tensor& scales, BlockFormat format,
                          const BlockDequantizeOptions& options = {}, Where where = Where::current()) {
    return build(*this, BlockDequantize{format}, {data, scales, options.zero_points}, options, where).front();
  }
};

}  // namespace detail
}  // namespace weft
