// The end of the softmax: the sink, the division and the LSE, directly or over a row's splits.
#pragma once
#include "arguments.h"

constexpr int kMergeThreads = kDim / 4;

DEVICE float warp_max(float value, int lane) {
#pragma unroll
  for (int step = 1; step < kLanes; step *= 2) value = fmaxf(value, shuffle(value, lane ^ step));
  return value;
}

DEVICE float warp_sum(float value, int lane) {
#pragma unroll
  for (int step = 1; step < kLanes; step *= 2) value += shuffle(value, lane ^ step);
  return value;
}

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

// One block for each row and head. It adds the splits in their order, so a result is repeatable.
KERNEL(kMergeThreads) void merge(Arguments a) {
  const int lane = thread_index() % kLanes, dim = thread_index() * 4, head = block_y();
  const int64_t at = int64_t(block_x()) * a.heads + head, first = at * a.splits;

  Weight own = {kNoScore, 0.f};
  if (lane < a.splits) own = load_global<Weight>(a.weights + (first + lane) * 2);
  const float most = warp_max(own.most, lane);
  const float own_share = own.total == 0.f ? 0.f : exp2f(own.most - most);
  const Weight whole = {most, warp_sum(own.total * own_share, lane)};

  Floats sum = {};
  constexpr int kAtOnce = 8;  // loads in flight
  for (int start = 0; start < a.splits; start += kAtOnce) {
    Floats parts[kAtOnce] = {};
    float shares[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      shares[i] = shuffle(own_share, start + i);
      // An empty split has written no sums.
      if (shares[i] != 0.f) parts[i] = load_global<Floats>(a.sums + (first + start + i) * kDim + dim);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
#pragma unroll
      for (int j = 0; j < 4; ++j) sum.at[j] += shares[i] * parts[i].at[j];
  }
  write_out(a, at, dim, sum, normaliser(a, head, whole));
  if (dim == 0) write_lse(a, at, whole);
}
