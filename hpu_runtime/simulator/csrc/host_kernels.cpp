// The ops for which torch's CPU kernel alone is not what the device should do.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "simulator.h"

namespace hpu_simulator {

void run_cpu_kernel(const c10::OperatorHandle& op, Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
}

constexpr double kTorchFp8Max = 448;
std::atomic<double> fp8_max = kTorchFp8Max;

// Conversions to FP8 saturate. Gaudi 2 has no numbers above 240: those bit patterns are not finite.
Tensor ready_to_become(const Tensor& source, at::ScalarType to) {
  const auto from = source.scalar_type();
  const double limit = fp8_max;
  if (from != to && to == at::kFloat8_e4m3fn) return source.to(at::kFloat).clamp(-limit, limit);
  if (from != to && from == at::kFloat8_e4m3fn && limit < kTorchFp8Max) {
    Tensor values = source.to(at::kFloat);
    return values.masked_fill_(values.abs().gt(limit), NAN);
  }
  return source;
}

Tensor converted(const Tensor& tensor, at::ScalarType dtype) {
  return ready_to_become(tensor, dtype).to(dtype);
}

void copy_kernel(const c10::OperatorHandle& op, Stack* stack) {
  c10::IValue& source = torch::jit::peek(*stack, 1, 3);
  const auto to = torch::jit::peek(*stack, 0, 3).toTensor().scalar_type();
  source = ready_to_become(source.toTensor(), to);
  run_cpu_kernel(op, stack);
}

// Hands whole pages back to the system, which reads them as zeros. So a KV cache of many GiB
// takes host memory only where it is written.
void zero_kernel(const c10::OperatorHandle& op, Stack* stack) {
  constexpr size_t kLargeBytes = 4 << 20;
  const Tensor& tensor = stack->back().toTensor();
  if (tensor.nbytes() < kLargeBytes || !tensor.is_contiguous()) return run_cpu_kernel(op, stack);
  static const size_t page = sysconf(_SC_PAGESIZE);
  char* begin = static_cast<char*>(tensor.data_ptr());
  size_t head = -reinterpret_cast<uintptr_t>(begin) % page;
  size_t pages = (tensor.nbytes() - head) / page * page;
  if (madvise(begin + head, pages, MADV_DONTNEED) != 0) return run_cpu_kernel(op, stack);
  std::memset(begin, 0, head);
  std::memset(begin + head + pages, 0, tensor.nbytes() - head - pages);
}

// torch's exp is ten times slower where it underflows, which is every masked attention score.
// Results below the smallest normal number are flushed to zero.
void exp_kernel(const c10::OperatorHandle& op, Stack* stack) {
  constexpr float kUnderflow = -87.3365f;
  Tensor input = stack->back().toTensor();
  if (input.scalar_type() != at::kFloat || !input.is_contiguous()) return run_cpu_kernel(op, stack);
  Tensor output = input.new_empty(input.sizes());
  const float* x = input.const_data_ptr<float>();
  float* y = output.data_ptr<float>();
  const int64_t count = input.numel();
  for (int64_t i = 0; i < count; ++i) y[i] = x[i] < kUnderflow ? 0 : x[i];
  output.exp_();
  for (int64_t i = 0; i < count; ++i) y[i] = x[i] < kUnderflow ? 0 : y[i];
  stack->back() = std::move(output);
}

// torch's CPU kernel takes only floats, so libraries pass integers on every other device.
void histc_kernel(const c10::OperatorHandle& op, Stack* stack) {
  c10::IValue& input = torch::jit::peek(*stack, 0, 4);
  const at::ScalarType dtype = input.toTensor().scalar_type();
  if (c10::isFloatingType(dtype)) return run_cpu_kernel(op, stack);
  input = input.toTensor().to(at::kDouble);
  run_cpu_kernel(op, stack);
  stack->back() = stack->back().toTensor().to(dtype);
}

HostKernel host_kernel_for(const c10::OperatorHandle& op) {
  static const HostKernels kernels = [] {
    HostKernels all = {{"aten::copy_", copy_kernel},
                       {"aten::exp", exp_kernel},
                       {"aten::histc", histc_kernel},
                       {"aten::zero_", zero_kernel}};
    all.merge(product_kernels());
    all.merge(index_kernels());
    return all;
  }();
  auto found = kernels.find(c10::toString(op.operator_name()));
  if (found != kernels.end()) return found->second;
  return is_arithmetic(op) ? arithmetic_kernel : run_cpu_kernel;
}

extern "C" void hpu_simulator_set_strict(bool value) { strict = value; }

extern "C" void hpu_simulator_set_fp8_max(double limit) { fp8_max = limit; }

}  // namespace hpu_simulator
