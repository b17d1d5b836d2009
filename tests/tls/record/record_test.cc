// The record layer by itself: published vectors, and input that libssl would never send.
#include <gtest/gtest.h>
#include <openssl/crypto.h>

#include <algorithm>

#include "tests/support/tls_endpoint.h"
#include "tests/tls/expect.h"
#include "tls/record/reader.h"
#include "tls/record/writer.h"

namespace culvert::test {
namespace {

using tls::Alert;
using tls::RecordReader;
using tls::TrafficKey;

Wire FromHex(const std::string& hex) {
  Wire bytes(hex.size() / 2);
  CULVERT_CHECK(OPENSSL_hexstr2buf_ex(bytes.data(), bytes.size(), nullptr, hex.c_str(), 0) == 1);
  return bytes;
}

// The vectors are from RFC 8448, section 3. The payload is the bytes 0 to 49.
constexpr const char* kClientSecret =
    "9e40646ce79a7f9dc05af8889bce6552875afa0b06df0087f792ebb7c17504a5";
constexpr const char* kServerSecret =
    "a11af9f05531f856ad47116b45a950328204b4f44bfb6b3a4b4f1f3fcb631643";
constexpr const char* kClientDataAndClose =
    "1703030043a23f7054b62c94d0affafe8228ba55cbefacea42f914aa66bcab3f2b9819a8a5b46b395bd54a9a20"
    "441e2b62974e1f5a6292a2977014bd1e3deae63aeebb21694915e4"
    "1703030013c9872760655666b74d7ff1153efd6db6d0b0e3";
constexpr const char* kServerTicketAndData =
    "17030300de3a6b8f90414a97d6959c3487680de5134a2b240e6cffac116e95d41d6af8f6b580dcf3d11d63c758"
    "db289a015940252f55713e061dc13e078891a38efbcf5753ad8ef170ad3c7353d16d9da773b9ca7f2b9fa1b6c0"
    "d4a3d03f75e09c30ba1e62972ac46f75f7b981be63439b2999ce13064615139891d5e4c5b406f16e3fc181a77c"
    "a475840025db2f0a77f81b5ab05b94c01346755f69232c86519d86cbeeac87aac347d143f9605d64f650db4d02"
    "3e70e952ca49fe5137121c74bc2697687e248746d6df353005f3bce18696129c8153556b3b6c6779b37bf15985"
    "684f"
    "17030300432e937e11ef4ac740e538ad36005fc4a46932fc3225d05f82aa1b36e30efaf97d90e6dffc602dcb50"
    "1a59a8fcc49c4bf2e5f0a21c0047c2abf332540dd032e167c2955d";

TrafficKey KeyOf(const char* secret, TrafficKey::Use use, std::uint64_t sequence = 0) {
  tls::KeyState state{.suite = tls::Suite::kAes128GcmSha256, .sequence = sequence};
  std::ranges::copy(FromHex(secret), state.secret.bytes.begin());
  return TrafficKey::Make(state, use).value();
}

// Reads `wire` in the pieces that `cuts` make. Returns the data, then "<closed>" or the error.
std::string ReadPieces(RecordReader& reader, const Wire& wire, std::vector<std::size_t> cuts = {}) {
  std::string seen;
  std::size_t from = 0;
  cuts.push_back(wire.size());
  for (const std::size_t to : cuts) {
    Wire piece(wire.begin() + std::exchange(from, to), wire.begin() + to);
    for (MutableBytes input = piece;;) {
      const Result<tls::Event> event = reader.Read(input);
      if (!event) return seen + event.error().message;
      if (event->kind == tls::Event::Kind::kClosed) return seen + "<closed>";
      if (event->kind == tls::Event::Kind::kNeedInput) break;
      seen += AsText(event->plaintext);
    }
  }
  return seen;
}

RecordReader ReaderOfClient(std::uint64_t sequence = 0) {
  return {KeyOf(kClientSecret, TrafficKey::Use::kDecrypt, sequence), RecordReader::Side::kServer};
}

TEST(Rfc8448, EncryptsTheClientsRecords) {
  WireOutput output;
  tls::RecordWriter writer(KeyOf(kClientSecret, TrafficKey::Use::kEncrypt), output);
  const std::string payload = Pattern(50);
  ASSERT_TRUE(writer.WriteData(AsBytes(payload).first(9), AsBytes(payload).subspan(9)));
  ASSERT_TRUE(writer.WriteAlert(Alert::kCloseNotify));
  EXPECT_EQ(output.Take(), FromHex(kClientDataAndClose));
}

TEST(Rfc8448, DecryptsTheClientsRecordsSplitAtEveryTwoPlaces) {
  const Wire wire = FromHex(kClientDataAndClose);
  for (std::size_t first = 0; first <= wire.size(); ++first) {
    for (std::size_t second = first; second <= wire.size(); ++second) {
      RecordReader reader = ReaderOfClient();
      ASSERT_EQ(ReadPieces(reader, wire, {first, second}), Pattern(50) + "<closed>");
    }
  }
}

TEST(Rfc8448, SkipsTheServersTicketSplitAnywhere) {
  const Wire wire = FromHex(kServerTicketAndData);
  for (std::size_t cut = 0; cut <= wire.size(); ++cut) {
    RecordReader reader(KeyOf(kServerSecret, TrafficKey::Use::kDecrypt),
                        RecordReader::Side::kClient);
    ASSERT_EQ(ReadPieces(reader, wire, {cut}), Pattern(50));
  }
}

TEST(Rfc8448, NoChangedBitLetsDataThrough) {
  for (std::size_t bit = 0; bit < std::size_t{72} * 8; ++bit) {
    Wire wire = FromHex(kClientDataAndClose);
    wire[bit / 8] ^= 1U << (bit % 8);
    // This is enough for any length that the header may now claim.
    wire.resize(tls::kMaxRecordBytes);
    RecordReader reader = ReaderOfClient();
    ASSERT_TRUE(ReadPieces(reader, wire).starts_with("TLS protocol error")) << bit;
  }
}

TEST(Rfc8448, RefusesAReplayedRecord) {
  RecordReader reader = ReaderOfClient(1);
  EXPECT_TRUE(Mentions(ReadPieces(reader, FromHex(kClientDataAndClose)), "fails authentication"));
}

TEST(RecordWriter, UpdatesItsKeyAtTheLimit) {
  constexpr std::uint64_t kLast = tls::RecordWriter::kRecordsPerKey - 1;
  WireOutput output;
  tls::RecordWriter writer(KeyOf(kClientSecret, TrafficKey::Use::kEncrypt, kLast), output);
  RecordReader reader = ReaderOfClient(kLast);
  for (const std::size_t wire_bytes : {23, 27 + 23, 23}) {  // A KeyUpdate takes 27.
    ASSERT_TRUE(writer.WriteData(AsBytes("x"), {}));
    const Wire wire = output.Take();
    EXPECT_EQ(wire.size(), wire_bytes);
    EXPECT_EQ(ReadPieces(reader, wire), "x");
  }
  EXPECT_FALSE(reader.TakeKeyUpdateRequest());
}

// The fixture makes authentic records with any contents.
class CraftedRecords : public testing::Test {
 protected:
  // `inner` ends in the content type and any padding.
  void Add(const Wire& inner) {
    const std::size_t length = inner.size() + tls::kTagBytes;
    Wire record{23, 3, 3, static_cast<std::uint8_t>(length >> 8U),
                static_cast<std::uint8_t>(length)};
    record.resize(tls::kHeaderBytes + length);
    ASSERT_TRUE(key_.Encrypt(record, {inner}));
    wire_.insert(wire_.end(), record.begin(), record.end());
  }
  std::string Read() { return ReadPieces(reader_, std::exchange(wire_, {})); }

