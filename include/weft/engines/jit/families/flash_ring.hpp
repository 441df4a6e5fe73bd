// How tiles reach the warpgroups of a flash attention kernel.
//
// A block owns a strip of queries or of keys, 64 rows for each warpgroup that multiplies. One more warpgroup finds the
// tiles of the other kind that the masks leave, and copies them into a ring of stages with a note on each. Either kind
// has two tensors: q and dO, or k and v. The first has k's head size, and the second v's.
#pragma once

#include <string_view>

namespace weft::detail::jit {

inline constexpr std::string_view flash_ring = R"cuda(
constexpr bool owns_keys = $owns_keys, owns_second = $owns_second, takes_turns = $takes_turns;
constexpr int groups = $groups, height = 64 * groups, width = $width, stages = $stages, loaders = 128;
constexpr Index readers = $readers;  // the heads of q that a block goes through
constexpr int key_size = RowOf<k_row>::size, value_size = RowOf<v_row>::size;
using Own = Strip<height / side, owns_keys ? 1 : team>;
using Other = Strip<width / side, owns_keys ? team : 1>;

struct Note {
  Other rows;
  Block block;  // full if nothing in it is hidden; hidden after the last tile
};

struct Ring {
  Tile<height, key_size> own_first;
  Tile<owns_second ? height : 8, owns_second ? value_size : 8> own_second;
  Tile<width, key_size> first[stages];
  Tile<width, value_size> second[stages];
  Lanes<f32, 2> terms[stages][owns_keys ? width : 1];  // of each query: see `terms_of`
  Note notes[stages];
  u64 filled[2][stages], freed[2][stages], turns[groups];  // gates
};
static_assert(sizeof(Ring) <= $shared_bytes);

// A place in the ring, and whether an odd number of laps lie behind it.
struct Place {
  u32 stage = 0, lap = 0;

