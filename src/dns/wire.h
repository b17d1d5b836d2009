// Locates the parts of a DNS message, and edits them without touching its other bytes. Relayed
// messages go through this alone: no record's data is decoded, no pointer is followed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/bytes.h"

namespace culvert::dns {

using Message = std::vector<std::uint8_t>;

enum class Transport : std::uint8_t { kUdp, kTcp };

inline constexpr std::size_t kHeaderBytes = 12;
inline constexpr std::size_t kMaxMessageBytes = 65'535;
// Every client accepts this much in a datagram (RFC 1035, 4.2.1).
inline constexpr std::size_t kPlainUdpBytes = 512;

inline constexpr std::uint16_t kTypeA = 1;
inline constexpr std::uint16_t kTypeCname = 5;
inline constexpr std::uint16_t kTypeSoa = 6;
inline constexpr std::uint16_t kTypePtr = 12;
inline constexpr std::uint16_t kTypeSig = 24;
inline constexpr std::uint16_t kTypeAaaa = 28;
inline constexpr std::uint16_t kTypeOpt = 41;
inline constexpr std::uint16_t kTypeTkey = 249;
inline constexpr std::uint16_t kTypeTsig = 250;
inline constexpr std::uint16_t kTypeIxfr = 251;
inline constexpr std::uint16_t kTypeAxfr = 252;
inline constexpr std::uint16_t kClassInternet = 1;

enum class Rcode : std::uint8_t {
  kNoError = 0,
  kFormErr = 1,
  kServFail = 2,
  kNxDomain = 3,
  kNotImp = 4,
  kRefused = 5,
  kBadVers = 16,
};

struct Header {
  std::uint16_t id = 0;
  std::uint16_t flags = 0;
  std::uint16_t questions = 0;
  std::uint16_t answers = 0;
  std::uint16_t authorities = 0;
  std::uint16_t additionals = 0;

  [[nodiscard]] bool is_response() const { return (flags & 0x8000U) != 0; }
  [[nodiscard]] unsigned opcode() const { return (flags >> 11U) & 0xfU; }
  [[nodiscard]] bool truncated() const { return (flags & 0x0200U) != 0; }
  [[nodiscard]] bool recursion_desired() const { return (flags & 0x0100U) != 0; }
  [[nodiscard]] bool checking_disabled() const { return (flags & 0x0010U) != 0; }
  [[nodiscard]] Rcode rcode() const { return static_cast<Rcode>(flags & 0xfU); }
  // Returns whether the server knew: the name has these records, has none, or does not exist.
  [[nodiscard]] bool conclusive() const {
    return rcode() == Rcode::kNoError || rcode() == Rcode::kNxDomain;
  }
};

// Returns whether the name that was asked for does not exist. After a CNAME, NXDOMAIN is about its
// target.
[[nodiscard]] inline bool DeniesName(const Header& header) {
  return header.rcode() == Rcode::kNxDomain && header.answers == 0;
}

enum class Section : std::uint8_t { kAnswer, kAuthority, kAdditional };

// Positions count from the start of the message.
struct Record {
  Section section = Section::kAnswer;
  std::uint16_t type = 0;
  std::uint16_t klass = 0;
  std::uint32_t ttl = 0;
  std::size_t begin = 0;
  std::size_t data_begin = 0;
  std::size_t end = 0;
};

struct Outline {
  Header header;
  // This is where the question ends, or where the header ends unless there is exactly one question,
  // whole and uncompressed.
  std::size_t question_end = kHeaderBytes;
  std::vector<Record> records;  // The records before the first malformed one.
  bool whole = false;           // There is one question, and every record that the header counts.
};

// Each fails only without a whole header.
[[nodiscard]] std::optional<Header> ReadHeader(Bytes message);
[[nodiscard]] std::optional<Outline> ReadOutline(Bytes message);

// Returns whether `response` has the id, the opcode and, for QUERY, the question of `query`, which
// ParseQuery() has accepted.
[[nodiscard]] bool RespondsTo(Bytes response, Bytes query);

// These take a message with a whole header.
void SetId(Message& message, std::uint16_t id);
// Counts every TTL down, as a cache does.
void Age(Message& message, std::uint32_t seconds);
// Shortens a message that is over `limit`, which must be at least 512. It keeps the whole records
// that fit and the OPT, and sets TC.
void Truncate(Message& message, std::size_t limit);

// Over TCP, each message follows its length.
[[nodiscard]] Message Framed(Bytes message);
// Removes the first message from `stream`, if all of it is there.
[[nodiscard]] std::optional<Message> TakeFrame(Message& stream);

}  // namespace culvert::dns
