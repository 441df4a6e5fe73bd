// A thin strip, of at most 16 rows, over an 8-bit cache. Each of the eight consumer warps takes 16 keys of every staged
// tile and widens them in its registers, for mma.sync. At the item's end the first warp joins the results of all.
//
// ldmatrix moves pairs of bytes. So of each 16 columns, of the queries and of the sums alike, a thread has four
// neighbours. The even ones take the place of a fragment's first pair, and the odd ones that of its second.
#pragma once

#include "weft/device/attention/flash/forward.cuh"
#include "weft/device/attention/persistent/block.cuh"

namespace weft::device::attention::persistent {

// An item as one warp sees it: it has all rows, and tiles of 16 keys.
template <class Problem, class Config>
struct ThinBlock : Block<Problem, Config> {
  using Whole = Block<Problem, Config>;
  using typename Whole::Header, typename Whole::Inner, typename Whole::Position;

  static constexpr int width = 16;

  DEVICE Header header_of(const TileHeader<Position>& tile, u32 warp) const {
    const u32 present = tile.present[warp / 2] >> warp % 2 * width & 0xffff;
    const u32 flags = shuffle_uniform(u32(tile.passes_masks & (present == 0xffff)) | u32(tile.is_last) << 1);
    return {{this->outer.first_head, tile.first + Position(warp * width), this->sequence.keys},
            flags % 2 ? Visibility::full : Visibility::partial,
            present >> thread_index() % 4 * 2,
            flags > 1};
  }

  DEVICE Cell<Problem> cell(int row, const Inner& inner, int column) const {
    return Whole::cell(row % thin_rows, inner, column);
  }

  DEVICE bool has_inner(const Header& header, int i, const Cell<Problem>&) const {
    return header.present >> (i / 4 * 8 + i % 2) & 1;
  }
};

// A warp's 16 rows of a staged tile. If `Transposes`, they are the depth of the product, and otherwise its columns.
template <class Tensor, class Half, bool Transposes>
class ByteFragments {
 public:
  template <class Tile>
  DEVICE ByteFragments(const Tile& tile, u32 warp) {
    const u32 lane = thread_index() % 32;
    EACH(i, (parts + 1) / 2)
      ldmatrix_x4<Transposes>(words_ + 4 * i, tile.bytes + Tile::offset(16 * warp + lane % 16, 2 * i + lane / 16));
    if constexpr (same<Half, bf16>) {
      u32 flags = 0;
      EACH(i, 2 * parts) flags |= flag_non_finite<Fp8>(words_[i]);
      is_finite_ = ballot((flags & 0x80808080) != 0) == 0;
    }
  }

  // Calls `visit(part, half, b)` with the two right factors that each 16 columns make: those of the first and the last
  // 8 rows or, if `Transposes`, of the even and the odd columns.
  template <class Visit>
  DEVICE void for_each(const Visit& visit) const {
    if (is_finite_) return widen<true>(visit);
    widen<false>(visit);
  }

 private:
  using Fp8 = typename Tensor::Element;
  static constexpr int parts = Tensor::size / 16;

  template <bool AssumesFinite, class Visit>
  DEVICE void widen(const Visit& visit) const {
    EACH(i, 2 * parts) {
      const int part = i / 2, half = i % 2;
      u32 b[2];
      EACH(e, 2) {
        const u32 four = words_[Transposes ? 2 * part + e : i];
        const int odd = Transposes ? half : e;
        b[e] = AssumesFinite ? finite_pair_to_bf16<Fp8>(four, odd, odd + 2)
                             : widen_pair<Half, Fp8>(permute_bytes(four, 0, 0x20 + odd * 0x11));
      }
      visit(part, half, b);
    }
  }

  u32 words_[(parts + 1) / 2 * 4];
  bool is_finite_ = false;  // only bf16 has a quicker way for finite numbers
};

template <class Problem, class Config>
class ThinStrip {
  using OwnBlock = Block<Problem, Config>;
  using OwnShared = Shared<Problem, Config>;
  using Half = typename OwnBlock::Element;

  static constexpr int key_parts = OwnBlock::key_size / 16, value_parts = OwnBlock::value_size / 16;

 public:
  f32 sums[8 * value_parts] = {};
  flash::OnlineSoftmax softmax;

