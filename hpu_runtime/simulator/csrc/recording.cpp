// Records the host kernels that one run of a graph calls, and replays them on other inputs.
//
// With static shapes, every operand is a fixed layout over some buffer. So a replay needs no
// Python, no views and no device checks: the recorded run did all that, for the same layouts.
#include <c10/core/CPUAllocator.h>
#include <c10/util/ScopeExit.h>

#include "simulator.h"

namespace hpu_simulator {

constexpr int kNoBuffer = -1;

struct Operand {
  int buffer;
  Tensor layout;  // Has no data.
};

// A kernel's call, or else the allocation of `results[0]`.
struct Step {
  std::optional<c10::OperatorHandle> op;
  HostKernel kernel = nullptr;
  Stack arguments;           // With layouts in place of the tensors.
  std::vector<int> buffers;  // What those layouts lie over, in order.
  std::vector<Operand> results;
  size_t bytes = 0;
  std::vector<int> last_uses;
};

struct Recording {
  std::vector<Operand> inputs, outputs;
  std::vector<size_t> input_bytes;
  std::vector<Step> steps;
  int buffer_count = 0;
  int64_t peak_bytes = 0;  // Above what was in use at the start.
};

Tensor layout_of(const Tensor& tensor) {
  static const auto& nothing = *new c10::Storage(c10::Storage::use_byte_size_t(), 0, at::DataPtr());
  return with_layout_of(tensor, nothing, DispatchKey::CPU);
}

bool same_layout(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.sizes() == b.sizes() && a.strides() == b.strides() &&
         a.storage_offset() == b.storage_offset();
}

bool is_plain(const Tensor& tensor) {
  return tensor.is_hpu() && !tensor.key_set().has(DispatchKey::Python) && !tensor.is_neg();
}

// Puts the inputs' memory in `buffers`. False if they differ from the recorded ones in layout, or
// in which of them share memory.
bool bind_inputs(const Recording& recording, at::TensorList inputs,
                 std::vector<c10::Storage>& buffers) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Operand& recorded = recording.inputs[i];
    if (!is_plain(inputs[i]) || !same_layout(inputs[i], recorded.layout)) return false;
    const c10::Storage& memory = host_storage(inputs[i].storage());
    c10::Storage& buffer = buffers[recorded.buffer];
    if (memory.nbytes() < recording.input_bytes[i]) return false;
    if (buffer && !buffer.is_alias_of(memory)) return false;
    buffer = memory;
  }
  return true;
}

class Recorder {
  std::unique_ptr<Recording> recording_ = std::make_unique<Recording>();
  std::unordered_map<const c10::StorageImpl*, int> buffers_;
  // These free a buffer's data when the run does, but keep its address from being reused.
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> addresses_;
  std::vector<Tensor> inputs_;
  const int64_t bytes_at_start_ = bytes_in_use();

  int find(const c10::Storage& host) const {
    auto found = buffers_.find(host.unsafeGetStorageImpl());
    return found == buffers_.end() ? kNoBuffer : found->second;
  }

  int add(const c10::Storage& host) {
    addresses_.push_back(host.getWeakStorageImpl());
    return buffers_[host.unsafeGetStorageImpl()] = recording_->buffer_count++;
  }

  // Frees each buffer after the last step that names it.
  void plan_frees() {
    std::vector<bool> needed_later(recording_->buffer_count);
    for (const Operand& output : recording_->outputs) needed_later[output.buffer] = true;
    for (auto step = recording_->steps.rbegin(); step != recording_->steps.rend(); ++step) {
      std::vector<int> named = step->buffers;
      for (const Operand& result : step->results) named.push_back(result.buffer);
      for (int buffer : named) {
        if (buffer == kNoBuffer || needed_later[buffer]) continue;
        needed_later[buffer] = true;
        step->last_uses.push_back(buffer);
      }
    }
  }

 public:
  bool replayable = true;

  explicit Recorder(at::TensorList inputs) : inputs_(inputs.vec()) {
    replayable = std::all_of(inputs.begin(), inputs.end(), is_plain);
    for (size_t i = 0; replayable && i < inputs.size(); ++i) {
      const c10::Storage& host = host_storage(inputs[i].storage());
      int buffer = find(host) == kNoBuffer ? add(host) : find(host);
      recording_->inputs.push_back({buffer, layout_of(inputs[i])});
      recording_->input_bytes.push_back(host.nbytes());
    }
  }

  void note_memory() {
    recording_->peak_bytes = std::max(recording_->peak_bytes, bytes_in_use() - bytes_at_start_);
  }

  void allocation(const c10::Storage& host) {
    recording_->steps.push_back({.results = {{add(host), {}}}, .bytes = host.nbytes()});
    note_memory();
  }

  void call(const c10::OperatorHandle& op, HostKernel kernel, at::ArrayRef<c10::IValue> arguments) {
    Step step{.op = op, .kernel = kernel, .arguments = arguments.vec()};
    for (c10::IValue& argument : step.arguments) {
      map_tensors(argument, [&](const Tensor& tensor) {
        step.buffers.push_back(find(tensor.storage()));
        if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return tensor;
        // Memory from elsewhere may change before a replay, and float64 needs narrowing.
        replayable &= step.buffers.back() != kNoBuffer && tensor.scalar_type() != at::kDouble;
        return layout_of(tensor);
      });
    }
    recording_->steps.push_back(std::move(step));
  }

