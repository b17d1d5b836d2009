// Reading queries and making replies. ldns does the encoding, and is seen nowhere else.
#pragma once

#include <cstddef>
#include <cstdint>
#include <expected>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/address.h"
#include "base/error.h"
#include "dns/wire.h"

namespace culvert::dns {

// The longest name with cookies, padding and a signature is under a quarter of this. A verbatim
// message over TCP may have any size.
inline constexpr std::size_t kMaxQueryBytes = 4096;

struct Edns {
  std::uint16_t udp_bytes = kPlainUdpBytes;  // It is never less than kPlainUdpBytes.
  bool dnssec_ok = false;
};

struct Query {
  Message wire;
  Header header;
  bool has_question = false;  // Only an opcode other than QUERY may lack one.
  // The name is in lower case, without the final dot. Unusual bytes, and dots in a label, follow a
  // backslash.
  std::string name;
  std::uint16_t type = 0;
  std::uint16_t klass = 0;
  std::optional<Edns> edns;
  // A plain query has no EDNS option and no record, so its answer can be cached.
  bool plain = true;
  // A verbatim query is no ordinary lookup: it has another opcode, is signed, or asks for a zone or
  // a key. It goes to one server with every byte as it came, since a SIG(0) signature covers even
  // the id.
  bool verbatim = false;

  [[nodiscard]] bool is_transfer() const {
    return header.opcode() == 0 && (type == kTypeAxfr || type == kTypeIxfr);
  }
  // Returns the address family that the query asks for, if any.
  [[nodiscard]] std::optional<Family> family() const;
  // Returns the size of the longest reply that the sender accepts.
  [[nodiscard]] std::size_t ReplyLimit(Transport transport) const;
};

// An answer that the proxy makes itself.
struct Answer {
  Rcode rcode = Rcode::kNoError;
  // Sets AA, and gives an answer without records the SOA that lets a client cache it.
  bool authoritative = false;
  std::vector<IpAddress> addresses;
  // With addresses, a CNAME leads to this name, which owns them. Without, it is a PTR's target.
  std::string target;
};

// On failure, returns the error reply to send, which is empty if none is due.
[[nodiscard]] std::expected<Query, Message> ParseQuery(Message wire,
                                                       Transport transport = Transport::kUdp);
// Makes a recursive query for addresses. Fails if `name` is not a valid name.
[[nodiscard]] Result<Query> MakeQuery(std::string_view name, Family family, bool edns);
// Encodes the reply, truncated to `limit` bytes.
[[nodiscard]] Message MakeReply(const Query& query, const Answer& answer, std::size_t limit);

// Returns the addresses that `response` gives for the query's name, or for the end of its CNAME
// chain. A success may have none; a failure means that the server did not know.
[[nodiscard]] Result<std::vector<IpAddress>> ReadAddresses(const Query& query, Bytes response);

// Returns the target of the CNAME that the answer starts with, in the form of Query::name.
[[nodiscard]] std::optional<std::string> ReadAlias(Bytes response);

// Returns a name such as "AAAA". Types without one are all "UNKNOWN", so a client cannot create new
// metric labels.
[[nodiscard]] std::string TypeName(std::uint16_t type);

}  // namespace culvert::dns
