// Counts what would cost time on a card: new shapes outside compiled graphs, reads, and fallbacks.
#include <map>
#include <mutex>
#include <unordered_set>

#include "simulator.h"

namespace hpu_simulator {

std::atomic<int64_t> device_reads = 0;
std::unordered_set<size_t> eager_shapes;
std::mutex eager_shapes_mutex;

void count_device_read() { ++device_reads; }

void count_eager_shape(size_t hash) {
  if (in_compiled_graph) return;
  std::lock_guard lock(eager_shapes_mutex);
  eager_shapes.insert(hash);
}

std::map<std::string, int64_t> fallbacks;
std::mutex fallbacks_mutex;

void count_fallback(const std::string& op) {
  std::lock_guard lock(fallbacks_mutex);
  ++fallbacks[op];
}

TORCH_LIBRARY_FRAGMENT(hpu_simulator, library) {
  library.def("fallbacks() -> Dict(str, int)", [] {
    std::lock_guard lock(fallbacks_mutex);
    c10::Dict<std::string, int64_t> counts;
    for (const auto& [op, count] : fallbacks) counts.insert(op, count);
    return counts;
  });
}

extern "C" int64_t hpu_simulator_device_reads() { return device_reads; }

extern "C" int64_t hpu_simulator_eager_shapes() {
  std::lock_guard lock(eager_shapes_mutex);
  return eager_shapes.size();
}

extern "C" bool hpu_simulator_is_compiled() { return in_compiled_graph; }

extern "C" bool hpu_simulator_exchange_compiled(bool compiled) {
  return std::exchange(in_compiled_graph, compiled);
}

}  // namespace hpu_simulator
