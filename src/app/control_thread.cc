#include "app/control_thread.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <csignal>
#include <random>
#include <utility>

#include "base/signal_mask.h"

namespace culvert::app {
namespace {

void MaskStopSignals(int how) { MaskSignals(how, {SIGTERM, SIGINT}); }

}  // namespace

struct ControlThread::State {
  boost::asio::io_context io{1};
  boost::asio::signal_set signals{io, SIGTERM, SIGINT};
  std::unique_ptr<control::Scheduler> scheduler = control::MakeScheduler(io);
};

ControlThread::ControlThread() : state_(std::make_unique<State>()) {
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
}

ControlThread::~ControlThread() {
  // The process is on its way out, and a late signal must not change its exit status. Asio restores
  // the default action, so the signals are held until they are ignored.
  HoldStopSignals();
  boost::system::error_code ignored;
  static_cast<void>(state_->signals.clear(ignored));
  static_cast<void>(std::signal(SIGTERM, SIG_IGN));
  static_cast<void>(std::signal(SIGINT, SIG_IGN));
}

boost::asio::io_context& ControlThread::io() { return state_->io; }

control::Scheduler& ControlThread::scheduler() { return *state_->scheduler; }

void ControlThread::Post(Task task) { boost::asio::post(state_->io, std::move(task)); }

ControlThread::Task ControlThread::Posting(Task task) {
  return [this, task = std::move(task)]() mutable { Post(std::move(task)); };
}

void ControlThread::OnSignal(std::function<void(int)> handler) {
  state_->signals.async_wait(
      [this, handler = std::move(handler)](const boost::system::error_code& error, int number) {
        if (error) return;
        handler(number);
        OnSignal(handler);
      });
}

void ControlThread::Run() {
  MaskStopSignals(SIG_UNBLOCK);
  state_->io.run();
}

void ControlThread::Stop() { state_->io.stop(); }

void HoldStopSignals() { MaskStopSignals(SIG_BLOCK); }

std::uint64_t RandomSeed() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

}  // namespace culvert::app
