// The end of the softmax: the sink, the division and the LSE, directly or over a row's splits.
#pragma once
#include "arguments.h"
#include "warp.h"

constexpr int kMergeThreads = kDim / 4;

DEVICE float normaliser(const Arguments& a, int head, Weight weight) {
  const float sink = a.sink ? exp2f(load_global<float>(a.sink + head) * kLog2E - weight.most) : 0.f;
  return weight.total == 0.f ? 0.f : 1.f / (weight.total + sink);
}

DEVICE void write_lse(const Arguments& a, int64_t at, Weight weight) {
  store_global(a.lse + at, weight.total == 0.f ? INFINITY : (weight.most + log2f(weight.total)) / kLog2E);
}

DEVICE void write_out(const Arguments& a, int64_t at, int dim, Floats sum, float factor) {
  const Pack<uint32_t, 2> values = {
      {to_bf16x2(sum.at[0] * factor, sum.at[1] * factor), to_bf16x2(sum.at[2] * factor, sum.at[3] * factor)}};
  store_global(a.out + at * kDim + dim, values);
}

// A warp merges kSteps x 128 dims of one head. It adds the splits in their order, so a result is repeatable.
template <int kSteps>
DEVICE void merge_head(const Arguments& a, int64_t row, int head, int first_dim) {
  const int lane = thread_index() % kLanes, dim = first_dim + lane * 4;
  const int64_t at = row * a.heads + head, first = at * a.splits;

  Weight own;
  if (lane < a.splits) own = load_global<Weight>(a.weights + (first + lane) * 2);
  const float most = warp_max(own.most, lane);
  const float own_share = own.total == 0.f ? 0.f : exp2f(own.most - most);
  const Weight whole = {most, warp_sum(own.total * own_share, lane)};

  Floats sums[kSteps] = {};
  constexpr int kAtOnce = 8;  // splits in flight
  for (int start = 0; start < a.splits; start += kAtOnce) {
    Floats parts[kAtOnce][kSteps] = {};
    float shares[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      shares[i] = shuffle(own_share, start + i);
      if (shares[i] == 0.f) continue;  // an empty split has written no sums
#pragma unroll
      for (int step = 0; step < kSteps; ++step)
        parts[i][step] = load_global<Floats>(a.sums + (first + start + i) * kDim + dim + step * kLanes * 4);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
#pragma unroll
      for (int j = 0; j < kSteps * 4; ++j) sums[j / 4].at[j % 4] += shares[i] * parts[i][j / 4].at[j % 4];
  }
  const float factor = normaliser(a, head, whole);
#pragma unroll
  for (int step = 0; step < kSteps; ++step) write_out(a, at, dim + step * kLanes * 4, sums[step], factor);
  if (dim == 0) write_lse(a, at, whole);
}

// The second launch: one block for each row and head.
KERNEL(kMergeThreads, 1) void merge(Arguments a) {
  merge_head<1>(a, block_x(), block_y(), thread_index() / kLanes * kLanes * 4);
}

// Whether all other splits of this block's heads have been written. No block waits for another.
DEVICE bool is_last_to_finish(const Arguments& a, int32_t& shared_flag) {
  fence();
  barrier();
  uint32_t* counter = a.arrivals + block_x() * grid_y() + block_y();
  if (thread_index() == 0) store_shared<int32_t>(&shared_flag, arrive(counter, a.splits));
  barrier();
  if (!load_shared<int32_t>(&shared_flag)) return false;
  fence();  // this SM's L1 may hold an older copy of what the others wrote
  return true;
}
