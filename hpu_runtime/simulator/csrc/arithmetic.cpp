// Elementwise ops and reductions. Strict mode refuses the values on which a card goes wrong.
#include <limits>
#include <set>

#include "simulator.h"

namespace hpu_simulator {

template <class Integer>
std::pair<int64_t, int64_t> range_as(const Tensor& tensor) {
  const Tensor dense = tensor.contiguous();
  const Integer* values = dense.const_data_ptr<Integer>();
  const auto [lowest, highest] = std::minmax_element(values, values + dense.numel());
  return {*lowest, *highest};
}

std::pair<int64_t, int64_t> range_of(const Tensor& tensor) {
  if (tensor.numel() > 0 && tensor.scalar_type() == at::kLong) return range_as<int64_t>(tensor);
  if (tensor.numel() > 0 && tensor.scalar_type() == at::kInt) return range_as<int32_t>(tensor);
  return {0, 0};
}

// A card stores int64 whole, but computes it with 32-bit kernels.
void check_32_bits(const c10::OperatorHandle& op, const c10::IValue& value) {
  std::pair<int64_t, int64_t> range;
  if (value.isInt()) range = {value.toInt(), value.toInt()};
  if (value.isTensor() && value.toTensor().defined()) range = range_of(value.toTensor());
  for (int64_t extreme : {range.first, range.second}) {
    TORCH_CHECK(extreme == static_cast<int32_t>(extreme), op.schema().name(), " meets ", extreme,
                " in int64 arithmetic, which a card does in 32 bits.", kStrictNote);
  }
}

// A float among the operands makes it a cast and float arithmetic, and a card does both whole.
bool computes_in_int64(c10::ArrayRef<c10::IValue> operands) {
  bool has_int64 = false;
  for (const c10::IValue& operand : operands) {
    if (operand.isDouble()) return false;
    if (!operand.isTensor() || !operand.toTensor().defined()) continue;
    const Tensor& tensor = operand.toTensor();
    if (tensor.is_floating_point()) return false;
    has_int64 |=
        tensor.scalar_type() == at::kLong && !tensor.unsafeGetTensorImpl()->is_wrapped_number();
  }
  return has_int64;
}

// A card's sums saturate where the host's wrap around, so this tries an int32 sum in int64.
void check_int32_sum(const c10::OperatorHandle& op, const Stack& stack) {
  static const std::set<std::string> sums = {
      "aten::add",     "aten::add_",      "aten::addcmul",    "aten::addcmul_",    "aten::cumsum",
      "aten::cumsum_", "aten::index_add", "aten::index_add_", "aten::scatter_add", "aten::sub",
      "aten::scatter_add_", "aten::sub_", "aten::sum"};
  if (!strict || !sums.count(op.schema().name())) return;
  Stack wide = torch::jit::last(stack, op.schema().arguments().size()).vec();
  bool has_int32 = false;
  for (const c10::IValue& argument : wide) {
    if (!argument.isTensor() || !argument.toTensor().defined()) continue;
    if (argument.toTensor().is_floating_point()) return;
    has_int32 |= argument.toTensor().scalar_type() == at::kInt;
  }
  if (!has_int32) return;
  for (c10::IValue& argument : wide) {
    map_tensors(argument, [](const Tensor& tensor) { return tensor.to(at::kLong, false, true); });
  }
  if (auto dtype = op.schema().argumentIndexWithName("dtype")) wide[*dtype] = at::kLong;
  run_cpu_kernel(op, &wide);
  const auto [lowest, highest] = range_of(wide.back().toTensor());
  for (int64_t extreme : {lowest, highest}) {
    TORCH_CHECK(extreme == static_cast<int32_t>(extreme), op.schema().name(), " overflows to ",
                extreme, ". A card's sums have 32 bits, and saturate where the host's wrap around.",
                kStrictNote);
  }
}

void check_angles(const c10::OperatorHandle& op, const c10::IValue& operand) {
  constexpr int kLargestAngle = 150'000;
  static const std::set<std::string> periodic = {"aten::cos", "aten::cos_", "aten::sin",
                                                 "aten::sin_"};
  if (!periodic.count(op.schema().name()) || operand.toTensor().numel() == 0) return;
  const Tensor finite = operand.toTensor().to(at::kFloat).nan_to_num(0, 0, 0);
  const float largest = finite.abs().max().item<float>();
  TORCH_CHECK(largest <= kLargestAngle, op.schema().name(), " got an angle of ", largest,
              " radians, and a card's result is wrong above about ", kLargestAngle,
              ". Compute the table on the host.", kStrictNote);
}

// torch's CPU kernels cannot compute with FP8 numbers. A card can.
bool ran_as_fp8(const c10::OperatorHandle& op, Stack* stack) {
  const size_t count = op.schema().arguments().size();
  const c10::IValue& first = torch::jit::peek(*stack, 0, count);
  if (!first.isTensor() || !c10::isFloat8Type(first.toTensor().scalar_type())) return false;
  static const std::set<std::string> basic = {"aten::add", "aten::div", "aten::mul", "aten::sub"};
  if (!basic.count(op.schema().name()) || op.schema().is_mutable()) return false;
  const c10::IValue& second = torch::jit::peek(*stack, 1, count);
  const at::ScalarType dtype = first.toTensor().scalar_type();
  const bool is_number = !second.isTensor() || second.toTensor().dim() == 0;
  if (!is_number && second.toTensor().scalar_type() != dtype) return false;
  for (size_t i = 0; i < 2; ++i) {
    map_tensors(torch::jit::peek(*stack, i, count),
                [](const Tensor& tensor) { return converted(tensor, at::kFloat); });
  }
  run_cpu_kernel(op, stack);
  stack->back() = converted(stack->back().toTensor(), dtype);
  return true;
}

void arithmetic_kernel(const c10::OperatorHandle& op, Stack* stack) {
  if (ran_as_fp8(op, stack)) return;
  if (!strict) return run_cpu_kernel(op, stack);
  const auto& parameters = op.schema().arguments();
  auto arguments = torch::jit::last(*stack, parameters.size());
  check_angles(op, arguments[0]);
  check_int32_sum(op, *stack);
  if (computes_in_int64(arguments)) {
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (!parameters[i].is_out()) check_32_bits(op, arguments[i]);
    }
  }
  run_cpu_kernel(op, stack);
  for (const c10::IValue& result : torch::jit::last(*stack, op.schema().returns().size())) {
    if (result.isTensor() && computes_in_int64(result)) check_32_bits(op, result);
  }
}

bool is_arithmetic(const c10::OperatorHandle& op) {
  // torch's tag misses the reductions, and some overloads of the bitwise ops.
  static const std::set<std::string> untagged = {
      "aten::__ilshift__", "aten::__irshift__", "aten::__lshift__", "aten::__rshift__",
      "aten::amax",        "aten::amin",        "aten::aminmax",    "aten::arange",
      "aten::argmax",      "aten::argmin",      "aten::cumprod",    "aten::cumprod_",
      "aten::cumsum",      "aten::cumsum_",     "aten::eq_",        "aten::floor_divide",
      "aten::floor_divide_", "aten::max",       "aten::min",        "aten::prod",
      "aten::sort",        "aten::sum",         "aten::topk",       "aten::where"};
  const std::string& name = op.schema().name();
  return op.hasTag(at::Tag::pointwise) || untagged.count(name) ||
         name.starts_with("aten::bitwise_");
}

}  // namespace hpu_simulator
