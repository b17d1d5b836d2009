#include "tests/simulation/application.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/error.h"

namespace culvert::simulation {

Application::Application(Environment& environment, UniqueFd fd, Transfer& outgoing,
                         const Transfer& incoming)
    : Actor(environment.scheduler),
      environment_(environment),
      fd_(std::move(fd)),
      socket_(environment.network.SocketOf(fd_.get())),
      outgoing_(outgoing),
      incoming_(incoming) {}

// A clean close ends the outgoing direction, so only an application that has finished may use it.
void Application::Close(bool reset) {
  if (!fd_) return;
  socket_.reset_on_close = reset || !finished_;
  fd_.Reset();
}

std::string Application::Describe() const {
  return fmt::format("{}: received {} of {} bytes, {}; sent {} of {}; error: {}", incoming_.name,
                     received_, incoming_.payload.size(), ended_ ? "and the end" : "and no end",
                     sent_, outgoing_.payload.size(), failed() ? ErrnoText(error_) : "none");
}

void Application::RunStep() {
  if (CanRead() && (!CanWrite() || environment_.OneIn(2))) {
    Read();
  } else {
    Write();
  }
  if (failed() || succeeded()) Close(/*reset=*/failed());
}

bool Application::CanRead() const {
  return !ended_ && !incoming_.reader_stalled && socket_.Readable();
}

bool Application::CanWrite() const {
  if (finished_ || sent_ >= outgoing_.allowance) return false;
  return sent_ == outgoing_.payload.size() || socket_.Writable();
}

void Application::Read() {
  if (socket_.inbox.empty()) {
    error_ = -socket_.TakeEnd();
    ended_ = error_ == 0;
    if (ended_ && (!incoming_.finished || received_ != incoming_.payload.size())) {
      ADD_FAILURE() << "a clean end came before all that was sent; " << Describe();
    }
    return;
  }
  if (!incoming_.payload.substr(received_).starts_with(socket_.inbox)) {
    ADD_FAILURE() << "bytes were lost, repeated or changed; " << Describe();
    error_ = EBADMSG;
    return;
  }
  received_ += socket_.inbox.size();
  socket_.inbox.clear();
}

void Application::Write() {
  if (sent_ == outgoing_.payload.size()) {
    finished_ = outgoing_.finished = true;
    return environment_.network.ShutdownWrite(fd_.get());
  }
  const std::string_view bytes = outgoing_.payload.substr(sent_, outgoing_.allowance - sent_);
  const int result = environment_.network.Send(fd_.get(), AsBytes(bytes));
  if (result < 0) {
    error_ = -result;
  } else {
    sent_ += static_cast<std::size_t>(result);
  }
}

}  // namespace culvert::simulation
