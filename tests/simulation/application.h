// One end of a connection, which checks every byte that it reads and how the connection ends.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/unique_fd.h"
#include "tests/simulation/environment.h"

namespace culvert::simulation {

// This is one direction of a connection.
struct Transfer {
  std::string name;
  std::string_view payload;
  // How much the sender may write so far. One more than the payload's size lets it finish.
  std::size_t allowance = 0;
  bool reader_stalled = false;
  bool finished = false;  // The sender has ended this direction.
};

// It calls the network directly, so that no fault of the proxy's sockets can hide in it.
// It closes its socket when both directions have ended, or on an error.
class Application final : public Actor {
 public:
  Application(Environment& environment, UniqueFd fd, Transfer& outgoing, const Transfer& incoming);

  // Closes the socket whatever is left to send or to read.
  void Close(bool reset);

  [[nodiscard]] const test::SimSocket& socket() const { return socket_; }
  [[nodiscard]] bool closed() const { return !fd_; }
  // Tells whether it has sent and received everything, and seen a clean end.
  [[nodiscard]] bool succeeded() const { return finished_ && ended_; }
  [[nodiscard]] bool failed() const { return error_ != 0; }
  [[nodiscard]] std::size_t received() const { return received_; }
  [[nodiscard]] std::string Describe() const;

 private:
  [[nodiscard]] bool Runnable() const override { return fd_ && (CanRead() || CanWrite()); }
  void RunStep() override;

  [[nodiscard]] bool CanRead() const;
  [[nodiscard]] bool CanWrite() const;
  void Read();
  void Write();

  Environment& environment_;
  UniqueFd fd_;
  test::SimSocket& socket_;
  Transfer& outgoing_;
  const Transfer& incoming_;
  std::size_t sent_ = 0;
  std::size_t received_ = 0;
  int error_ = 0;
  bool finished_ = false;
  bool ended_ = false;
};

}  // namespace culvert::simulation
