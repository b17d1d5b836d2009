#include "tls/session.h"

#include <tuple>
#include <utility>

#include "base/check.h"
#include "tls/libssl_connection.h"
#include "tls/record_buffer.h"
#include "tls/record_reader.h"
#include "tls/record_writer.h"

namespace culvert::tls {

// libssl runs the handshake. After one in TLS 1.3 it is freed, and our own records take over.
class Session::Impl {
 public:
  Impl(std::shared_ptr<const Credentials> credentials, Role role, WallTime now, Output& output)
      : output_(&output),
        libssl_(std::make_unique<LibsslConnection>(std::move(credentials), std::move(role), now,
                                                   output)) {}

  Result<> Start() {
    Note(libssl_->Start());
    return Status();
  }

  Result<Event> Read(MutableBytes& input) {
    if (failure_) return std::unexpected(*failure_);
    if (read_closed_) {
      input = {};
      return Event{.kind = Event::Kind::kClosed};
    }
    Result<Event> event = NextEvent(input);
    if (!event) {
      Abandon(event.error());
    } else if (event->kind == Event::Kind::kClosed) {
      read_closed_ = true;
    }
    return event;
  }

  void Write(Bytes plaintext) {
    if (failure_) return;
    CULVERT_CHECK(established());
    if (write_closed_) return Abandon({"write after the TLS session was closed"});
    while (gathered_.size() + plaintext.size() >= max_plaintext_bytes_) {
      const Bytes tail = plaintext.first(max_plaintext_bytes_ - gathered_.size());
      plaintext = plaintext.subspan(tail.size());
      SealGatheredAnd(tail);
      if (failure_) return;
    }
    gathered_.Append(plaintext);
  }

  Result<> Flush() {
    if (!gathered_.empty()) SealGatheredAnd({});
    return Status();
  }

  void Close() {
    if (!established() || write_closed_ || !Flush()) return;
    write_closed_ = true;
    if (!records_) return libssl_->WriteCloseNotify();
    Note(records_->writer.WriteAlert(Alert::kCloseNotify));
  }

  [[nodiscard]] bool established() const { return peer_.has_value(); }
  [[nodiscard]] const Peer& peer() const {
    CULVERT_CHECK(peer_.has_value());
    return *peer_;
  }

 private:
  struct Records {
    RecordReader reader;
    RecordWriter writer;
  };

  Result<Event> NextEvent(MutableBytes& input) {
    if (!records_) return established() ? libssl_->Read(input) : Handshake(input);
    Result<Event> event = records_->reader.Read(input);
    if (records_->reader.TakeKeyUpdateRequest()) records_->writer.OweKeyUpdate();
    if (const std::optional<Alert> alert = records_->reader.alert(); alert && !write_closed_) {
      // A courtesy: the reader's error stands whether or not this works.
      std::ignore = records_->writer.WriteAlert(*alert);
    }
    return event;
  }

  Result<Event> Handshake(MutableBytes& input) {
    if (input.empty()) return Event{};
    Result<std::optional<Peer>> peer = libssl_->Handshake(input);
    if (!peer) return std::unexpected(std::move(peer).error());
    if (!peer->has_value()) return Event{};
    max_plaintext_bytes_ = libssl_->max_plaintext_bytes();
    if (libssl_->is_tls13()) {
      Result<LibsslConnection::Keys> keys = libssl_->MakeKeys();
      if (!keys) return std::unexpected(std::move(keys).error());
      using Side = RecordReader::Side;
      records_.emplace(Records{
          .reader = {std::move(keys->read), libssl_->is_server() ? Side::kServer : Side::kClient},
          .writer = {std::move(keys->write), *output_}});
      libssl_.reset();
    }
    peer_ = *std::move(peer);
    return Event{.kind = Event::Kind::kHandshakeDone};
  }

  // Writes one record.
  void SealGatheredAnd(Bytes tail) {
    if (records_) {
      Note(records_->writer.WriteData(gathered_.bytes(), tail));
    } else {
      gathered_.Append(tail);
      Note(libssl_->Write(gathered_.bytes()));
    }
    gathered_.Release();
  }

  void Note(const Result<>& result) {
    if (!result) Abandon(result.error());
  }

  // The keys stay until the session goes: the caller may still be reading a record's plaintext.
  void Abandon(Error error) {
    failure_ = std::make_unique<Error>(std::move(error));
    gathered_.Release();
  }

  [[nodiscard]] Result<> Status() const {
    if (failure_) return std::unexpected(*failure_);
    return {};
  }

  Output* output_;
  std::unique_ptr<LibsslConnection> libssl_;  // Exactly one of these two is set.
  std::optional<Records> records_;
  std::unique_ptr<Error> failure_;
  RecordBuffer gathered_;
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

Session::~Session() = default;

Result<> Session::Start() { return impl_->Start(); }
Result<Event> Session::Read(MutableBytes& input) { return impl_->Read(input); }
void Session::Write(Bytes plaintext) { impl_->Write(plaintext); }
Result<> Session::Flush() { return impl_->Flush(); }
void Session::Close() { impl_->Close(); }
bool Session::established() const { return impl_->established(); }
const SpiffeId& Session::peer_identity() const { return impl_->peer().identity; }
const std::vector<Der>& Session::peer_chain() const { return impl_->peer().chain; }

}  // namespace culvert::tls
