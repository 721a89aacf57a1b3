// What Python passes (launch.py mirrors these structs), and the cache's layout (as in layout.py).
#pragma once
#include <math.h>
#include <ptx.h>

// The variant. build.py compiles one library for each, from variants.py.
constexpr int kStages = STAGES;  // tiles on their way into shared memory; with 0, one goes into registers
constexpr int kBlocksPerSm = BLOCKS_PER_SM;
constexpr int kQueryRows = QUERY_ROWS;  // of one block
constexpr bool kMerges = MERGES;        // whether the last block to finish can merge the splits
constexpr int kMostHeads = MOST_HEADS;  // of one query row in one block

constexpr int kDim = 512;
constexpr int kFp8Dims = 448;
constexpr int kRowBytes = 576;
constexpr int kScaleBytes = 8;
constexpr int kTileRows = 32;
constexpr int kLanes = 32;
constexpr int kThreads = 256;
constexpr int kThreadsPerRow = kThreads / kTileRows;

constexpr float kLog2E = 1.4426950408889634f;
constexpr float kNoScore = -1e30f;  // finite, so that a tile of dead rows gives no inf - inf

struct Source {
  const uint8_t* cache;
  const int32_t* indices;
  const int32_t* lengths;  // null: the whole width
  int64_t page_stride, index_stride;
  int32_t page_size, slots, width;
};

// A cache row that a group of query rows reads.
struct alignas(8) Listed {
  int32_t slot;
  uint32_t readers;  // a bit for each query row
};

struct Arguments {
  const uint16_t* q;
  int64_t q_row_stride, q_head_stride;
  Source first, second;
  const float* sink;  // or null
  uint16_t* out;
  float* lse;
  float* sums;           // [rows, heads, splits, kDim]
  float* weights;        // [rows, heads, splits] of Weight
  uint32_t* arrivals;    // [rows, head groups] of zeros, or null if a second launch merges
  Listed* runs;          // [groups of rows, both widths x kQueryRows], as grouping.h says
  int32_t* run_lengths;  // [groups of rows, kLanes]
  float scale;           // for scores in base 2
  int32_t rows, heads, splits;
};

template <class T, int N>
struct alignas(sizeof(T) * N) Pack {
  T at[N];
};
using Chunk = Pack<uint32_t, 4>;
using Floats = Pack<float, 4>;

// A head's largest score, and the total of exp2(score - most).
struct alignas(8) Weight {
  float most = kNoScore, total = 0.f;
};
