// The TLS 1.3 record layer, under real keys, so that the input reaches what lies behind the tag.
// The input is a byte of options, the seed of the slicing, and the steps of a sender.
#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/random.h"
#include "tests/fuzz/target.h"
#include "tls/record/reader.h"
#include "tls/record/writer.h"

namespace culvert::tls {
namespace {

constexpr std::size_t kMaxWireBytes = 128 * kKiB;

// What a sender made, and the most that a reader may get out of it.
struct Wire final : Output {
  MutableBytes Reserve(std::size_t min_bytes) override {
    space.assign(min_bytes, 0);
    return space;
  }
  void Commit(std::size_t size) override { bytes += AsText(Bytes(space).first(size)); }

  std::vector<std::uint8_t> space;
  std::string bytes;
  std::string plaintext;
};

struct Reading {
  std::string plaintext;
  std::string failure;
  std::optional<Alert> alert;
  bool closed = false;

  bool operator==(const Reading&) const = default;
};

// A few bytes from the input, and then perhaps many that cost it nothing.
std::string TakeContent(fuzz::Input& input, std::size_t limit) {
  std::string content(AsText(input.Run()));
  if (input.Flag()) content.resize(std::min<std::size_t>(input.U16(), limit), 'x');
  return content;
}

// Our own writer. True if it closed.
bool WriteHonestly(fuzz::Input& input, TrafficKey key, Wire& wire) {
  RecordWriter writer(std::move(key), wire);
  while (!input.empty() && wire.bytes.size() < kMaxWireBytes) {
    const std::uint8_t step = input.U8();
    if (step == 'c') return writer.WriteAlert(Alert::kCloseNotify).has_value();
    if (step == 'k') writer.OweKeyUpdate();
    const std::string content = TakeContent(input, kMaxPlaintextBytes);
    if (content.empty()) continue;
    const Bytes bytes = AsBytes(content);
    const std::size_t cut = std::min<std::size_t>(input.U8(), bytes.size());
    CULVERT_CHECK(writer.WriteData(bytes.first(cut), bytes.subspan(cut)).has_value());
    wire.plaintext += content;
  }
  return false;
}

std::string EncryptAnything(TrafficKey& key, std::string_view inner) {
  const std::size_t length = inner.size() + kTagBytes;
  std::vector<std::uint8_t> record = {23, 3, 3, static_cast<std::uint8_t>(length >> 8U),
                                      static_cast<std::uint8_t>(length)};
  record.resize(kHeaderBytes + length);
  CULVERT_CHECK(key.Encrypt(record, {AsBytes(inner)}));
  return std::string(AsText(record));
}

// A peer that holds the key and encrypts what it likes, and somebody on the path who does not.
void WriteAnything(fuzz::Input& input, TrafficKey key, Wire& wire) {
  bool sound = true;  // Nothing so far obliges the reader to stop.
  while (!input.empty() && wire.bytes.size() < kMaxWireBytes) {
    const std::uint8_t step = input.U8();
    if (step == 'k') {
      CULVERT_CHECK(key.Update().has_value());
      continue;
    }
    const std::uint8_t type = input.U8();
    const std::string content = TakeContent(input, kMaxPlaintextBytes + kKiB);
    const std::string inner = content + static_cast<char>(type) + std::string(input.U8(), '\0');
    std::string record = EncryptAnything(key, inner);
    if (step == 't') record[input.U16() % record.size()] ^= static_cast<char>(input.U8() | 1U);
    if (step == 't' || step == 'd' || inner.size() > kMaxPlaintextBytes + 1) sound = false;
    if (step != 'd') wire.bytes += record;
    // A type of zero is more padding, and the content's last byte takes its place.
    const std::string_view unpadded =
        std::string_view(inner).substr(0, inner.find_last_not_of('\0') + 1);
    if (sound && unpadded.ends_with('\x17'))
      wire.plaintext += unpadded.substr(0, unpadded.size() - 1);
  }
}

Reading ReadInSlices(RecordReader reader, std::string_view wire, std::optional<Random> slicing) {
  Reading reading;
  while (!wire.empty()) {
    const std::size_t size = slicing ? 1 + slicing->Below(4U << slicing->Below(14)) : wire.size();
    const std::string_view front = wire.substr(0, size);
    wire.remove_prefix(front.size());
    std::vector<std::uint8_t> slice(front.begin(), front.end());
    MutableBytes rest = slice;
    Result<Event> event = reader.Read(rest);
    for (; event && event->kind == Event::Kind::kPlaintext; event = reader.Read(rest)) {
      CULVERT_CHECK(!event->plaintext.empty() && event->plaintext.size() <= kMaxPlaintextBytes);
      reading.plaintext += AsText(event->plaintext);
    }
    if (!event) return {reading.plaintext, event.error().message, reader.alert()};
    if (event->kind == Event::Kind::kClosed) return {reading.plaintext, "", std::nullopt, true};
    CULVERT_CHECK(rest.empty());
    // As in an upgrade, another reader takes over from wherever this one stands.
    if (slicing && slicing->Below(16) == 0) {
      SessionState state;
      reader.Export(state);
      reader = RecordReader::Import(state).value();
    }
  }
  return reading;
}

void FuzzTlsRecords(fuzz::Input& input) {
  const unsigned options = input.U8();
  const bool honest = (options & 1U) != 0;
  const auto side = (options & 2U) != 0 ? RecordReader::Side::kClient : RecordReader::Side::kServer;
  KeyState state{.suite = (options & 4U) != 0 ? Suite::kAes128GcmSha256 : Suite::kAes256GcmSha384,
                 .sequence = (options & 8U) != 0 ? RecordWriter::kRecordsPerKey - 2 : 0};
  state.secret.bytes.front() = 1;
  const auto key = [&](TrafficKey::Use use) { return TrafficKey::Make(state, use).value(); };
  const Random slicing(input.U8());

  Wire wire;
  const bool closed = honest && WriteHonestly(input, key(TrafficKey::Use::kEncrypt), wire);
  if (!honest) WriteAnything(input, key(TrafficKey::Use::kEncrypt), wire);

  const Reading whole =
      ReadInSlices({key(TrafficKey::Use::kDecrypt), side}, wire.bytes, std::nullopt);
  CULVERT_CHECK(whole == ReadInSlices({key(TrafficKey::Use::kDecrypt), side}, wire.bytes, slicing));
  CULVERT_CHECK(wire.plaintext.starts_with(whole.plaintext));
  if (honest) CULVERT_CHECK((whole == Reading{.plaintext = wire.plaintext, .closed = closed}));
}

const fuzz::Registration kTlsRecordsTarget("tls_records", FuzzTlsRecords);

}  // namespace
}  // namespace culvert::tls
