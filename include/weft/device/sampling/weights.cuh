// The arithmetic of sampling, which reference/sampling.hpp defines and this repeats bit for bit.
#pragma once

#include "weft/device/math.cuh"
#include "weft/device/philox.cuh"

namespace weft::device {

// A token's depth is how far its probability lies below the largest, in 2^-15 of an octave.
constexpr u32 depth_bits = 15;
constexpr u32 max_depth = (31 << depth_bits) - 1;

// From 2^30 at depth 0 down to 1.
DEVICE u32 weight_at(u32 depth) {
  const f32 fraction = bit_cast<f32>(bit_cast<u32>(256.0f) | depth % (1 << depth_bits)) - 256;
  f32 power = fma(-0.0018897941f, fraction, 0.018411566f);
  power = fma(power, fraction, -0.11059469f);
  power = fma(power, fraction, 0.48036027f);
  power = fma(power, fraction, -1.3862875f);
  power = fma(power, fraction, 2.0f);
  const u32 scaled = (bit_cast<u32>(power) - bit_cast<u32>(0.5f)) << 7;  // 2^30 times the power, which is in (1, 2]
  return ((scaled >> (depth >> depth_bits)) + 1) >> 1;
}

// The tokens of a row that are left.
struct TokenFilter {
  f32 largest;  // of the logits
  f32 scale;    // from logits to octaves
  f32 least_logit;
  u32 deepest = max_depth;

  // Floats from 256 to 512 lie 2^-15 apart. A NaN or an infinity comes out deeper than any token.
  DEVICE u32 depth_of(f32 logit) const {
    const u32 depth = bit_cast<u32>(fma(largest - logit, scale, 256.0f)) - bit_cast<u32>(256.0f);
    return logit >= least_logit ? depth : ~0u;
  }

  DEVICE u32 weight_of(f32 logit) const {
    const u32 depth = depth_of(logit);
    return depth <= deepest ? weight_at(depth) : 0;
  }
};

// When a token arrives in an exponential race, as the bits of a positive float. The first to arrive is drawn.
DEVICE u32 arrival_time(u32 random, u32 depth) {
  return bit_cast<u32>(f32(log1p((random + 0.5) * -0x1p-32) * -0x1p62 / weight_at(depth)));
}

// A cheap lower bound of it, since -log(1 - u) is at least u.
DEVICE u32 earliest_arrival(u32 random, u32 depth) { return bit_cast<u32>(f32(random)) + (depth >> depth_bits << 23); }

}  // namespace weft::device
