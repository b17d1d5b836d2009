#include "base/log_sink.h"

#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <utility>

#include "base/signal_mask.h"

namespace culvert::log {

Sink::Sink(int fd, DescribeGap describe_gap, std::size_t max_backlog_bytes)
    : fd_(fd),
      describe_gap_(std::move(describe_gap)),
      max_backlog_bytes_(max_backlog_bytes),
      thread_([this] { Run(); }) {}

Sink::~Sink() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = flush_requested_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Sink::Push(std::string_view line) {
  bool was_asleep = false;
  {
    const std::scoped_lock lock(mutex_);
    ++pushed_count_;
    if (backlog_.size() + line.size() <= max_backlog_bytes_) {
      backlog_ += line;
    } else {
      ++gap_;
      ++dropped_;
    }
    was_asleep = std::exchange(asleep_, false);
  }
  if (was_asleep) wake_.notify_one();
}

bool Sink::Flush(Duration timeout) {
  std::unique_lock lock(mutex_);
  const std::uint64_t goal = pushed_count_;
  flush_requested_ = true;
  wake_.notify_one();
  return written_.wait_for(lock, timeout, [&] { return handled_count_ >= goal; });
}

void Sink::Run() {
  ::pthread_setname_np(::pthread_self(), "log");
  // A reader that has gone must fail the write, not end the process.
  MaskSignals(SIG_BLOCK, {SIGPIPE});

  std::string batch;
  std::unique_lock lock(mutex_);
  for (;;) {
    wake_.wait_for(lock, kBatchInterval, [this] { return flush_requested_; });
    flush_requested_ = stopping_;
    if (handled_count_ == pushed_count_) {
      if (stopping_) return;
      // Free the buffers that a burst has grown.
      batch.shrink_to_fit();
      backlog_.shrink_to_fit();
      asleep_ = true;
      wake_.wait(lock, [this] { return !asleep_ || stopping_; });
      continue;
    }
    batch.swap(backlog_);
    const std::uint64_t gap = std::exchange(gap_, 0);
    const std::uint64_t taken_count = pushed_count_;
    lock.unlock();
    if (gap > 0) batch += describe_gap_(gap);
    WriteOut(batch);
    batch.clear();
    lock.lock();
    handled_count_ = taken_count;
    written_.notify_all();
  }
}

void Sink::WriteOut(std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = ::write(fd_, text.data(), text.size());
    if (written > 0) {
      text.remove_prefix(static_cast<std::size_t>(written));
    } else if (written < 0 && errno == EAGAIN) {
      pollfd writable{.fd = fd_, .events = POLLOUT};
      ::poll(&writable, 1, -1);
    } else if (written == 0 || errno != EINTR) {
      dropped_ += static_cast<std::uint64_t>(std::ranges::count(text, '\n'));
      return;
    }
  }
}

}  // namespace culvert::log
