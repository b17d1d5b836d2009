// A TCP connection as a channel.
#pragma once

#include <cstdint>

#include "base/address.h"
#include "base/unique_fd.h"
#include "io/channel.h"
#include "io/owned_descriptor.h"
#include "io/receive_buffer.h"
#include "io/socket_meter.h"
#include "io/stall_monitor.h"

namespace culvert::io {

// Call Listen() in the turn that makes it.
class Socket final : public Channel,
                     public OwnedDescriptor,
                     public StallMonitor::Subject,
                     SocketMeter::Subject,
                     Loan::Borrower {
 public:
  [[nodiscard]] static Handle<Socket> Adopt(Loop& loop, UniqueFd connected);
  // Reports OnOpened() or OnFailed(). It sets no deadline: drop the handle to give up.
  [[nodiscard]] static Handle<Socket> Dial(Loop& loop, UniqueFd fd, const SocketAddress& peer);

  // The socket starts frozen and disowned. It uses `monitor` if the exported one was monitored.
  [[nodiscard]] static Handle<Socket> Import(Loop& loop, SocketState state, StallMonitor& monitor);

  // If both are sockets, lets each write bulk data straight to the other, and pass urgent bytes on
  // as urgent, until either is released.
  static void Couple(Channel& a, Channel& b);

  // Fails the connection if its peer stops acknowledging. The monitor must outlive the handle.
  void MonitorWith(StallMonitor& monitor) { monitor_ = &monitor; }
  // Charges the kernel's memory to the meter's account. The meter must outlive the handle.
  void MeterWith(SocketMeter& meter) { meter_ = &meter; }
  // Notes that its peer is in the same pod, which ReceiveBuffer makes use of.
  void MarkPodLocal() { receive_buffer_.SetStage(ReceiveBuffer::Stage::kUnset); }

  // Undoes Disown().
  void Own() { set_shared(false); }

  void Pace(std::size_t room, std::size_t backlog) override;
  [[nodiscard]] std::size_t Room() override;
  [[nodiscard]] std::size_t KernelFootprint() const override { return metered_bytes(); }
  [[nodiscard]] std::size_t Undelivered() const override;
  void Write(Bytes bytes) override;
  void Finish() override;
  [[nodiscard]] bool Finished() const override { return end_sent_; }
  void ResetOnRelease() override { reset_on_release_ = true; }
  [[nodiscard]] Failure DescribeTimeout() const override;
  [[nodiscard]] PathDelay MeasureDelay() const override { return engine().MeasureDelay(*this); }
  [[nodiscard]] Carrier carrier() const override { return Carrier::kKernel; }
  [[nodiscard]] Socket* SpliceEnd() override { return this; }
  void Freeze() override;
  void Thaw() override;
  [[nodiscard]] bool Quiesced() const override;
  // The state has a descriptor of its own.
  [[nodiscard]] Result<ChannelState> Export(const StreamReferences& streams) override;
  void Disown() override { set_shared(true); }

 private:
  friend Releaser;

  Socket(Loop& loop, UniqueFd fd) : OwnedDescriptor(loop, std::move(fd)) {}
  ~Socket() override = default;

  void Release() override;
  void OnQueued() override { loop().Defer(*this); }
  void OnCompletion(Op op, int result, MutableBytes received) override;
  // Its peer may be filling it meanwhile.
  void OnLate() override {
    if (meter_ != nullptr) meter_->Note(*this);
  }
  void Advance() override;
  void CloseNow() override;
  [[nodiscard]] SendProgress Progress() const override { return engine().Progress(*this); }
  void OnStalled() override;
  [[nodiscard]] std::size_t MeasureMemory() const override { return engine().MeasureMemory(*this); }
  [[nodiscard]] bool Paused() const override { return !reading_over_ && !Receiving(); }
  void OnLoanEnded() override;

  void OnReceived(int result, MutableBytes received);
  void OnDataAwaited();
  void NoteRead(int bytes);
  void LimitReceiveBuffer(std::size_t bytes_read);
  void LimitUnsent();
  void NoteMoved(std::size_t bytes) {
    if (meter_ != nullptr) meter_->NoteMoved(*this, bytes);
  }
  [[nodiscard]] bool MaySendAtOnce();
  [[nodiscard]] bool MayForward() const;
  [[nodiscard]] bool Receiving() const {
    return InFlight(Op::kReceive) || InFlight(Op::kAwaitData);
  }
  [[nodiscard]] bool Failing() const { return error_ != 0 && error_ != EPIPE; }
  [[nodiscard]] bool MayStartOperations();
  void NoteError(int code);
  void AdvanceSending();
  void AdvanceReceiving();
  [[nodiscard]] bool FailureIsDue() const;
  [[nodiscard]] bool ListenerTakesTheRest();

  StallMonitor* monitor_ = nullptr;
  SocketMeter* meter_ = nullptr;
  Socket* partner_ = nullptr;
  ReceiveBuffer receive_buffer_;
  std::uint32_t room_ = 0;  // What the reader asked for and no receive has been started for.
  int error_ = 0;           // The first errno. Sending stops; receiving may go on.
  std::uint16_t bytes_since_limit_ = 0;
  bool receive_buffer_held_ : 1 = false;
  bool unsent_limited_ : 1 = false;
  bool reading_started_ : 1 = false;
  bool bulk_ : 1 = false;           // The last read was large.
  bool found_nothing_ : 1 = false;  // The last splice found nothing to read.
  bool partner_kept_up_ : 1 = false;
  bool reading_over_ : 1 = false;
  bool finish_asked_ : 1 = false;
  bool end_sent_ : 1 = false;
  bool refusal_reported_ : 1 = false;
  bool reset_reported_frozen_ : 1 = false;
  bool failure_reported_ : 1 = false;
  bool reset_on_release_ : 1 = false;
  bool frozen_ : 1 = false;
};

}  // namespace culvert::io
