// What torch asks of a device type: a guard, streams, events, generators and pinned memory.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/detail/HPUHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>

#include <mutex>
#include <unordered_set>

#include "simulator.h"

namespace hpu_simulator {

void check_device(c10::Device device) {
  TORCH_CHECK(device.index() <= 0, "A process owns one card and sees it as hpu:0, not ", device);
}

// Like Habana's guard, this one has no synchronizeDevice. Polling counts as waiting.
class Guard final : public c10::impl::DeviceGuardImplInterface {
  static inline std::atomic<c10::StreamId> last_stream = 0;

  static c10::Stream stream(c10::StreamId id) {
    return c10::Stream(c10::Stream::UNSAFE, kDevice, id);
  }
  static Event* as_event(void* event) { return static_cast<Event*>(event); }

 public:
  c10::DeviceType type() const override { return c10::kHPU; }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  c10::Device getDevice() const override { return kDevice; }
  void setDevice(c10::Device device) const override { check_device(device); }
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  c10::Device exchangeDevice(c10::Device device) const override {
    check_device(device);
    return kDevice;
  }

  c10::Stream getStream(c10::Device) const override { return stream(current_stream); }
  c10::Stream getDefaultStream(c10::Device) const override { return stream(0); }
  c10::Stream getNewStream(c10::Device, int) const override { return stream(++last_stream); }
  c10::Stream exchangeStream(c10::Stream next) const override {
    return stream(std::exchange(current_stream, next.id()));
  }
  void synchronizeStream(const c10::Stream& stream) const override { wait_for_stream(stream.id()); }
  bool queryStream(const c10::Stream& stream) const override {
    wait_for_stream(stream.id());
    return true;
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex,
              c10::EventFlag) const override {
    Event* recorded = as_event(*event);
    record_event(recorded, stream.id());
    *event = recorded;
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    destroy_event(as_event(event));
  }
  void block(void* event, const c10::Stream& stream) const override {
    order_after_event(as_event(event), stream.id());
  }
  void synchronizeEvent(void* event) const override { wait_for_event(as_event(event)); }
  bool queryEvent(void* event) const override {
    wait_for_event(as_event(event));
    return true;
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    return milliseconds_between(as_event(start), as_event(end));
  }
};

struct DeviceGenerator final : c10::GeneratorImpl {
  at::Generator host;

  explicit DeviceGenerator(at::Generator generator = at::detail::createCPUGenerator())
      : GeneratorImpl(kDevice, c10::DispatchKeySet(DispatchKey::HPU)), host(std::move(generator)) {}

  void set_current_seed(uint64_t seed) override { host.set_current_seed(seed); }
  uint64_t current_seed() const override { return host.current_seed(); }
  uint64_t seed() override { return host.seed(); }
  void set_offset(uint64_t offset) override { host.set_offset(offset); }
  uint64_t get_offset() const override { return host.get_offset(); }
  void set_state(const c10::TensorImpl& state) override {
    host.unsafeGetGeneratorImpl()->set_state(state);
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    return host.unsafeGetGeneratorImpl()->get_state();
  }
  DeviceGenerator* clone_impl() const override { return new DeviceGenerator(host.clone()); }
};

// Never destroyed: it owns a Python object, and Python is gone when static destructors run.
at::Generator& default_generator = *new at::Generator(at::make_generator<DeviceGenerator>());

at::Generator host_generator(const c10::IValue& generator_or_none) {
  auto generator = generator_or_none.isNone() ? default_generator : generator_or_none.toGenerator();
  TORCH_CHECK(generator.device().is_hpu(), "Expected a 'hpu' device type for generator but found '",
              generator.device().type(), "'");
  return generator.get<DeviceGenerator>()->host;
}

class PinnedAllocator final : public c10::Allocator {
  static inline std::mutex mutex;
  static inline auto& live = *new std::unordered_set<const void*>;

  static void release(void* data) {
    {
      std::lock_guard lock(mutex);
      live.erase(data);
    }
    c10::free_cpu(data);
  }

 public:
  at::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    std::lock_guard lock(mutex);
    if (data) live.insert(data);
    return {data, data, release, c10::Device(c10::kCPU)};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
  static bool owns(const void* data) {
    std::lock_guard lock(mutex);
    return live.count(data);
  }
};

bool is_pinned(const Tensor& host) { return PinnedAllocator::owns(host.storage().data()); }

struct Hooks final : at::HPUHooksInterface {
  void init() const override {}
  bool hasHPU() const override { return true; }
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  c10::Device getDeviceFromPtr(void*) const override { return kDevice; }
  bool isPinnedPtr(const void* data) const override { return PinnedAllocator::owns(data); }
  c10::Allocator* getPinnedMemoryAllocator() const override {
    static auto* allocator = new PinnedAllocator;
    return allocator;
  }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override {
    return default_generator;
  }
  at::Generator getNewGenerator(c10::DeviceIndex) const override {
    return at::make_generator<DeviceGenerator>();
  }
};

C10_REGISTER_GUARD_IMPL(HPU, Guard);

TORCH_LIBRARY_FRAGMENT(hpu_simulator, library) {
  library.def("set_default_generator(Generator? generator) -> ()",
              [](std::optional<at::Generator> generator) { default_generator = *generator; });
}

// torch makes each device's hooks once, on first use, and has no way to replace them. So they are
// overwritten where they lie, which is sound only for classes that add no data.
template <class Replacement, class Interface>
void overwrite(const Interface& hooks) {
  static_assert(sizeof(Replacement) == sizeof(Interface));
  new (const_cast<Interface*>(&hooks)) Replacement();
}

extern "C" void hpu_simulator_become_accelerator() {
  overwrite<Hooks>(at::detail::getHPUHooks());
  // A CUDA build of torch refuses a second accelerator, so it gets a CPU build's empty hooks.
  overwrite<at::CUDAHooksInterface>(at::detail::getCUDAHooks());
  c10::SetAllocator(c10::kHPU, device_allocator());
}

}  // namespace hpu_simulator
