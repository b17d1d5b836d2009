// The parts of Session that give the peer credit, and size the streams' windows.

#include <nghttp2/nghttp2.h>

#include <cstdint>
#include <optional>
#include <utility>

#include "hbone/session.h"

namespace culvert::hbone {
namespace {

constexpr std::size_t kRenewalBytes = 512 * kKiB;

}  // namespace

std::uint32_t Session::AdvertisedWindow() const {
  return nghttp2_session_get_local_settings(session_.get(), NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE);
}

bool Session::GiveHeadStart(Stream& stream) {
  return stream.window_.StartAt(path_.NeededWindow(), context_.settings, account_);
}

void Session::Renew(Stream& stream, std::uint32_t credit) {
  ReceiveWindow& window = stream.window_;
  CreditConnection(window.TakeWithheld(credit));
  const std::uint32_t kept = window.Shrink(credit, context_.settings, account_);
  if (kept > 0) ResizeWindow(stream);
  Credit(stream, credit - kept);
  const std::optional<Duration> round = window.EndRound(context_, account_);
  if (!round || !path_.WindowHeldBack(*round, host_.MeasureDelay().recent)) return;
  window.Grow(context_.settings);
  path_.NoteGrowth(window.size());
  ResizeWindow(stream);
}

// nghttp2 gathers credit into one update for each half of a window. On a long path that can leave
// half of it unused, so a large window is renewed in smaller steps.
void Session::Credit(Stream& stream, std::size_t bytes) {
  Check(nghttp2_session_consume_stream(session_.get(), stream.id_, bytes));
  if (stream.window_.size() > kRenewalBytes * 2) {
    const std::int64_t due = std::int64_t{nghttp2_session_get_stream_effective_recv_data_length(
                                 session_.get(), stream.id_)} -
                             stream.window_.uncredited();
    if (std::cmp_greater_equal(due, kRenewalBytes)) {
      Check(nghttp2_submit_window_update(session_.get(), NGHTTP2_FLAG_NONE, stream.id_,
                                         static_cast<std::int32_t>(due)));
    }
  }
  if (nghttp2_session_get_outbound_queue_size(session_.get()) > 0) host_.Schedule();
}

// Its callers see to it that Advance() follows.
void Session::CreditConnection(std::size_t bytes) {
  if (bytes > 0) Check(nghttp2_session_consume_connection(session_.get(), bytes));
}

// When a window grows back, nghttp2 counts what it had shrunk by as received and not yet consumed.
void Session::ResizeWindow(Stream& stream) {
  nghttp2_session* raw = session_.get();
  const auto unconsumed = [&] {
    return nghttp2_session_get_stream_effective_recv_data_length(raw, stream.id_);
  };
  const std::int32_t before = unconsumed();
  Check(nghttp2_session_set_local_window_size(raw, NGHTTP2_FLAG_NONE, stream.id_,
                                              static_cast<std::int32_t>(stream.window_.size())));
  if (const std::int32_t regained = unconsumed() - before; regained > 0) {
    Credit(stream, static_cast<std::size_t>(regained));
  }
  host_.Schedule();
}

}  // namespace culvert::hbone
