// Sparse-MLA decode. A block takes one query row, a group of heads, and one split of the row's tiles.
//
// Cache rows lie on the M side of each matrix product and heads on the N side, which is 8 wide, so
// TP8's eight heads waste nothing. kOctets is the number of such eights in the block.
#include "gather.h"
#include "merge.h"

constexpr int kWarps = kThreads / kLanes;
constexpr int kQuarters = 4;  // for the scores, the warps split a tile into 2 halves of rows x 4 of dims
constexpr int kScoreSteps = kDim / kQuarters / 16;
constexpr int kSumSteps = kDim / kWarps / 16;  // for the sums, each warp owns 64 dims

// Each pitch is padded so that a warp's access has no bank conflict.
template <int kOctets>
union Shared {
  static constexpr int kHeads = kOctets * 8;
  struct {
    Staging staging;
    Tile tile;
    float scores[kQuarters][kHeads][kTileRows + 4];
    uint16_t shares[kHeads][kTileRows + 8];
    float kept[kHeads];
  } loop;
  float sums[kHeads][kDim + 4];
};

template <int kOctets>
struct Block {
  const Arguments& a;
  Shared<kOctets>& shared;
  const int warp = thread_index() / kLanes, lane = thread_index() % kLanes;
  const int group = lane / 4, pair = lane % 4 * 2;  // this lane's place in mma's fragments
  const int first_head = block_y() * kOctets * 8;

  uint32_t q[kOctets][kScoreSteps][2] = {};
  float sums[kOctets][kSumSteps][4] = {};
  // Of head `warp` in each octet. The total is this lane's part of it until the end.
  Weight weights[kOctets] = {};

  DEVICE void load_queries() {
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      weights[octet] = {kNoScore, 0.f};
      const int head = first_head + octet * 8 + group;
      if (head >= a.heads) continue;
      const uint16_t* own = a.q + block_x() * a.q_row_stride + head * a.q_head_stride + first_score_dim() + pair;
#pragma unroll
      for (int step = 0; step < kScoreSteps; ++step) {
        q[octet][step][0] = load_global<uint32_t>(own + step * 16);
        q[octet][step][1] = load_global<uint32_t>(own + step * 16 + 8);
      }
    }
  }

  DEVICE int first_score_dim() const { return warp / 2 * (kDim / kQuarters); }

  DEVICE void scores() {
    const int first_row = warp % 2 * 16;
    float partial[kOctets][4] = {};
#pragma unroll
    for (int step = 0; step < kScoreSteps; ++step) {
      uint32_t keys[4];
      load_matrices(keys, &shared.loop.tile.keys[first_row + lane % 16][first_score_dim() + step * 16 + lane / 16 * 8]);
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet)
        multiply_add(partial[octet], keys, q[octet][step][0], q[octet][step][1]);
    }
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet)
#pragma unroll
      for (int i = 0; i < 4; ++i)
        store_shared(&shared.loop.scores[warp / 2][octet * 8 + pair + i % 2][first_row + group + i / 2 * 8],
                     partial[octet][i]);
  }

  // A warp takes a head, and a lane takes a row.
  DEVICE void softmax() {
    const bool live = load_shared<int32_t>(&shared.loop.tile.live[lane]);
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      const int head = octet * 8 + warp;
      float score = 0.f;
#pragma unroll
      for (int quarter = 0; quarter < kQuarters; ++quarter)
        score += load_shared<float>(&shared.loop.scores[quarter][head][lane]);
      score = live ? score * a.scale : -INFINITY;
      const float most = fmaxf(weights[octet].most, warp_max(score, lane));
      const float kept = exp2f(weights[octet].most - most), share = exp2f(score - most);
      weights[octet] = {most, weights[octet].total * kept + share};
      store_shared<uint16_t>(&shared.loop.shares[head][lane], to_bf16x2(share, 0.f));
      if (lane == 0) store_shared(&shared.loop.kept[head], kept);
    }
  }

  DEVICE void accumulate() {
    uint32_t shares[kOctets][4];
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      load_matrices(shares[octet], &shared.loop.shares[octet * 8 + lane % 8][lane / 8 * 8]);
      const auto kept = load_shared<Pack<float, 2>>(&shared.loop.kept[octet * 8 + pair]);
#pragma unroll
      for (int step = 0; step < kSumSteps; ++step)
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[octet][step][i] *= kept.at[i % 2];
    }
