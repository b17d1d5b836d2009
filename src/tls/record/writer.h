// Encrypts TLS 1.3 records straight into the output.
#pragma once

#include <cstdint>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "tls/record/alert.h"
#include "tls/record/record.h"
#include "tls/record/session_state.h"
#include "tls/record/stream.h"
#include "tls/record/traffic_key.h"

namespace culvert::tls {

// A writer must not be used again after a failure.
class RecordWriter {
 public:
  // AES-GCM is good for 2^24.5 full records under one key (RFC 8446, section 5.5).
  static constexpr std::uint64_t kRecordsPerKey = std::uint64_t{1} << 24U;

  RecordWriter(TrafficKey key, Output& output) : key_(std::move(key)), output_(&output) {}

  // These import and export the write key, and whether a KeyUpdate is owed.
  [[nodiscard]] static Result<RecordWriter> Import(const SessionState& state, Output& output);
  void Export(SessionState& state) const;

  // Writes one record of `head` and then `tail`, at most kMaxPlaintextBytes in all.
  [[nodiscard]] Result<> WriteData(Bytes head, Bytes tail);
  [[nodiscard]] Result<> WriteAlert(Alert alert);

  // Schedules a KeyUpdate before our next data. Any number of requests thus get one answer, and a
  // peer that asks without reading cannot make the output grow.
  void OweKeyUpdate() { key_update_owed_ = true; }

 private:
  [[nodiscard]] Result<> WriteKeyUpdate();
  [[nodiscard]] Result<> WriteRecord(ContentType type, Bytes head, Bytes tail);

  TrafficKey key_;
  Output* output_;
  bool key_update_owed_ = false;
};

}  // namespace culvert::tls
