// What the parts of the simulated device share. They are compiled as one unit (see build.py).
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <atomic>

namespace hpu_simulator {

using at::Tensor;
using c10::DispatchKey;
using torch::jit::Stack;

inline const c10::Device kDevice(c10::kHPU, 0);

// Whether to refuse what a card may do but does not promise. Each such refusal ends in the note.
inline std::atomic<bool> strict = false;
inline constexpr char kStrictNote[] = " (Refused because of HPU_PATCHES_SIM_STRICT.)";

inline thread_local bool in_compiled_graph = false;
inline thread_local c10::StreamId current_stream = 0;

// device.cpp
void check_device(c10::Device device);
at::Generator host_generator(const c10::IValue& generator_or_none);
bool is_pinned(const Tensor& host);

// streams.cpp
struct Event;
void defer_download(const Tensor& host);
void wait_for_stream(c10::StreamId stream);
void record_event(Event*& event, c10::StreamId stream);
void wait_for_event(const Event* event);
void order_after_event(const Event* event, c10::StreamId stream);
double milliseconds_between(const Event* start, const Event* end);
void destroy_event(Event* event);

// memory.cpp
c10::Allocator* device_allocator();
const c10::Storage& host_storage(const c10::Storage& device_storage);
c10::Storage adopt(const c10::Storage& host);
void follow_resize(const c10::Storage& device_storage);
Tensor host_alias(const Tensor& device_tensor);
Tensor with_layout_of(const Tensor& layout, c10::Storage storage, DispatchKey key);
int64_t bytes_in_use();

// Holds bytes of the device's budget for as long as it lives.
class Reservation {
  int64_t bytes_;

 public:
  explicit Reservation(int64_t bytes);
  Reservation(const Reservation&) = delete;
  ~Reservation();
};

// counters.cpp
void count_device_read();
void count_eager_shape(size_t hash);
void count_fallback(const std::string& op);

// host_kernels.cpp
using HostKernel = void (*)(const c10::OperatorHandle&, Stack*);
using HostKernels = std::unordered_map<std::string, HostKernel>;
HostKernel host_kernel_for(const c10::OperatorHandle& op);
void run_cpu_kernel(const c10::OperatorHandle& op, Stack* stack);
// `tensor.to(dtype)`, within the card's range of FP8 numbers.
Tensor converted(const Tensor& tensor, at::ScalarType dtype);

// recording.cpp. These take host tensors, and do nothing unless this thread is recording.
void record_allocation(const c10::Storage& host);
void record_call(const c10::OperatorHandle& op, HostKernel kernel,
                 at::ArrayRef<c10::IValue> arguments);
void record_result(const Tensor& host);
void spoil_recording();

// matmul.cpp and indexing.cpp
HostKernels product_kernels();
HostKernels index_kernels();

// arithmetic.cpp
void check_int32_sum(const c10::OperatorHandle& op, const Stack& stack);
bool is_arithmetic(const c10::OperatorHandle& op);
void arithmetic_kernel(const c10::OperatorHandle& op, Stack* stack);
// The least and the greatest value, or zeros unless the tensor holds int32 or int64 values.
std::pair<int64_t, int64_t> range_of(const Tensor& tensor);

// Replaces a call's arguments on the stack with its result.
inline void finish_call(Stack* stack, size_t arguments, Tensor result) {
  torch::jit::drop(*stack, arguments);
  stack->push_back(std::move(result));
}

inline bool is_float(at::ScalarType dtype) {
  return dtype == at::kFloat || dtype == at::kBFloat16 || dtype == at::kHalf;
}

// Calls `visit` on each defined tensor in an argument or result, and stores what it returns.
template <class Visitor>
void map_tensors(c10::IValue& value, Visitor&& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) value = visit(value.toTensor());
  } else if (value.isTensorList() || value.isOptionalTensorList()) {
    auto list = value.toList().copy();  // The caller may still hold the original.
    for (size_t i = 0; i < list.size(); ++i) {
      c10::IValue item = list.get(i);
      if (item.isTensor() && item.toTensor().defined()) list.set(i, visit(item.toTensor()));
    }
    value = std::move(list);
  }
}

}  // namespace hpu_simulator
