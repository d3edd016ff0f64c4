// Streams and events. Every op has finished when it returns, with one exception: in strict mode, a
// non-blocking copy to the host arrives only when something waits for it. An event covers only
// copies into pinned memory: the bridge stages the others, and a host thread finishes them later.
#include <chrono>
#include <mutex>

#include "simulator.h"

namespace hpu_simulator {

class Download {
  Tensor destination_, values_;
  std::once_flag once_;

 public:
  const bool pinned;
  std::atomic<bool> arrived = false;

  // Takes the values that are already in `host`, and leaves others that differ from all of them.
  explicit Download(const Tensor& host)
      : destination_(with_layout_of(host, host.storage(), DispatchKey::CPU)),
        pinned(is_pinned(host)) {
    at::AutoDispatchBelowADInplaceOrView below_autograd;
    values_ = destination_.clone();
    if (host.is_floating_point()) {
      destination_.copy_(values_.new_full({}, NAN, at::kFloat));
    } else {
      bool is_bool = host.scalar_type() == at::kBool;
      destination_.copy_(values_.to(is_bool ? at::kBool : at::kLong).bitwise_not());
    }
  }

  void arrive() {
    std::call_once(once_, [&] {
      at::AutoDispatchBelowADInplaceOrView below_autograd;
      std::exchange(destination_, {}).copy_(std::exchange(values_, {}));
      arrived = true;
    });
  }
};

// The downloads that a wait for some stream or event completes, oldest first.
using Backlog = std::vector<std::shared_ptr<Download>>;

struct Event {
  std::chrono::steady_clock::time_point time;
  Backlog backlog;
};

// Never destroyed: a download's memory may belong to Python, which is gone by then.
auto& backlogs = *new std::unordered_map<c10::StreamId, Backlog>;
std::mutex backlogs_mutex;

Backlog backlog_of(c10::StreamId stream) {
  std::lock_guard lock(backlogs_mutex);
  Backlog& backlog = backlogs[stream];
  std::erase_if(backlog, [](const auto& download) { return download->arrived.load(); });
  return backlog;
}

void extend_backlog(c10::StreamId stream, const Backlog& downloads) {
  std::lock_guard lock(backlogs_mutex);
  Backlog& backlog = backlogs[stream];
  for (const auto& download : downloads) {
    if (std::find(backlog.begin(), backlog.end(), download) == backlog.end()) {
      backlog.push_back(download);
    }
  }
}

void complete(const Backlog& backlog) {
  for (const auto& download : backlog) download->arrive();
}

void defer_download(const Tensor& host) {
  extend_backlog(current_stream, {std::make_shared<Download>(host)});
}

void wait_for_stream(c10::StreamId stream) { complete(backlog_of(stream)); }

void record_event(Event*& event, c10::StreamId stream) {
  if (!event) event = new Event;
  *event = {std::chrono::steady_clock::now(), backlog_of(stream)};
  std::erase_if(event->backlog, [](const auto& download) { return !download->pinned; });
}

void wait_for_event(const Event* event) {
  if (event) complete(event->backlog);
}

void order_after_event(const Event* event, c10::StreamId stream) {
  if (event) extend_backlog(stream, event->backlog);
}

double milliseconds_between(const Event* start, const Event* end) {
  return std::chrono::duration<double, std::milli>(end->time - start->time).count();
}

void destroy_event(Event* event) { delete event; }

extern "C" void hpu_simulator_wait_for_device() {
  std::vector<c10::StreamId> streams;
  {
    std::lock_guard lock(backlogs_mutex);
    for (const auto& entry : backlogs) streams.push_back(entry.first);
  }
  for (c10::StreamId stream : streams) wait_for_stream(stream);
}

}  // namespace hpu_simulator