  void result(const Tensor& host) {
    replayable &= host.scalar_type() != at::kDouble;
    int fresh = find(host.storage()) == kNoBuffer ? add(host.storage()) : kNoBuffer;
    recording_->steps.back().results.push_back({fresh, layout_of(host)});
    note_memory();
  }

  Recording* finish(at::TensorList outputs) {
    // A graph can also change an input's shape or memory, which no kernel's call shows.
    std::vector<c10::Storage> buffers(recording_->buffer_count);
    if (!replayable || !bind_inputs(*recording_, inputs_, buffers)) return nullptr;
    for (const Operand& input : recording_->inputs) {
      if (find(buffers[input.buffer]) != input.buffer) return nullptr;
    }
    for (const Tensor& output : outputs) {
      int buffer = is_plain(output) ? find(host_storage(output.storage())) : kNoBuffer;
      if (buffer == kNoBuffer) return nullptr;
      recording_->outputs.push_back({buffer, layout_of(output)});
    }
    plan_frees();
    return recording_.release();
  }
};

thread_local std::unique_ptr<Recorder> recorder;

void record_allocation(const c10::Storage& host) {
  if (recorder) recorder->allocation(host);
}

void record_call(const c10::OperatorHandle& op, HostKernel kernel,
                 at::ArrayRef<c10::IValue> arguments) {
  if (recorder) recorder->call(op, kernel, arguments);
}

void record_result(const Tensor& host) {
  if (recorder) recorder->result(host);
}

void spoil_recording() {
  if (recorder) recorder->replayable = false;
}

void run_step(const Step& step, std::vector<c10::Storage>& buffers, Stack& stack) {
  if (!step.op) {
    buffers[step.results[0].buffer] = c10::Storage(c10::Storage::use_byte_size_t(), step.bytes,
                                                   c10::GetCPUAllocator(), /*resizable=*/true);
    return;
  }
  stack = step.arguments;
  auto buffer = step.buffers.begin();
  for (c10::IValue& argument : stack) {
    map_tensors(argument, [&](const Tensor& layout) {
      int index = *buffer++;
      return index == kNoBuffer ? layout : with_layout_of(layout, buffers[index], DispatchKey::CPU);
    });
  }
  step.kernel(*step.op, &stack);
  auto recorded = step.results.begin();
  for (c10::IValue& value : stack) {
    map_tensors(value, [&](const Tensor& result) {
      TORCH_CHECK(recorded != step.results.end() && result.sizes() == recorded->layout.sizes(),
                  step.op->schema().name(), " has a data-dependent shape, and cannot be compiled");
      if (recorded->buffer != kNoBuffer) buffers[recorded->buffer] = result.storage();
      ++recorded;
      return result;
    });
  }
  stack.clear();
}

// Returns false, having done nothing, if the recording does not fit these inputs.
std::tuple<bool, std::vector<Tensor>> replay(int64_t handle, at::TensorList inputs) {
  const Recording& recording = *reinterpret_cast<Recording*>(handle);
  std::vector<c10::Storage> buffers(recording.buffer_count);
  if (!bind_inputs(recording, inputs, buffers)) return {false, {}};
  {
    Reservation intermediates(recording.peak_bytes);
    at::AutoDispatchBelowADInplaceOrView below_autograd;
    auto restore = c10::make_scope_exit(
        [previous = std::exchange(in_compiled_graph, true)] { in_compiled_graph = previous; });
    Stack stack;
    for (const Step& step : recording.steps) {
      run_step(step, buffers, stack);
      for (int buffer : step.last_uses) buffers[buffer] = {};
    }
  }

  std::unordered_map<int, c10::Storage> on_device;
  for (size_t i = 0; i < inputs.size(); ++i) {
    on_device[recording.inputs[i].buffer] = inputs[i].storage();
  }
  std::vector<Tensor> outputs;
  for (const auto& [buffer, layout] : recording.outputs) {
    if (!on_device.count(buffer)) on_device[buffer] = adopt(buffers[buffer]);
    outputs.push_back(with_layout_of(layout, on_device[buffer], DispatchKey::HPU));
  }
  return {true, std::move(outputs)};
}

TORCH_LIBRARY_FRAGMENT(hpu_simulator, library) {
  library.def("start_recording(Tensor[] inputs) -> ()",
              [](at::TensorList inputs) { recorder = std::make_unique<Recorder>(inputs); });
  // Returns a handle, or 0 if the run cannot be replayed.
  library.def("finish_recording(Tensor[] outputs) -> int", [](at::TensorList outputs) {
    return reinterpret_cast<int64_t>(recorder->finish(outputs));
  });
  library.def("replay(int handle, Tensor[] inputs) -> (bool, Tensor[])", replay);
}

extern "C" void hpu_simulator_stop_recorder() { recorder.reset(); }

extern "C" void hpu_simulator_free_recording(Recording* recording) { delete recording; }

}  // namespace hpu_simulator
