#include "tls/session.h"

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>

#include "base/check.h"
#include "tls/handshake/libssl_connection.h"
#include "tls/handshake/verify.h"
#include "tls/record/buffer.h"
#include "tls/record/reader.h"
#include "tls/record/writer.h"

namespace culvert::tls {
namespace {

// Returns whether a handshake can agree on this record size (RFC 6066, section 4).
bool IsRecordLimit(std::size_t bytes) {
  return bytes == kMaxPlaintextBytes ||
         (std::has_single_bit(bytes) && bytes >= kKiB / 2 && bytes <= 4 * kKiB);
}

// Checks what neither the reader nor the writer can check alone.
Result<> CheckConsistent(const SessionState& state) {
  if (!IsRecordLimit(state.max_plaintext_bytes)) {
    return Fail("{} bytes is no limit for a record", state.max_plaintext_bytes);
  }
  if (state.pending_plaintext.size() >= state.max_plaintext_bytes) {
    return Fail("the pending plaintext fills a record");
  }
  if ((state.write.closed && !state.pending_plaintext.empty()) ||
      (state.read.closed && !(state.partial_record.empty() && state.message_header.empty()))) {
    return Fail("bytes follow close_notify");
  }
  if (CRYPTO_memcmp(state.read.secret.bytes.data(), state.write.secret.bytes.data(),
                    kMaxSecretBytes) == 0) {
    return Fail("both directions have the same traffic secret");
  }
  return {};
}

}  // namespace

// libssl runs the handshake. After one in TLS 1.3 it is freed, and our own records take over.
class Session::Impl {
 public:
  Impl(std::shared_ptr<const Credentials> credentials, Role role, WallTime now, Output& output)
      : output_(&output),
        own_expiry_(credentials->not_after()),
        libssl_(std::make_unique<LibsslConnection>(std::move(credentials), std::move(role), now,
                                                   output)) {}

  explicit Impl(Output& output) : output_(&output) {}

  Result<void, Failure> Start() {
    CULVERT_CHECK(libssl_ != nullptr);
    RecordIfFailed(libssl_->Start());
    return Status();
  }

  Result<void, Failure> Import(const SessionState& state) {
    CULVERT_CHECK(!libssl_ && !records_ && !failure_);
    if (const Result<> restored = Restore(state); !restored) {
      RecordIfFailed(FailWith("bad TLS session state", restored.error()));
    }
    return Status();
  }

  [[nodiscard]] bool CanExport() const { return records_ && !failure_; }

  [[nodiscard]] SessionState Export() const {
    CULVERT_CHECK(records_ && !failure_);
    SessionState state;
    records_->reader.Export(state);
    records_->writer.Export(state);
    state.read.closed = read_closed_;
    state.write.closed = write_closed_;
    const Bytes pending_plaintext = buffered_.bytes();
    state.pending_plaintext.assign(pending_plaintext.begin(), pending_plaintext.end());
    state.max_plaintext_bytes = static_cast<std::uint32_t>(max_plaintext_bytes_);
    state.peer_identity = peer().identity.uri();
    state.peer_chain = peer().chain;
    state.peer_spare = peer().spare;
    state.own_expiry = own_expiry_;
    return state;
  }

  Result<Event, Failure> Read(MutableBytes& input) {
    if (failure_) return std::unexpected(*failure_);
    if (read_closed_) {
      input = {};
      return Event{.kind = Event::Kind::kClosed};
    }
    Result<Event, Failure> event = NextEvent(input);
    if (!event) {
      SetFailure(event.error());
    } else if (event->kind == Event::Kind::kClosed) {
      read_closed_ = true;
    }
    return event;
  }

  void SetTime(WallTime now) {
    if (libssl_) libssl_->SetTime(now);
  }

  void Write(Bytes plaintext) {
    if (failure_) return;
    CULVERT_CHECK(established());
    if (write_closed_) return RecordIfFailed(Fail("write after the TLS session was closed"));
    while (buffered_.size() + plaintext.size() >= max_plaintext_bytes_) {
      const Bytes tail = plaintext.first(max_plaintext_bytes_ - buffered_.size());
      plaintext = plaintext.subspan(tail.size());
      EncryptBufferedAnd(tail);
      if (failure_) return;
    }
    buffered_.Append(plaintext);
  }

  Result<void, Failure> Flush() {
    if (!buffered_.empty()) EncryptBufferedAnd({});
    return Status();
  }

  void Close() {
    if (!established() || write_closed_ || !Flush()) return;
    write_closed_ = true;
    if (!records_) return libssl_->WriteCloseNotify();
    RecordIfFailed(records_->writer.WriteAlert(Alert::kCloseNotify));
  }

  [[nodiscard]] bool established() const { return peer_.has_value(); }
  [[nodiscard]] const Peer& peer() const {
    CULVERT_CHECK(peer_.has_value());
    return *peer_;
  }
  void ReplacePeer(Peer peer) { peer_ = std::move(peer); }
  [[nodiscard]] WallTime own_expiry() const { return own_expiry_; }

 private:
  struct Records {
    RecordReader reader;
    RecordWriter writer;
  };

