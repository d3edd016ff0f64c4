// Runs an op on the device: checks its arguments as a card would, runs a host kernel on zero-copy
// aliases of them, and tags the results as `hpu`.
#include <ATen/EmptyTensor.h>
#include <ATen/ops/_to_copy_native.h>
#include <ATen/ops/empty_like.h>
#include <c10/util/hash.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>

#include <set>

#include "simulator.h"

namespace hpu_simulator {

void check_dtype(at::ScalarType dtype) {
  TORCH_CHECK(!c10::isComplexType(dtype), "Complex types are not supported on hpu, got ", dtype);
}

// A card computes float64 as float32, and says nothing.
void narrow_float64(const Tensor& host) {
  if (host.scalar_type() == at::kDouble) host.copy_(host.to(at::kFloat));
}

bool has_mask(const c10::IValue& indices) {
  for (const c10::IValue& index : indices.toListRef()) {
    if (!index.isTensor() || !index.toTensor().defined()) continue;
    auto dtype = index.toTensor().scalar_type();
    if (dtype == at::kBool || dtype == at::kByte) return true;
  }
  return false;
}

// The tensors of one call, on both sides.
class Aliases {
  struct Pair {
    Tensor device, host;
    bool written;
  };
  c10::SmallVector<Pair, 6> pairs_;

 public:
  Tensor to_host(const Tensor& tensor, bool written) {
    for (Pair& pair : pairs_) {
      if (!pair.device.is_same(tensor)) continue;
      pair.written |= written;
      return pair.host;
    }
    pairs_.push_back({tensor, host_alias(tensor), written});
    return pairs_.back().host;
  }

  // resize_ and out= change the alias's size and memory.
  void carry_back_writes() {
    for (auto& [device, host, written] : pairs_) {
      if (!written) continue;
      narrow_float64(host);
      follow_resize(device.storage());
      if (host.sizes() != device.sizes() || host.strides() != device.strides()) {
        device.unsafeGetTensorImpl()->set_sizes_and_strides(host.sizes(), host.strides(),
                                                            host.storage_offset());
      }
    }
  }

  Tensor to_device(const Tensor& result) {
    check_dtype(result.scalar_type());
    for (Pair& pair : pairs_) {
      if (pair.host.is_same(result)) return pair.device;
    }
    for (Pair& pair : pairs_) {
      if (!pair.host.is_alias_of(result)) continue;
      return with_layout_of(result, pair.device.storage(), DispatchKey::HPU);
    }
    narrow_float64(result);
    Tensor tensor = with_layout_of(result, adopt(result.storage()), DispatchKey::HPU);
    pairs_.push_back({tensor, result, false});
    return tensor;
  }

  size_t hash_shapes(size_t hash) const {
    for (const Pair& pair : pairs_) {
      hash = c10::get_hash(hash, static_cast<int>(pair.host.scalar_type()), pair.host.dim());
      for (int64_t size : pair.host.sizes()) hash = c10::get_hash(hash * 0x9e3779b97f4a7c15, size);
    }
    return hash;
  }
};

class DeviceOp final : public c10::OperatorKernel {
  c10::OperatorHandle host_op_;
  HostKernel kernel_;
  bool is_copy_, is_resize_, is_one_hot_, takes_indices_, reads_values_;
  std::optional<int> generator_, output_size_;

  // As on other accelerators, a host tensor may be a scalar, an index, or one side of a copy.
  void check_host_tensor(const c10::FunctionSchema& schema, size_t i, const Tensor& tensor) const {
    bool is_scalar = tensor.dim() == 0 && !is_written(schema.arguments()[i]);
    TORCH_CHECK(is_copy_ || (tensor.is_cpu() && (is_scalar || (takes_indices_ && i == 1))),
                "Expected all tensors to be on the same device, but ", schema.name(), " got '",
                schema.arguments()[i].name(), "' on ", tensor.device(), " and others on hpu:0");
  }

  static bool is_written(const c10::Argument& argument) {
    return argument.alias_info() && argument.alias_info()->isWrite();
  }

  // Whether the host must wait for values: to get them, or to learn the result's shape.
  bool reads_device(c10::ArrayRef<c10::IValue> arguments) const {
    if (is_copy_) return !arguments[0].toTensor().is_hpu();
    if (is_one_hot_) return arguments[1].toInt() == -1;
    if (takes_indices_) return has_mask(arguments[1]);
    return reads_values_ && !(output_size_ && !arguments[*output_size_].isNone());
  }

