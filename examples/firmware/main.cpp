// Runs a firmware folder's self-tests as a microcontroller would: from the array in model_pte.h,
// with static pools of exactly the sizes in model_info.h. Exits with 0 if they all pass.

#include <cstdio>

#include <executorch/extension/data_loader/buffer_data_loader.h>
#include <executorch/runtime/executor/program.h>
#include <executorch/runtime/platform/runtime.h>

#include "model_pte.h"
#include "model_self_test.h"

using namespace executorch::runtime;

namespace {

constexpr size_t kAlignment = 16;
constexpr size_t kMostPlannedBuffers = 8;

// Counts how far the pool has ever been filled.
class Pool : public MemoryAllocator {
 public:
  Pool(uint8_t* start, uint32_t size) : MemoryAllocator(size, start) {}

  void* allocate(size_t size, size_t alignment = kDefaultAlignment) override {
    auto* block = static_cast<uint8_t*>(MemoryAllocator::allocate(size, alignment));
    if (block != nullptr && size_t(block + size - base_address()) > peak) {
      peak = block + size - base_address();
    }
    return block;
  }

  size_t peak = 0;
};

int run(const Program& program, const char* name, int (*self_test)(Method&), Pool& method_pool,
        Pool& temp_pool) {
  Result<MethodMeta> meta = program.method_meta(name);
  if (!meta.ok() || meta->num_memory_planned_buffers() > kMostPlannedBuffers) return -1;

  // The arena comes from the method pool, as in NXP's example.
  Span<uint8_t> buffers[kMostPlannedBuffers];
  const size_t count = meta->num_memory_planned_buffers();
  for (size_t id = 0; id < count; ++id) {
    const size_t size = meta->memory_planned_buffer_size(id).get();
    auto* buffer = static_cast<uint8_t*>(method_pool.allocate(size, kAlignment));
    if (buffer == nullptr) return -1;
    buffers[id] = {buffer, size};
  }
  HierarchicalAllocator arena({buffers, count});
  MemoryManager memory(&method_pool, &arena, &temp_pool);

  Result<Method> method = program.load_method(name, &memory);
  return method.ok() ? self_test(*method) : -1;
}

bool report(const char* name, int wrong, const Pool& method_pool, const Pool& temp_pool) {
  if (wrong < 0) {
    std::printf("%s: FAILED with an error of the runtime\n", name);
  } else {
    std::printf("%s: %s, %d wrong values\n", name, wrong ? "FAILED" : "passed", wrong);
  }
  std::printf("  method pool: %zu of %u bytes\n", method_pool.peak, unsigned(method_pool.size()));
  std::printf("  temp pool: %zu of %u bytes\n", temp_pool.peak, unsigned(temp_pool.size()));
  return wrong == 0;
}

}  // namespace

int main() {
  runtime_init();
  executorch::extension::BufferDataLoader loader(model_pte, sizeof(model_pte));
  Result<Program> program = Program::load(&loader);
  if (!program.ok()) {
    std::printf("The program does not load.\n");
    return 1;
  }

  bool passed = true;
#define RUN(name, self_test, method_bytes, temp_bytes)                        \
  {                                                                           \
    alignas(kAlignment) static uint8_t method_memory[method_bytes];           \
    alignas(kAlignment) static uint8_t temp_memory[temp_bytes];               \
    Pool method_pool(method_memory, sizeof(method_memory));                   \
    Pool temp_pool(temp_memory, sizeof(temp_memory));                         \
    const int wrong = run(*program, name, self_test, method_pool, temp_pool); \
    passed &= report(name, wrong, method_pool, temp_pool);                    \
  }
  MODEL_FOR_EACH_SELF_TEST(RUN)
  return passed ? 0 : 1;
}
