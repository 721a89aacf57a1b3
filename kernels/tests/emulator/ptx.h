// Runs the real kernel source on the CPU, in the place of sglrig_kernels/cuda/ptx.h.
//
// Each thread is a fiber. Besides computing, it reports what a card would suffer in silence: a race in
// shared memory, an access outside a tensor, a copy that is read before its wait, a store that another
// block may read before it is there, and bank conflicts.
// The fragment layouts are a reading of the PTX manual, which only a run on a card confirms.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#define DEVICE inline
#define HOST_DEVICE inline
#define KERNEL(threads, blocks_per_sm) static

// Saves the registers that a call must keep, and goes on with another stack.
extern "C" void switch_stack(void** save, void* resume);
asm(".text\nswitch_stack:\n"
    "push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov %rsi, %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret\n");

namespace emulator {

enum Wait { kBarrier, kDone, kShuffle, kVote, kMatrices, kTransposed, kMultiply };
constexpr int kNobody = -1, kSeveral = -2, kAtomics = -3, kStackBytes = 1 << 16;

struct Copy { void* to; const void* from; int bytes, group; bool live; };
struct Access { int line, offset, bytes; };
struct Fiber {
  void* stack;
  Wait wait;
  void* result;
  const void* operand;
  uint32_t words[2];
  int groups;     // of copies, committed so far
  bool unfenced;  // whether it has stored to global memory since its last fence
  std::vector<Copy> copies;
  std::vector<Access> accesses;
};
struct Shadow { int64_t barriers; int writer, reader; };  // of two bytes, since that many barriers
struct Counts { int64_t copied_bytes, loaded_bytes, multiplies, bank_conflicts, launches; };

inline std::vector<Fiber> fibers;
inline Shadow shadows[1 << 17];
inline std::vector<std::pair<uintptr_t, uintptr_t>> readable;
inline std::function<void()> body;
inline std::string fault;
inline Counts counts;
inline void* scheduler;
inline int current, block[3], grid[3], shared_size;
inline int64_t barriers;
inline bool checks_banks, others_may_read;
alignas(128) inline uint8_t shared[1 << 18];

inline void report(const std::string& what, int line) {
  if (fault.empty()) fault = what + " at line " + std::to_string(line);
}

inline void park(Wait wait, void* result = nullptr, const void* operand = nullptr, uint32_t a = 0, uint32_t b = 0) {
  Fiber& fiber = fibers[current];
  fiber.wait = wait, fiber.result = result, fiber.operand = operand, fiber.words[0] = a, fiber.words[1] = b;
  switch_stack(&fiber.stack, scheduler);
}

inline bool touch_shared(const void* at, int bytes, bool writes, int line, int who = current) {
  const int64_t offset = static_cast<const uint8_t*>(at) - shared;
  if (offset < 0 || offset + bytes > shared_size || offset % bytes)
    return report("a bad shared address", line), false;
  for (Shadow* cell = &shadows[offset / 2]; cell != &shadows[offset / 2] + bytes / 2; ++cell) {
    if (cell->barriers != barriers) *cell = {barriers, kNobody, kNobody};
    const auto other = [&](int thread) { return thread != kNobody && thread != who; };
    if (other(cell->writer) || (writes && other(cell->reader))) report("a race in shared memory", line);
    if (writes) cell->writer = who;
    else cell->reader = other(cell->reader) ? kSeveral : current;
  }
  if (checks_banks) fibers[current].accesses.push_back({line, int(offset), bytes});
  return true;
}

inline bool touch_global(const void* at, int bytes, int line) {
  const auto first = reinterpret_cast<uintptr_t>(at);
  for (auto [start, end] : readable)
    if (start <= first && first + bytes <= end && first % bytes == 0) return true;
  return report("a bad global address", line), false;
}

// The n-th access of each lane from one line is one instruction. It is served 128 bytes at a time.
inline void count_bank_conflicts(Fiber* warp) {
  std::map<std::tuple<int, int, int>, std::set<int>> words_of_phase;
  for (int lane = 0; lane < 32; ++lane) {
    std::map<int, int> seen;
    for (auto [line, offset, bytes] : warp[lane].accesses) {
      auto& words = words_of_phase[{line, seen[line]++, lane * std::max(bytes, 4) / 128}];
      for (int at = 0; at < bytes; at += 4) words.insert((offset + at) / 4);
    }
  }
  for (auto& [phase, words] : words_of_phase) {
    int in_bank[32] = {};
    for (int word : words) ++in_bank[word % 32];
    counts.bank_conflicts += *std::max_element(in_bank, in_bank + 32) - 1;
  }
}

inline float from_bf16(uint32_t pair, int half) {
  const uint32_t bits = (pair >> 16 * half) << 16;
  float value;
  std::memcpy(&value, &bits, 4);
  return value;
}

inline uint32_t to_bf16(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, 4);
  return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline void multiply(Fiber* warp) {
  float a[16][16], b[16][8];
  for (int lane = 0; lane < 32; ++lane)
    for (int half = 0; half < 2; ++half) {
      const int group = lane / 4, k = lane % 4 * 2 + half;
      const auto* fragment = static_cast<const uint32_t*>(warp[lane].operand);
      for (int i = 0; i < 4; ++i) a[group + i % 2 * 8][k + i / 2 * 8] = from_bf16(fragment[i], half);
      for (int i = 0; i < 2; ++i) b[k + i * 8][group] = from_bf16(warp[lane].words[i], half);
    }
  typedef float Row __attribute__((vector_size(32)));
  Row product[16] = {}, rows[16];
  std::memcpy(rows, b, sizeof(b));
  for (int m = 0; m < 16; ++m)
    for (int k = 0; k < 16; ++k) product[m] += a[m][k] * rows[k];
  for (int lane = 0; lane < 32; ++lane)
    for (int i = 0; i < 4; ++i)
      static_cast<float*>(warp[lane].result)[i] += product[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
  ++counts.multiplies;
}

inline void load_matrices(Fiber* warp, bool transposed) {
  for (int lane = 0; lane < 32; ++lane)
    for (int matrix = 0; matrix < 4; ++matrix) {
      const auto element = [&](int half) -> uint32_t {
        int row = lane / 4, column = lane % 4 * 2 + half;
        if (transposed) std::swap(row, column);
        return static_cast<const uint16_t*>(warp[matrix * 8 + row].operand)[column];
      };
      static_cast<uint32_t*>(warp[lane].result)[matrix] = element(0) | element(1) << 16;
    }
}

inline void vote(Fiber* warp) {
  uint32_t votes = 0;
  for (int lane = 0; lane < 32; ++lane) votes |= warp[lane].words[0] << lane;
  for (int lane = 0; lane < 32; ++lane) std::memcpy(warp[lane].result, &votes, 4);
}

// Runs a warp up to a barrier, or to its end.
inline Wait run_warp(int first) {
  Fiber* warp = &fibers[first];
  for (;;) {
    for (current = first; current < first + 32; ++current) switch_stack(&scheduler, fibers[current].stack);
    if (checks_banks) count_bank_conflicts(warp);
    const Wait wait = warp[0].wait;
    for (int lane = 0; lane < 32; ++lane) {
      warp[lane].accesses.clear();
      if (warp[lane].wait != wait) report("a warp that diverges at a collective step", 0);
    }
    if (wait == kBarrier || wait == kDone || !fault.empty()) return wait;
    if (wait == kMultiply) multiply(warp);
    else if (wait == kVote) vote(warp);
    else if (wait != kShuffle) load_matrices(warp, wait == kTransposed);
    else
      for (int lane = 0; lane < 32; ++lane) std::memcpy(warp[lane].result, warp[warp[lane].words[0] % 32].operand, 4);
  }
}

inline void run_block(int threads, int shared_bytes) {
  static std::vector<void*> stacks(1024 * kStackBytes / sizeof(void*));
  std::memset(shared, 0xff, shared_bytes);  // NaN
  shared_size = shared_bytes, others_may_read = false;
  fibers.assign(threads, {});
  for (int thread = 0; thread < threads; ++thread) {
    void** top = stacks.data() + (thread + 1) * kStackBytes / sizeof(void*);
    top[-2] = reinterpret_cast<void*>(+[] { body(), park(kDone); });
    fibers[thread].stack = top - 8;
  }
  for (std::set<Wait> waits; fault.empty() && !waits.count(kDone);) {
    ++barriers;
    waits.clear();
    for (int first = 0; first < threads; first += 32) waits.insert(run_warp(first));
    if (waits.size() > 1) report("a barrier that only some warps reach", 0);
  }
}

}  // namespace emulator

#define HERE int line = __builtin_LINE()

inline int thread_index() { return emulator::current; }
inline int block_x() { return emulator::block[0]; }
inline int block_y() { return emulator::block[1]; }
inline int block_z() { return emulator::block[2]; }
inline int grid_y() { return emulator::grid[1]; }
inline void barrier() { emulator::park(emulator::kBarrier); }
inline void* shared_memory() { return emulator::shared; }

template <class T> T shuffle(T value, int lane) {
  T result;
  emulator::park(emulator::kShuffle, &result, &value, lane);
  return result;
}
inline uint32_t lanes_where(bool vote) {
  uint32_t votes;
  emulator::park(emulator::kVote, &votes, nullptr, vote);
  return votes;
}
inline int count_bits(uint32_t bits) { return __builtin_popcount(bits); }

template <class T> T load_shared(const void* at, HERE) {
  T value = {};
  if (emulator::touch_shared(at, sizeof(T), false, line)) std::memcpy(&value, at, sizeof(T));
  return value;
}
template <class T> void store_shared(void* at, T value, HERE) {
  if (emulator::touch_shared(at, sizeof(T), true, line)) std::memcpy(at, &value, sizeof(T));
}
template <class T> T load_global(const void* at, HERE) {
  T value = {};
  if (emulator::touch_global(at, sizeof(T), line)) std::memcpy(&value, at, sizeof(T));
  emulator::counts.loaded_bytes += sizeof(T);
  return value;
}
template <class T> void store_global(void* at, T value, HERE) {
  if (emulator::others_may_read) emulator::report("a store after the block has arrived", line);
  emulator::fibers[emulator::current].unfenced = true;
  if (emulator::touch_global(at, sizeof(T), line)) std::memcpy(at, &value, sizeof(T));
}

// Atomics race with plain accesses, and not with each other.
inline int compare_and_swap_shared(int* at, int expected, int value, HERE) {
  if (!emulator::touch_shared(at, 4, true, line, emulator::kAtomics)) return expected;
  const int held = *at;
  if (held == expected) *at = value;
  return held;
}
inline void keep_least_shared(uint32_t* at, uint32_t value, HERE) {
  if (emulator::touch_shared(at, 4, true, line, emulator::kAtomics)) *at = std::min(*at, value);
}

inline void fence() { emulator::fibers[emulator::current].unfenced = false; }
inline bool arrive(uint32_t* counter, uint32_t count, HERE) {
  if (!emulator::touch_global(counter, 4, line)) return false;
  for (const auto& fiber : emulator::fibers)
    if (fiber.unfenced) emulator::report("an arrival before a store's fence", line);
  const bool last = *counter == count - 1;
  *counter = *counter >= count - 1 ? 0 : *counter + 1;
  emulator::others_may_read = !last;
  return last;
}

// Until the wait, the bytes are NaN in both formats.
template <class T> void copy_async(T* to, const void* from, bool live, HERE) {
  using namespace emulator;
  if (!touch_shared(to, sizeof(T), true, line) || (live && !touch_global(from, sizeof(T), line))) return;
  std::memset(to, 0xff, sizeof(T));
  fibers[current].copies.push_back({to, from, sizeof(T), fibers[current].groups, live});
  counts.copied_bytes += live ? sizeof(T) : 0;
}
inline void commit_copies() { ++emulator::fibers[emulator::current].groups; }
template <int kLeft> void wait_for_copies() {
  auto& fiber = emulator::fibers[emulator::current];
  auto copy = fiber.copies.begin();
  for (; copy != fiber.copies.end() && copy->group < fiber.groups - kLeft; ++copy)
    copy->live ? std::memcpy(copy->to, copy->from, copy->bytes) : std::memset(copy->to, 0, copy->bytes);
  fiber.copies.erase(fiber.copies.begin(), copy);
}

inline void load_matrices(uint32_t (&to)[4], const void* row, HERE) {
  emulator::touch_shared(row, 16, false, line);
  emulator::park(emulator::kMatrices, to, row);
}
inline void load_matrices_transposed(uint32_t (&to)[4], const void* row, HERE) {
  emulator::touch_shared(row, 16, false, line);
  emulator::park(emulator::kTransposed, to, row);
}
inline void multiply_add(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulator::park(emulator::kMultiply, c, a, b0, b1);
}

inline uint32_t to_bf16x2(float low, float high) { return emulator::to_bf16(low) | emulator::to_bf16(high) << 16; }
inline uint32_t multiply_bf16x2(uint32_t a, uint32_t b) {
  using emulator::from_bf16;
  return to_bf16x2(from_bf16(a, 0) * from_bf16(b, 0), from_bf16(a, 1) * from_bf16(b, 1));
}
inline uint32_t pick_bytes(uint32_t a, uint32_t b, uint32_t selector) {
  const uint64_t bytes = uint64_t(b) << 32 | a;
  uint32_t picked = 0;
  for (int i = 0; i < 4; ++i) picked |= uint32_t(bytes >> (selector >> 4 * i & 7) * 8 & 0xff) << 8 * i;
  return picked;
}

template <class Arguments>
const char* launch(void (*kernel)(Arguments), int x, int y, int z, int threads, int shared_bytes, void*,
                   const Arguments& arguments) {
  using namespace emulator;
  body = [&] { kernel(arguments); };
  grid[0] = x, grid[1] = y, grid[2] = z, ++counts.launches;
  for (block[0] = 0; block[0] < x; ++block[0])
    for (block[1] = 0; block[1] < y; ++block[1])
      for (block[2] = 0; block[2] < z; ++block[2]) run_block(threads, shared_bytes);
  return fault.empty() ? nullptr : fault.c_str();
}

extern "C" void emulator_reset(bool checks_banks) {
  emulator::readable.clear(), emulator::fault.clear(), emulator::counts = {};
  emulator::checks_banks = checks_banks;
}
extern "C" void emulator_allow(uintptr_t start, uintptr_t bytes) { emulator::readable.push_back({start, start + bytes}); }
extern "C" const emulator::Counts* emulator_counts() { return &emulator::counts; }