 public:
  explicit DeviceOp(const c10::OperatorHandle& host_op)
      : host_op_(host_op), kernel_(host_kernel_for(host_op)) {
    const std::string& name = host_op.schema().name();
    is_copy_ = name == "aten::copy_";
    is_resize_ = name == "aten::resize_";
    is_one_hot_ = name == "aten::one_hot";
    takes_indices_ = name == "aten::index" || name == "aten::_index_put_impl_";
    reads_values_ = host_op.hasTag(at::Tag::data_dependent_output) ||
                    host_op.hasTag(at::Tag::dynamic_output_shape);
    generator_ = host_op.schema().argumentIndexWithName("generator");
    output_size_ = host_op.schema().argumentIndexWithName("output_size");
  }

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, Stack* stack) {
    const c10::FunctionSchema& schema = op.schema();
    const size_t count = schema.arguments().size(), first = stack->size() - count;
    const bool reads = reads_device(torch::jit::last(*stack, count));
    // A compiled graph has finished when it returns. Any other read waits for its stream.
    const bool is_deferred =
        strict && is_copy_ && reads && stack->back().toBool() && !in_compiled_graph;
    if (strict && reads && !is_deferred) wait_for_stream(current_stream);
    bool uses_host_tensor = false;
    Aliases aliases;

    for (size_t i = 0; i < count; ++i) {
      c10::IValue& argument = (*stack)[first + i];
      if (argument.isDevice()) {
        check_device(argument.toDevice());
        argument = c10::Device(c10::kCPU);
      }
      map_tensors(argument, [&](const Tensor& tensor) {
        if (tensor.is_hpu()) return aliases.to_host(tensor, is_written(schema.arguments()[i]));
        check_host_tensor(schema, i, tensor);
        uses_host_tensor = true;
        return tensor;
      });
    }
    if (generator_) (*stack)[first + *generator_] = host_generator((*stack)[first + *generator_]);

    {
      // Autograd and the version counters have already seen this op, on the device's tensors.
      at::AutoDispatchBelowADInplaceOrView below_autograd;
      record_call(host_op_, kernel_, torch::jit::last(*stack, count));
      kernel_(host_op_, stack);
      aliases.carry_back_writes();
      for (size_t i = first; i < stack->size() && !(is_copy_ && reads); ++i) {
        map_tensors((*stack)[i], [&](const Tensor& result) {
          Tensor tensor = aliases.to_device(result);
          record_result(result);
          return tensor;
        });
      }
    }

    if (is_deferred) defer_download(stack->back().toTensor());
    if (reads) {
      count_device_read();
      spoil_recording();
    }
    bool is_transfer = is_copy_ ? uses_host_tensor : reads && !stack->back().isTensor();
    if (!is_transfer && !is_resize_) {
      count_eager_shape(aliases.hash_shapes(std::hash<c10::OperatorHandle>()(op)));
    }
  }
};

// For kernels that never touch the data, and so work on the device's tensors as they are.
void run_on_metadata(const c10::OperatorHandle& op, Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
  if (stack->back().isTensor()) check_dtype(stack->back().toTensor().scalar_type());
}

at::ScalarType checked_dtype(std::optional<at::ScalarType> dtype,
                             std::optional<at::Device> device) {
  check_device(device.value_or(kDevice));
  check_dtype(c10::dtype_or_default(dtype));
  return c10::dtype_or_default(dtype);
}

Tensor empty(at::IntArrayRef size, std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
             std::optional<at::Device> device, std::optional<bool> pin_memory,
             std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned");
  return at::detail::empty_generic(size, device_allocator(), c10::DispatchKeySet(DispatchKey::HPU),
                                   checked_dtype(dtype, device), format);
}

Tensor empty_strided(at::IntArrayRef size, at::IntArrayRef stride,
                     std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                     std::optional<at::Device> device, std::optional<bool> pin_memory) {
  TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned");
  return at::detail::empty_strided_generic(size, stride, device_allocator(),
                                           c10::DispatchKeySet(DispatchKey::HPU),
                                           checked_dtype(dtype, device));
}

Tensor& set_empty(Tensor& self) {
  return self.set_(c10::Storage(c10::Storage::use_byte_size_t(), 0, device_allocator(), true));
}

// Stock torch pins the result of a non-blocking download, which no page of its promises, and a card
// may run Habana's own build. So strict mode pins only what the program asks to be pinned.
Tensor to_copy(const Tensor& self, std::optional<at::ScalarType> dtype,
               std::optional<at::Layout> layout, std::optional<at::Device> device,
               std::optional<bool> pin_memory, bool non_blocking,
               std::optional<at::MemoryFormat> format) {
  if (strict && non_blocking && self.is_hpu() && device && device->is_cpu()) {
    return at::empty_like(self, dtype, layout, device, pin_memory, format).copy_(self, true);
  }
  return at::native::_to_copy(self, dtype, layout, device, pin_memory, non_blocking, format);
}