  DEVICE void advance() {
    if (++stage == stages) stage = 0, lap ^= 1;
  }
};

DEVICE void set_up(Ring& ring) {
  const u32 thread = thread_index();
  if (thread < stages) EACH(tensor, 2) {
    mbarrier_init(&ring.filled[tensor][thread], loaders + (tensor == 0 ? loaders / 32 : 0));
    mbarrier_init(&ring.freed[tensor][thread], 4 * groups);
  }
  if (thread < groups) mbarrier_init(&ring.turns[thread], 4);
  barrier();
}

// Blocks that run together read the same few heads, which stay in L2. The strips that a causal mask makes longest go
// first.
DEVICE Own own_strip(const Arguments& at, Index block, Sequence& s) {
  const Index neighbour = take_digit(block, $neighbours), strip = take_digit(block, $strips);
  Index entry = block * $neighbours + neighbour;
  const Index first_head = take_digit(entry, heads / readers) * readers;
  s = sequence_at(at, entry);
  return {first_head, Position(owns_keys ? strip : $strips - 1 - strip) * height, owns_keys ? s.keys : s.queries};
}

// The positions of the other kind that the bounds leave to any own row.
DEVICE Span others_seen_by(const Sequence& s, const Own& own) {
  return owns_keys ? reach(own, -diagonal_shift(s), right, left, s.queries) : keys_seen_by(s, own);
}

// ---- Loading

// A thread's chunk of each panel. Rows past the length and columns past the head's end become zeros, and are not read.
template <class AnyTile>
DEVICE void copy_row(char* target, const Half* source, bool exists) {
  EACH(panel, AnyTile::panels) {
    const bool is_inside = AnyTile::size % 64 == 0 || panel * 64 + thread_index() % 8 * 8 < AnyTile::size;
    cp_async_16(target + panel * AnyTile::panel_bytes, source + panel * 64, exists && is_inside ? 16 : 0);
  }
}

// The loaders take 16 rows at a time. In most tiles those lie a constant distance from the ones before.
// Keys in absent pages, and those behind the window of the sequence's first query, become zeros.
template <auto Locate, bool OfKeys, class AnyTile, class Rows>
DEVICE void copy_tile(AnyTile& tile, const Arguments& at, const Sequence& s, const Rows& rows) {
  const auto is_passed = [&](int slot) { return OfKeys && has_left && rows.position(slot) < diagonal_shift(s) - left; };
  const u32 first_row = thread_index() % loaders / 8, chunk = thread_index() % 8;
  char* target = tile.bytes + tile.offset(first_row, chunk);
  if (RowOf<Locate>::pitch != 0 && rows.has(Rows::slots - 1) && !is_passed(0)) {
    const Half* source = Locate(at, s, rows.head(first_row), rows.position(first_row)).data + chunk * 8;
    EACH(pass, Rows::slots / 16) {
      copy_row<AnyTile>(target + pass * 16 * 128, source + pass * (16 / Rows::heads) * u64(RowOf<Locate>::pitch), true);
    }
    return;
  }
#pragma unroll 2
  for (int slot = first_row; slot < Rows::slots; slot += 16, target += 16 * 128) {
    const auto row = Locate(at, s, rows.head(slot), rows.has(slot) ? rows.position(slot) : 0);
    copy_row<AnyTile>(target, row.data + chunk * 8, rows.has(slot) && row.exists && !is_passed(slot));
  }
}

// What the masks make of the scores of two strips, which the bounds do not hide as a whole.
template <class Queries, class Keys>
DEVICE Block block_between(const Arguments& at, const Sequence& s, const Queries& queries, const Keys& keys) {
  bool shows_any = !has_blocks, shows_all = has_blocks || !has_mask_mod;
  if constexpr (has_blocks) {
#pragma unroll 1
    for (Position row = queries.position(0) / block_queries; row <= queries.last() / block_queries; ++row) {
#pragma unroll 1
      for (Position column = keys.position(0) / block_keys; column <= keys.last() / block_keys; ++column) {
        const Block block = block_at(at, s, queries.first_head, row * block_queries, column * block_keys);
        shows_any |= block != hidden_block;
        shows_all &= block == full_block || (block == partial_block && !has_mask_mod);
      }
    }
  }
  if constexpr (may_lack_pages) {
    bool has_page = false;
#pragma unroll 4
    for (Position key = keys.position(0) / page_size * page_size; key <= keys.last(); key += page_size) {
      const bool present = is_present(at, s, key);
      has_page |= present;
      shows_all &= present;
    }
    shows_any &= has_page;
  }
  shows_all &= is_within_bounds(s, queries.position(0), keys.last());
  shows_all &= is_within_bounds(s, queries.last(), keys.position(0));
  shows_all &= owns_keys ? queries.has(width - 1) : keys.has(width - 1);
  return !shows_any ? hidden_block : shows_all ? full_block : partial_block;
}

DEVICE void load_stage(const Arguments& at, Ring& ring, const Sequence& s, const Note& note, const Place& place) {
  const u32 thread = thread_index() % loaders;
  const bool is_end = note.block == hidden_block, has_terms = owns_keys && !is_end && thread < width;
  const Lanes<f32, 2> terms = has_terms ? terms_of(at, s, note.rows, thread) : Lanes<f32, 2>{};
  mbarrier_wait(&ring.freed[0][place.stage], place.lap ^ 1);
  if (!is_end) copy_tile<$other_first, !owns_keys>(ring.first[place.stage], at, s, note.rows);
  cp_async_mbarrier_arrive(&ring.filled[0][place.stage]);
  if (has_terms) ring.terms[place.stage][thread] = terms;
  if (thread == 0) ring.notes[place.stage] = note;
  mbarrier_arrive_as_warp(&ring.filled[0][place.stage]);
  if (is_end) return;
  mbarrier_wait(&ring.freed[1][place.stage], place.lap ^ 1);
  copy_tile<$other_second, !owns_keys>(ring.second[place.stage], at, s, note.rows);
  cp_async_mbarrier_arrive(&ring.filled[1][place.stage]);
}

DEVICE u32 join_bits(u32 a, u32 b) { return a | b; }

// The own tiles arrive with the first stage. Each warp judges 32 tiles at a time, one in each lane.
DEVICE void load_tiles(const Arguments& at, Ring& ring, const Sequence& s, const Own& own) {
  copy_tile<$own_first, owns_keys>(ring.own_first, at, s, own);
  if constexpr (owns_second) copy_tile<$own_second, owns_keys>(ring.own_second, at, s, own);
  const Span seen = others_seen_by(s, own);
  const Position end = seen.begin < seen.end ? seen.end * Other::heads : 0, length = owns_keys ? s.queries : s.keys;
  Place place;
#pragma unroll 1
  for (Index head = own.first_head; head < own.first_head + readers; head += team) {
#pragma unroll 1
    for (Position first = seen.begin * Other::heads / width * width; first < end; first += 32 * width) {
      const u32 lane = thread_index() % 32;
      const Other judged = {head, first + Position(lane) * width, length};
      const Block block = judged.first >= end ? hidden_block
                          : owns_keys         ? block_between(at, s, judged, own)
                                              : block_between(at, s, own, judged);
      Lanes<u32, 2> lanes = {u32(block != hidden_block) << lane, u32(block == full_block) << lane};
      all_reduce<32, 1, join_bits>(lanes, nullptr);
      EACH(i, 2) lanes[i] = shuffle_uniform(lanes[i]);
#pragma unroll 1
      for (Position next = first; lanes[0] != 0; next += width, lanes[0] >>= 1, lanes[1] >>= 1) {
        if (lanes[0] % 2 == 0) continue;
        load_stage(at, ring, s, {{head, next, length}, lanes[1] % 2 ? full_block : partial_block}, place);
        place.advance();
      }
    }
  }
  load_stage(at, ring, s, {{}, hidden_block}, place);
  cp_async_wait_all();
}

// ---- What the other warpgroups see

// Waits for a stage's first tensor.
DEVICE Note await_note(Ring& ring, const Place& place) {
  mbarrier_wait(&ring.filled[0][place.stage], place.lap);
  const Note note = ring.notes[place.stage];
  return {note.rows, Block(shuffle_uniform(note.block))};
}

// Of a thread's dots, number i pairs one of its two own slots with one of the other strip.
DEVICE int own_slot(int i) { return thread_index() / 32 * 16 + i / 2 % 2 * 8 + thread_index() % 32 / 4; }
DEVICE int other_slot(int i) { return i / 4 * 8 + thread_index() % 4 * 2 + i % 2; }

struct Cell {
  Index head;
  Position query, key;
};

DEVICE Cell cell_at(const Own& own, int slot, const Other& other, int other_slot) {
  if (owns_keys) return {other.head(other_slot), other.position(other_slot), own.position(slot)};
  return {own.head(slot), own.position(slot), other.position(other_slot)};
}

DEVICE Score score_at(const Arguments& at, const Sequence& s, const Own& own, const Other& other, int i, f32 dot) {
  const Cell cell = cell_at(own, own_slot(i), other, other_slot(i));
  return score_of(at, s, cell.head, cell.query, cell.key, dot);
}

// Sets what the masks hide to minus infinity. Runs of `grain` slots lie in one block, and share a load of its entry.
DEVICE void hide(f32 (&dots)[width / 2], const Arguments& at, const Sequence& s, const Own& own, const Other& other) {
  constexpr int grain = $grain;
  EACH(i, width / 2) {
    const Cell cell = cell_at(own, own_slot(i), other, other_slot(i));
    const Cell run = grain < 8 ? cell : cell_at(own, own_slot(i), other, i / 4 * 8 / grain * grain);
    const Block block = block_at(at, s, run.head, run.query, run.key);
    if (!(other.has(other_slot(i)) & shows(at, s, cell.head, cell.query, cell.key, block))) dots[i] = f32(-infinity());
  }
}

// Writes a thread's two rows of sums, times `factors`. Neighbouring threads exchange pairs, to write whole sectors.
template <auto Locate, int Count>
DEVICE void write_rows(const Arguments& at, const Sequence& s, const Own& own, const f32 (&sums)[Count],
                       const Lanes<f32, 2>& factors) {
  const bool is_odd = thread_index() % 2;
  EACH(row, 2) EACH(part, (RowOf<Locate>::size + 15) / 16) {
    const int slot = own_slot(2 * row);
    Lanes<f32, 4> four;
    EACH(e, 2) {
      const int i = 8 * part + 2 * row + e;
      const f32 early = sums[i] * factors[row], late = sums[i + 4] * factors[row];
      const f32 received = shuffle_xor(is_odd ? early : late, 1);
      four[e] = is_odd ? received : early;
      four[2 + e] = is_odd ? late : received;
    }
    const Position column = 16 * part + is_odd * 8 + thread_index() % 4 / 2 * 4;
    if (own.has(slot)) Locate(at, s, own.head(slot), own.position(slot)).write(column, four);
  }
}

$pass

DEVICE void run(const Arguments& at, Index block, char* memory) {
  Ring& ring = *reinterpret_cast<Ring*>(memory);
  Sequence s;
  const Own own = own_strip(at, block, s);
  if (!own.has(0)) return;
  set_up(ring);
  const u32 group = shuffle_uniform(thread_index() / 128);
  if (group == groups) {
    if constexpr (groups > 1) keep_registers<$loader_registers>();
    load_tiles(at, ring, s, own);
  } else {
    if constexpr (groups > 1) take_registers<$registers>();
    compute(at, ring, s, own, group);
  }
}
)cuda";

}  // namespace weft::detail::jit