  // The queries have arrived.
  DEVICE void add_tiles(const OwnBlock& whole) {
    const ThinBlock<Problem, Config> block = {whole};
    OwnShared& shared = whole.shared;
    const u32 warp = shuffle_uniform(thread_index() / 32);
    const f32 unit = flash::exponent_unit(block);
    u32 queries[key_parts][4];
    read_queries(queries, shared.outer_first);
    shared.queries.release({});

    auto position = whole.first_staged();
#pragma unroll 1
    for (bool is_last = false; !is_last;) {
      const ByteFragments<typename Problem::K, Half, false> keys(shared.staged.wait(position), warp);
      const auto header = block.header_of(shared.staged_headers[position.stage], warp);
      shared.staged.release(position), position.advance();
      f32 dots[8] = {};
      keys.for_each(
          [&](int part, int half, const u32* b) { mma_m16n8k16<same<Half, bf16>>(dots + 4 * half, queries[part], b); });

      const ByteFragments<typename Problem::V, Half, true> values(shared.staged.wait(position), warp);
      shared.staged.release(position), position.advance();
      flash::weigh(dots, softmax, unit, block, header);
      u32 weights[4];
      flash::round_pairs<Half>(weights, dots);
      if (ballot((softmax.rescale[0] != 1) | (softmax.rescale[1] != 1)) != 0) {
        EACH(i, 8 * value_parts) sums[i] *= softmax.rescale[i / 2 % 2];
      }
      values.for_each([&](int part, int half, const u32* b) {
        mma_m16n8k16<same<Half, bf16>>(sums + 8 * part + 4 * half, weights, b);
      });
      is_last = header.is_last;
    }
  }

  // Returns true in the first warp, which then has the results of all. They pass through the ring of widened keys.
  DEVICE bool join(const OwnBlock& block, RingPosition<1>& position) {
    auto& shares = block.shared.shares;
    auto& slots = *static_cast<Shares<OwnBlock::value_size>*>(block.shared.first.memory());
    const u32 warp = shuffle_uniform(thread_index() / 32), lane = thread_index() % 32;
    if (warp == 0) {
      shares.wait(position);
      const f32 unit = flash::exponent_unit(block);
#pragma unroll 1
      for (const auto& share : slots) add_share(share, unit);
      shares.release(position);
    } else {
      shares.acquire(position);
      auto& share = slots[warp - 1];
      share.totals[lane] = {softmax.row_max[0], softmax.row_max[1], softmax.row_sum[0], softmax.row_sum[1]};
      EACH(i, 2 * value_parts) share.sums[i][lane] = {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]};
      mbarrier_arrive_as_warp(shares.full(position));
    }
    position.advance();
    return warp == 0;
  }

  // As `flash::write_rows`.
  template <class Target>
  DEVICE void write_rows(const OwnBlock& block, const Lanes<f32, 2>& factors, const Target& target) const {
    EACH(lower, 2) {
      const bool exists = block.outer.has(flash::outer_row(2 * lower));
      const auto row = target(flash::outer_row(2 * lower));
      EACH(part, value_parts) {
        Lanes<f32, 4> four;
        EACH(e, 4) four[e] = sums[8 * part + e % 2 * 4 + 2 * lower + e / 2] * factors[lower];
        if (exists) row.write(16 * part + thread_index() % 4 * 4, four);
      }
    }
  }

 private:
  template <class Tile>
  static DEVICE void read_queries(u32 (&queries)[key_parts][4], const Tile& tile) {
    const u32 lane = thread_index() % 32;
    EACH(i, 2 * key_parts) {
      const int part = i / 2, lower = i % 2;
      const u32 offset = Tile::offset(8 * lower + lane / 4, 2 * part + lane % 4 / 2) + lane % 2 * 8;
      const Lanes<u32, 2> four = *reinterpret_cast<const Lanes<u32, 2>*>(tile.bytes + offset);
      EACH(e, 2) queries[part][2 * e + lower] = same_halves(four[0], four[1], e);
    }
  }

  DEVICE void add_share(const Share<OwnBlock::value_size>& share, f32 unit) {
    const u32 lane = thread_index() % 32;
    const Lanes<f32, 4> totals = share.totals[lane];
    Lanes<f32, 2> own, other;
    EACH(row, 2) {
      const f32 peak = maximum(softmax.row_max[row], totals[row]);
      const f32 base = peak == negative_infinity<f32>() ? 0 : peak;
      own[row] = approximate_exp2((softmax.row_max[row] - base) * unit);
      other[row] = approximate_exp2((totals[row] - base) * unit);
      softmax.row_max[row] = peak;
      softmax.row_sum[row] = softmax.row_sum[row] * own[row] + totals[2 + row] * other[row];
    }
    EACH(i, 2 * value_parts) {
      const Lanes<f32, 4> four = share.sums[i][lane];
      EACH(e, 4) sums[4 * i + e] = sums[4 * i + e] * own[e / 2] + four[e] * other[e / 2];
    }
  }
};

}  // namespace weft::device::attention::persistent