void convert(Stack& stack, size_t first, at::ScalarType from, at::ScalarType to) {
  for (size_t i = first; i < stack.size(); ++i) {
    map_tensors(stack[i], [&](const Tensor& tensor) {
      return tensor.scalar_type() == from ? tensor.to(to) : tensor;
    });
  }
}

// Any other op with a CPU kernel, such as one of another library's, which may be loaded later.
void run_other_op(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  // The bridge has kernels for these. It runs the others on the host.
  static const std::set<std::string> on_the_card = {
      "torchvision::_deform_conv2d_backward", "torchvision::_roi_align_backward",
      "torchvision::deform_conv2d", "torchvision::nms", "torchvision::roi_align"};
  const std::string& name = op.schema().name();
  TORCH_CHECK_NOT_IMPLEMENTED(op.hasKernelForDispatchKey(DispatchKey::CPU), "Could not run '", name,
                              "' with arguments from the 'HPU' backend: it has no kernel for that "
                              "backend, and none for the CPU to fall back to.");
  bool falls_back = !on_the_card.count(name);
  if (falls_back) count_fallback(name);
  spoil_recording();  // Its results' shapes may depend on values.
  DeviceOp device_op(op);
  if (falls_back) return device_op(op, keys, stack);

  // The bridge's kernels take bfloat16 too, and torchvision's for the CPU do not.
  size_t first = stack->size() - op.schema().arguments().size();
  bool in_bfloat16 = (*stack)[first].toTensor().scalar_type() == at::kBFloat16;
  convert(*stack, first, at::kBFloat16, at::kFloat);
  device_op(op, keys, stack);
  if (in_bfloat16) convert(*stack, first, at::kFloat, at::kBFloat16);
}

// Registrations last as long as their library, and the device cannot be unloaded.
torch::Library& permanent_library(const std::string& name_space,
                                  DispatchKey key = DispatchKey::HPU) {
  using torch::Library;
  return *new Library(Library::IMPL, name_space, key, __FILE__, __LINE__);
}

void bind(torch::Library& library, const c10::OperatorName& name, const c10::OperatorHandle& host) {
  library.impl(c10::toString(name).c_str(),
               torch::CppFunction::makeFromBoxedFunctor(std::make_unique<DeviceOp>(host)));
}

// Gives the device every aten op that has a CPU kernel. The others are compositions of those.
extern "C" void hpu_simulator_bind_aten() {
  const std::set<std::string> metadata_only = {
      "aten::_reshape_alias", "aten::as_strided",      "aten::is_set_to",    "aten::set_",
      "aten::unfold",         "aten::view_as_complex", "aten::view_as_real", "aten::view"};
  // These are compositions that choose their kernel by device type, and do not know ours.
  const std::set<std::string> device_aware = {"aten::convolution", "aten::convolution_backward",
                                              "aten::copy_"};

  torch::Library& library = permanent_library("aten");
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("set_", set_empty);
  library.impl("_to_copy", to_copy);
  library.impl("record_stream", [](Tensor&, c10::Stream) {});

  permanent_library("_").fallback(torch::CppFunction::makeFromBoxedFunction<run_other_op>());

  auto& dispatcher = c10::Dispatcher::singleton();
  // torch's composition reads the classes back to check them. A card has a kernel that does not.
  bind(library, {"aten::one_hot", ""}, dispatcher.findSchemaOrThrow("aten::one_hot", ""));
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    auto op = dispatcher.findSchema(name);
    if (!op || name.getNamespace() != "aten" || op->hasKernelForDispatchKey(DispatchKey::HPU) ||
        op->hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd) ||
        !(op->hasKernelForDispatchKey(DispatchKey::CPU) || device_aware.count(name.name))) {
      continue;
    }
    if (metadata_only.count(name.name)) {
      library.impl(c10::toString(name).c_str(),
                   torch::CppFunction::makeFromBoxedFunction<run_on_metadata>());
    } else {
      bind(library, name, *op);
    }
  }
}

// Serves a device-only op with the CPU kernel of the op of the same name in `hpu_host`.
extern "C" void hpu_simulator_bind(const char* name_space, const char* name, const char* overload) {
  std::string suffix = std::string("::") + name;
  auto& dispatcher = c10::Dispatcher::singleton();
  auto host = dispatcher.findSchemaOrThrow(("hpu_host" + suffix).c_str(), overload);
  const c10::OperatorName op(name_space + suffix, overload);
  bind(permanent_library(name_space), op, host);
  // Without this, a backward pass would only warn, and leave out the op's gradient.
  permanent_library(name_space, DispatchKey::AutogradHPU)
      .impl(c10::toString(op).c_str(), torch::autograd::autogradNotImplementedFallback());
}

}  // namespace hpu_simulator