  Result<> Restore(const SessionState& state) {
    if (Result<> consistent = CheckConsistent(state); !consistent) return consistent;
    Result<RecordReader> reader = RecordReader::Import(state);
    if (!reader) return std::unexpected(std::move(reader).error());
    Result<RecordWriter> writer = RecordWriter::Import(state, *output_);
    if (!writer) return std::unexpected(std::move(writer).error());
    Result<Peer> peer = ImportPeer(state);
    if (!peer) return std::unexpected(std::move(peer).error());
    records_.emplace(Records{.reader = *std::move(reader), .writer = *std::move(writer)});
    peer_ = *std::move(peer);
    own_expiry_ = std::max(state.own_expiry, WallTime());
    buffered_.Append(state.pending_plaintext);
    max_plaintext_bytes_ = state.max_plaintext_bytes;
    read_closed_ = state.read.closed;
    write_closed_ = state.write.closed;
    return {};
  }

  Result<Event, Failure> NextEvent(MutableBytes& input) {
    if (!established()) return Handshake(input);
    Result<Event> event = records_ ? ReadRecord(input) : libssl_->Read(input);
    if (!event) return TlsFailure(std::move(event).error());
    return *event;
  }

  Result<Event> ReadRecord(MutableBytes& input) {
    Result<Event> event = records_->reader.Read(input);
    if (event) event->key_updates = records_->reader.TakeKeyUpdateCount();
    if (records_->reader.TakeKeyUpdateRequest()) records_->writer.OweKeyUpdate();
    if (const std::optional<Alert> alert = records_->reader.alert(); alert && !write_closed_) {
      // The alert is best effort. The reader's error is returned either way.
      std::ignore = records_->writer.WriteAlert(*alert);
    }
    return event;
  }

  Result<Event, Failure> Handshake(MutableBytes& input) {
    if (input.empty()) return Event{};
    Result<std::optional<Peer>, Failure> peer = libssl_->Handshake(input);
    if (!peer) return std::unexpected(std::move(peer).error());
    if (!peer->has_value()) return Event{};
    max_plaintext_bytes_ = libssl_->max_plaintext_bytes();
    if (libssl_->is_tls13()) {
      Result<LibsslConnection::Keys> keys = libssl_->MakeKeys();
      if (!keys) return TlsFailure(std::move(keys).error());
      using End = RecordReader::Side;
      records_.emplace(Records{
          .reader = {std::move(keys->read), libssl_->is_server() ? End::kServer : End::kClient},
          .writer = {std::move(keys->write), *output_}});
      libssl_.reset();
    }
    peer_ = *std::move(peer);
    return Event{.kind = Event::Kind::kHandshakeDone};
  }

  // Writes one record.
  void EncryptBufferedAnd(Bytes tail) {
    if (records_) {
      RecordIfFailed(records_->writer.WriteData(buffered_.bytes(), tail));
    } else {
      buffered_.Append(tail);
      RecordIfFailed(libssl_->Write(buffered_.bytes()));
    }
    buffered_.Release();
  }

  void RecordIfFailed(const Result<>& result) {
    if (!result) SetFailure(TlsFailure(result.error()).error());
  }

  // The keys stay until the session is destroyed, because the caller may still be reading a
  // record's plaintext.
  void SetFailure(Failure failure) {
    failure_ = std::make_unique<Failure>(std::move(failure));
    buffered_.Release();
  }

  [[nodiscard]] Result<void, Failure> Status() const {
    if (failure_) return std::unexpected(*failure_);
    return {};
  }

  Output* output_;
  WallTime own_expiry_;
  std::unique_ptr<LibsslConnection> libssl_;  // At most one of these two is set.
  std::optional<Records> records_;
  std::unique_ptr<Failure> failure_;
  RecordBuffer buffered_;
  std::size_t max_plaintext_bytes_ = kMaxPlaintextBytes;
  bool read_closed_ = false;
  bool write_closed_ = false;
  std::optional<Peer> peer_;
};

Session::Session(std::shared_ptr<const Credentials> credentials, ClientRole role, WallTime now,
                 Output& output)
    : impl_(std::make_unique<Impl>(std::move(credentials), std::move(role), now, output)) {}

Session::Session(std::shared_ptr<const Credentials> credentials, ServerRole role, WallTime now,
                 Output& output)
    : impl_(std::make_unique<Impl>(std::move(credentials), std::move(role), now, output)) {}

Session::Session(Output& output) : impl_(std::make_unique<Impl>(output)) {}

Session::~Session() = default;

Result<void, Failure> Session::Start() { return impl_->Start(); }
Result<void, Failure> Session::Import(const SessionState& state) { return impl_->Import(state); }
bool Session::CanExport() const { return impl_->CanExport(); }
SessionState Session::Export() const { return impl_->Export(); }
Result<Event, Failure> Session::Read(MutableBytes& input) { return impl_->Read(input); }
void Session::SetTime(WallTime now) { impl_->SetTime(now); }
void Session::Write(Bytes plaintext) { impl_->Write(plaintext); }
Result<void, Failure> Session::Flush() { return impl_->Flush(); }
void Session::Close() { impl_->Close(); }
bool Session::established() const { return impl_->established(); }
const SpiffeId& Session::peer_identity() const { return impl_->peer().identity; }
const std::vector<Der>& Session::peer_chain() const { return impl_->peer().chain; }
const Peer& Session::peer() const { return impl_->peer(); }
void Session::ReplacePeer(Peer peer) { impl_->ReplacePeer(std::move(peer)); }
WallTime Session::own_expiry() const { return impl_->own_expiry(); }

}  // namespace culvert::tls
