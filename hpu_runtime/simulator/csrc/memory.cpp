// Device memory: a host storage, kept alive by a pointer tagged `hpu`, and charged to a budget.
#include <c10/core/CPUAllocator.h>

#include <mutex>

#include "simulator.h"

namespace hpu_simulator {

// native.py mirrors this layout.
struct MemoryStats {
  int64_t limit, in_use, peak, allocations, frees;
};

MemoryStats memory;
std::mutex memory_mutex;

// The caller holds the mutex.
void check_room_for(int64_t bytes) {
  TORCH_CHECK_WITH(OutOfMemoryError, bytes <= memory.limit - memory.in_use,
                   "PT_DEVMEM Allocation failed for size::", bytes,
                   ". The simulated hpu is out of memory: ", memory.in_use, " of ", memory.limit,
                   " bytes are in use. HPU_PATCHES_SIM_MEMORY sets its size in GiB.");
}

Reservation::Reservation(int64_t bytes) : bytes_(bytes) {
  std::lock_guard lock(memory_mutex);
  check_room_for(bytes);
  memory.in_use += bytes;
  memory.peak = std::max(memory.peak, memory.in_use);
  ++memory.allocations;
}

Reservation::~Reservation() {
  std::lock_guard lock(memory_mutex);
  memory.in_use -= bytes_;
  ++memory.frees;
}

int64_t bytes_in_use() {
  std::lock_guard lock(memory_mutex);
  return memory.in_use;
}

// Host kernels grow a tensor with this, so that the budget can refuse while the old data is intact.
struct GrowthAllocator final : c10::Allocator {
  at::DataPtr allocate(size_t bytes) override {
    std::lock_guard lock(memory_mutex);
    check_room_for(bytes);
    return c10::GetCPUAllocator()->allocate(bytes);
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

struct Block {
  Reservation reservation;  // First, so that the host is never asked for more than the budget.
  c10::Storage host;

  explicit Block(const c10::Storage& storage) : reservation(storage.nbytes()), host(storage) {}
  explicit Block(size_t bytes)
      : reservation(bytes),
        host(c10::Storage::use_byte_size_t(), bytes, c10::GetCPUAllocator(), /*resizable=*/true) {}

  static void release(void* block) { delete static_cast<Block*>(block); }

  at::DataPtr owning_pointer() {
    static auto* growth_allocator = new GrowthAllocator;
    host.unsafeGetStorageImpl()->set_allocator(growth_allocator);
    return {host.mutable_data(), this, release, kDevice};
  }
};

// Like Habana's, this is not a DeviceAllocator, so torch.accelerator's memory calls raise.
struct DeviceMemory final : c10::Allocator {
  at::DataPtr allocate(size_t bytes) override {
    auto* block = new Block(bytes);
    record_allocation(block->host);
    return block->owning_pointer();
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

c10::Allocator* device_allocator() {
  static auto* allocator = new DeviceMemory;
  return allocator;
}

// torch wraps a bare address, which is the host's too, when it pickles a tensor of the device.
bool is_bare_address(const c10::Storage& device_storage) {
  return device_storage.data_ptr().get_deleter() != Block::release;
}

const c10::Storage& host_storage(const c10::Storage& device_storage) {
  auto* block = device_storage.data_ptr().cast_context<Block>(Block::release);
  TORCH_CHECK(block, "This hpu tensor's memory did not come from the simulated device");
  return block->host;
}

// Makes a host kernel's result device memory, without a copy.
c10::Storage adopt(const c10::Storage& host) {
  return c10::Storage(c10::Storage::use_byte_size_t(), host.nbytes(),
                      (new Block(host))->owning_pointer(), device_allocator(), /*resizable=*/true);
}

// A host kernel that grows a tensor (resize_, out=) moves its memory.
void follow_resize(const c10::Storage& device_storage) {
  if (is_bare_address(device_storage)) return;
  c10::Storage host = host_storage(device_storage);
  if (host.data() == device_storage.data()) return;
  device_storage.set_data_ptr_noswap((new Block(host))->owning_pointer());
  device_storage.set_nbytes(host.nbytes());
}

Tensor with_layout_of(const Tensor& layout, c10::Storage storage, DispatchKey key) {
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage),
                                                         c10::DispatchKeySet(key), layout.dtype());
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(layout.sizes(), layout.strides(),
                                                      layout.storage_offset());
  return tensor;
}

Tensor host_alias(const Tensor& tensor) {
  const c10::Storage& storage = tensor.storage();
  if (!is_bare_address(storage)) {
    return with_layout_of(tensor, host_storage(storage), DispatchKey::CPU);
  }
  c10::Storage borrowed(c10::Storage::use_byte_size_t(), storage.nbytes(),
                        at::DataPtr(storage.mutable_data(), c10::kCPU));
  return with_layout_of(tensor, std::move(borrowed), DispatchKey::CPU);
}

TORCH_LIBRARY_FRAGMENT(hpu_simulator, library) {
  library.def("host_alias(Tensor tensor) -> Tensor",
              torch::dispatch(DispatchKey::HPU, [](const Tensor& tensor) {
                spoil_recording();  // The caller's work on the alias would be missing from it.
                return host_alias(tensor);
              }));
}

extern "C" void hpu_simulator_memory_stats(MemoryStats* stats) {
  std::lock_guard lock(memory_mutex);
  *stats = memory;
}

extern "C" void hpu_simulator_set_memory_limit(int64_t bytes) {
  std::lock_guard lock(memory_mutex);
  memory.limit = bytes;
}

extern "C" void hpu_simulator_reset_peak() {
  std::lock_guard lock(memory_mutex);
  memory.peak = memory.in_use;
}

}  // namespace hpu_simulator