  TrafficKey key_ = KeyOf(kServerSecret, TrafficKey::Use::kEncrypt);
  RecordReader reader_{KeyOf(kServerSecret, TrafficKey::Use::kDecrypt),
                       RecordReader::Side::kClient};
  Wire wire_;
};

TEST_F(CraftedRecords, MessagesMaySpanAndShareRecords) {
  Add({4, 0, 22});
  Add({0, 2, 9, 22});
  Add({9, 4, 0, 0, 1, 9, 24, 0, 0, 1, 22});
  Add({1, 22});
  ASSERT_TRUE(key_.Update());
  Add({1, 90, 21});  // user_canceled
  Add({'x', 23, 0, 0});
  EXPECT_EQ(Read(), "x");
  EXPECT_TRUE(reader_.TakeKeyUpdateRequest());
  EXPECT_FALSE(reader_.TakeKeyUpdateRequest());
}

TEST_F(CraftedRecords, EmptyRecordsAreBoundedBetweenData) {
  for (const char* expected : {"x", "x"}) {
    for (unsigned i = 0; i < RecordReader::kMaxStepsWithoutData; ++i) Add({23});
    Add({'x', 23});
    EXPECT_EQ(Read(), expected);
  }
  for (unsigned i = 0; i <= RecordReader::kMaxStepsWithoutData; ++i) Add({23});
  EXPECT_TRUE(Mentions(Read(), "too many"));
}

TEST_F(CraftedRecords, KeyUpdatesAreBoundedBetweenData) {
  for (unsigned i = 0; i < RecordReader::kMaxStepsWithoutData; ++i) {
    Add({24, 0, 0, 1, 1, 22});
    ASSERT_TRUE(key_.Update());
  }
  EXPECT_TRUE(Mentions(Read(), "too many"));
}

TEST_F(CraftedRecords, TicketsInOneRecordAreBounded) {
  Wire inner;
  for (unsigned i = 0; i < RecordReader::kMaxStepsWithoutData; ++i) {
    inner.insert(inner.end(), {4, 0, 0, 1, 9});
  }
  inner.push_back(22);
  Add(inner);
  EXPECT_TRUE(Mentions(Read(), "too many"));
}

TEST_F(CraftedRecords, AServerTakesNoTicket) {
  reader_ = {KeyOf(kServerSecret, TrafficKey::Use::kDecrypt), RecordReader::Side::kServer};
  Add({4, 0, 0, 1, 9, 22});
  EXPECT_TRUE(Mentions(Read(), "handshake message 4"));
}

TEST_F(CraftedRecords, AFatalAlertIsNamedAndNotAnswered) {
  Add({1, 116, 21});
  EXPECT_EQ(Read(), "the peer sent TLS alert 116 (certificate required)");
  EXPECT_EQ(reader_.alert(), std::nullopt);
}

struct BadRecords {
  const char* cause;
  Alert alert;
  std::vector<Wire> inners;
};

class RefusedRecords : public CraftedRecords, public testing::WithParamInterface<BadRecords> {};

TEST_P(RefusedRecords, NameTheirCauseAndAlert) {
  for (const Wire& inner : GetParam().inners) Add(inner);
  EXPECT_TRUE(Mentions(Read(), GetParam().cause));
  EXPECT_EQ(reader_.alert(), GetParam().alert);
}

INSTANTIATE_TEST_SUITE_P(
    All, RefusedRecords,
    testing::ValuesIn(std::vector<BadRecords>{
        {"oversized", Alert::kRecordOverflow, {Wire(tls::kMaxPlaintextBytes + 2, 23)}},
        {"undersized", Alert::kBadRecordMac, {{}}},
        {"no content type", Alert::kUnexpectedMessage, {{0, 0, 0}}},
        {"unknown type 20", Alert::kUnexpectedMessage, {{1, 20}}},
        {"malformed alert", Alert::kDecodeError, {{1, 0, 0, 21}}},
        {"empty alert", Alert::kUnexpectedMessage, {{21}}},
        {"empty handshake", Alert::kUnexpectedMessage, {{22}}},
        {"handshake message 13", Alert::kUnexpectedMessage, {{13, 0, 0, 1, 22}}},
        {"ticket of 196608 bytes", Alert::kDecodeError, {{4, 3, 0, 0, 22}}},
        {"ticket of 0 bytes", Alert::kDecodeError, {{4, 0, 0, 0, 22}}},
        {"KeyUpdate of 2 bytes", Alert::kDecodeError, {{24, 0, 0, 2, 22}}},
        {"unknown request", Alert::kIllegalParameter, {{24, 0, 0, 1, 2, 22}}},
        {"does not end its record", Alert::kUnexpectedMessage, {{24, 0, 0, 1, 0, 4, 22}}},
        {"amid a handshake message", Alert::kUnexpectedMessage, {{24, 22}, {'x', 23}}},
    }));

}  // namespace
}  // namespace culvert::test
