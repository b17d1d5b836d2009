// The callbacks that nghttp2 makes into a session. Only this folder uses them. They may queue
// frames, but never send, receive, end the session or free a stream, because nghttp2 is still using
// both.
#pragma once

#include <nghttp2/nghttp2.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "hbone/session.h"

namespace culvert::hbone {

struct Session::Callbacks {
  // No DATA is framed while the transport holds this much. Everything in it is ahead of the next
  // small message, whichever stream that is on.
  static constexpr std::size_t kDataBacklogBytes = 384 * kKiB;
  // This is the payload of the PING that follows a server's warning of its retirement.
  static constexpr std::array<std::uint8_t, 8> kRetirementPing = {'r', 'e', 't', 'i',
                                                                  'r', 'i', 'n', 'g'};

  static const nghttp2_session_callbacks* Table();

  static ssize_t MeasureData(nghttp2_session* raw, std::int32_t id, std::uint8_t* buffer,
                             std::size_t limit, std::uint32_t* flags, nghttp2_data_source* source,
                             void* self);
  static int SendData(nghttp2_session* raw, nghttp2_frame* frame, const std::uint8_t* head,
                      std::size_t length, nghttp2_data_source* source, void* self);
  static int OnFrameSent(nghttp2_session* raw, const nghttp2_frame* frame, void* self);
  static int OnFrameBegin(nghttp2_session* raw, const nghttp2_frame_hd* head, void* self);
  static int OnHeadersBegin(nghttp2_session* raw, const nghttp2_frame* frame, void* self);
  static int OnHeader(nghttp2_session* raw, const nghttp2_frame* frame, const std::uint8_t* name,
                      std::size_t name_size, const std::uint8_t* value, std::size_t value_size,
                      std::uint8_t flags, void* self);
  static int OnPayload(nghttp2_session* raw, std::uint8_t flags, std::int32_t id,
                       const std::uint8_t* data, std::size_t size, void* self);
  static int OnFrame(nghttp2_session* raw, const nghttp2_frame* frame, void* self);
  static int OnInvalidFrame(nghttp2_session* raw, const nghttp2_frame* frame, int error,
                            void* self);
  static void CountReset(Session& session);
  static void OnSessionFrame(Session& session, const nghttp2_frame& frame);
  static int OnStreamClosed(nghttp2_session* raw, std::int32_t id, std::uint32_t error, void* self);
};

}  // namespace culvert::hbone