#pragma unroll
    for (int half = 0; half < 2; ++half)
#pragma unroll
      for (int step = 0; step < kSumSteps; ++step) {
        const int row = half * 16 + lane % 8 + lane / 16 * 8, dim = (warp * kSumSteps + step) * 16 + lane / 8 % 2 * 8;
        uint32_t values[4];
        load_matrices_transposed(values, &shared.loop.tile.keys[row][dim]);
#pragma unroll
        for (int octet = 0; octet < kOctets; ++octet)
          multiply_add(sums[octet][step], values, shares[octet][half * 2], shares[octet][half * 2 + 1]);
      }
  }

  // The sums pass through shared memory, so that each head leaves as one contiguous run.
  DEVICE void write() {
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet)
#pragma unroll
      for (int step = 0; step < kSumSteps; ++step)
#pragma unroll
        for (int i = 0; i < 4; ++i)
          store_shared(&shared.sums[octet * 8 + pair + i % 2][(warp * kSumSteps + step) * 16 + group + i / 2 * 8],
                       sums[octet][step][i]);
    barrier();
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      const int head = first_head + octet * 8 + warp;
      if (head < a.heads) write_head(head, {weights[octet].most, warp_sum(weights[octet].total, lane)});
    }
  }

  DEVICE void write_head(int head, Weight weight) {
    const int64_t at = int64_t(block_x()) * a.heads + head, split = at * a.splits + block_z();
    const bool whole = a.splits == 1;
    if (lane == 0) whole ? write_lse(a, at, weight) : store_global(a.weights + split * 2, weight);
    if (!whole && weight.total == 0.f) return;
    const float factor = whole ? normaliser(a, head, weight) : 0.f;
#pragma unroll
    for (int step = 0; step < kDim / 4 / kLanes; ++step) {
      const int dim = (step * kLanes + lane) * 4;
      const Floats sum = load_shared<Floats>(&shared.sums[head - first_head][dim]);
      whole ? write_out(a, at, dim, sum, factor) : store_global(a.sums + split * kDim + dim, sum);
    }
  }
};

template <int kOctets>
KERNEL(kThreads) void attend(Arguments a) {
  auto& shared = *static_cast<Shared<kOctets>*>(shared_memory());
  Block<kOctets> block{a, shared};
  const Lists lists = lists_of(a, block_x());
  const int begin = lists.tiles * block_z() / a.splits, end = lists.tiles * (block_z() + 1) / a.splits;

  // Slots are read two tiles ahead, and rows one.
  Pending pending = {};
  int next_slot = -1;
  if (begin < end) {
    const int slot = read_slot(a, lists, begin, end);
    next_slot = read_slot(a, lists, begin + 1, end);
    block.load_queries();
    pending = start_gather(a, begin < lists.first_tiles, slot, shared.loop.staging);
  }
  for (int tile = begin; tile < end; ++tile) {
    const Raw raw = finish_gather(shared.loop.staging, pending);
    if (tile + 1 < end) pending = start_gather(a, tile + 1 < lists.first_tiles, next_slot, shared.loop.staging);
    next_slot = read_slot(a, lists, tile + 2, end);
    dequantise(raw, shared.loop.tile);
    barrier();
    block.scores();
    barrier();
    block.softmax();
    barrier();
    block.accumulate();
    barrier();
  }
  block.write();
}

template <int kOctets>
const char* run(const Arguments& a, void* stream) {
  const int groups = (a.heads + kOctets * 8 - 1) / (kOctets * 8);
  const char* error = launch(attend<kOctets>, a.rows, groups, a.splits, kThreads, sizeof(Shared<kOctets>), stream, a);
  return error || a.splits == 1 ? error : launch(merge, a.rows, a.heads, 1, kMergeThreads, 0, stream, a);
}

extern "C" const char* sparse_mla_decode(const Arguments* a, int heads_per_block, void* stream) {
  return (heads_per_block == 8 ? run<1> : heads_per_block == 16 ? run<2> : run<4>)(*a, stream);
}

extern "C" int shared_bytes(int heads_per_block) {
  return heads_per_block == 8 ? sizeof(Shared<1>) : heads_per_block == 16 ? sizeof(Shared<2>) : sizeof(Shared<4>);
}
