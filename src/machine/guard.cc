#include "machine/guard.h"

#include <linux/if_ether.h>
#include <linux/pkt_cls.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/cursor.h"
#include "machine/marks.h"

namespace culvert::machine {
namespace {

// tc's request has room for 16 KiB.
constexpr std::size_t kMaxInstructions = 2000;
// This verdict leaves the packet to the interface's other filters.
constexpr auto kPass = static_cast<std::uint32_t>(TC_ACT_UNSPEC);
constexpr std::uint32_t kSynAck = TH_SYN | TH_ACK;

constexpr std::uint32_t Metadata(int field) {
  return static_cast<std::uint32_t>(SKF_AD_OFF + field);
}
// An indexed load adds the length of the IP header, which is kept in X.
constexpr std::uint32_t Header(int offset) {
  return static_cast<std::uint32_t>(SKF_NET_OFF + offset);
}

class Assembler {
 public:
  void Add(unsigned code, std::uint32_t k = 0, std::uint8_t if_true = 0,
           std::uint8_t if_false = 0) {
    program_.push_back({static_cast<std::uint16_t>(code), if_true, if_false, k});
  }
  void Load(unsigned size, std::uint32_t where) { Add(BPF_LD | size | BPF_ABS, where); }
  void LoadTcp(unsigned size, int offset) { Add(BPF_LD | size | BPF_IND, Header(offset)); }
  void Return(std::uint32_t verdict) { Add(BPF_RET | BPF_K, verdict); }
  void ReturnIf(unsigned test, std::uint32_t k, std::uint32_t verdict = kPass) {
    Add(BPF_JMP | test | BPF_K, k, 0, 1);
    Return(verdict);
  }
  void PassUnless(std::uint32_t k) {
    Add(BPF_JMP | BPF_JEQ | BPF_K, k, 1, 0);
    Return(kPass);
  }

  // Land() gives every jump so far its target.
  void Jump(std::vector<std::size_t>& label) {
    label.push_back(program_.size());
    Add(BPF_JMP | BPF_JA);
  }
  void Land(const std::vector<std::size_t>& label) {
    for (const std::size_t at : label)
      program_[at].k = static_cast<std::uint32_t>(program_.size() - at - 1);
  }

  [[nodiscard]] Program Finish() { return std::move(program_); }

 private:
  Program program_;
};

void JumpIfFrom(Assembler& code, Family family, std::span<const Cidr> sources,
                std::vector<std::size_t>& label) {
  constexpr unsigned kWordBits = 32;
  if (sources.empty()) return code.Jump(label);
  for (const Cidr& source : sources) {
    if (source.network().family() != family) continue;
    Cursor words(source.network().bytes());
    int offset = family == Family::kV4 ? 12 : 8;
    for (unsigned left = source.prefix_length(); left > 0; offset += 4) {
      const unsigned bits = std::min(left, kWordBits);
      left -= bits;
      code.Load(BPF_W, Header(offset));
      code.Add(BPF_ALU | BPF_AND | BPF_K, ~0U << (kWordBits - bits));
      // A mismatch skips three instructions for each word that is left, and the jump.
      const unsigned skipped = (3 * ((left + kWordBits - 1) / kWordBits)) + 1;
      code.Add(BPF_JMP | BPF_JEQ | BPF_K, words.TakeU32().value_or(0), 0,
               static_cast<std::uint8_t>(skipped));
    }
    code.Jump(label);
  }
  code.Return(kPass);
}

// An excluded port lets out only its own side of a connection.
void JudgeSegment(Assembler& code, const Exclusions& excluded) {
  constexpr int kFlags = 13;
  code.LoadTcp(BPF_B, kFlags);
  code.ReturnIf(BPF_JSET, TH_RST);
  code.Add(BPF_ALU | BPF_AND | BPF_K, kSynAck);
  std::vector<std::size_t> as_client;
  code.Add(BPF_JMP | BPF_JEQ | BPF_K, TH_SYN, 0, 1);
  code.Jump(as_client);
  code.LoadTcp(BPF_H, 0);
  for (const std::uint16_t port : excluded.inbound_ports) code.ReturnIf(BPF_JEQ, port);
  code.LoadTcp(BPF_B, kFlags);
  code.ReturnIf(BPF_JSET, TH_SYN, TC_ACT_SHOT);
  code.Land(as_client);
  code.LoadTcp(BPF_H, 2);
  for (const std::uint16_t port : excluded.outbound_ports) code.ReturnIf(BPF_JEQ, port);
  code.Return(TC_ACT_SHOT);
}

}  // namespace

// RFC 791, section 3.1, and RFC 8200, section 3, give the offsets.
Result<Program> GuardProgram(const Plan& plan, std::span<const Cidr> sources) {
  Assembler code;
  std::vector<std::size_t> ipv6;
  std::vector<std::size_t> segment;
  code.Load(BPF_W, Metadata(SKF_AD_MARK));
  code.ReturnIf(BPF_JEQ, plan.proxy.mark);
  code.ReturnIf(BPF_JSET, kPassedBit);
  code.Load(BPF_W, Metadata(SKF_AD_PROTOCOL));
  code.Add(BPF_JMP | BPF_JEQ | BPF_K, ETH_P_IPV6, 0, 1);
  code.Jump(ipv6);

  code.PassUnless(ETH_P_IP);
  code.Load(BPF_B, Header(9));
  code.PassUnless(IPPROTO_TCP);
  code.Load(BPF_B, Header(0));
  code.Add(BPF_ALU | BPF_AND | BPF_K, 0xf);
  code.Add(BPF_ALU | BPF_LSH | BPF_K, 2);
  code.Add(BPF_MISC | BPF_TAX);
  JumpIfFrom(code, Family::kV4, sources, segment);

  code.Land(ipv6);
  code.Load(BPF_B, Header(6));
  code.PassUnless(IPPROTO_TCP);
  code.Add(BPF_LDX | BPF_IMM, 40);
  JumpIfFrom(code, Family::kV6, sources, segment);

  code.Land(segment);
  JudgeSegment(code, plan.excluded);
  Program program = code.Finish();
  if (program.size() > kMaxInstructions) return Fail("{} addresses are too many", sources.size());
  return program;
}

Program ProgramHolding(std::string_view text) {
  std::string padded(text);
  padded.append(3, ' ');
  Assembler code;
  for (Cursor words(AsBytes(padded)); const auto word = words.TakeU32();) {
    code.Add(BPF_LD | BPF_IMM, *word);
  }
  code.Return(kPass);
  return code.Finish();
}

std::string TextHeldBy(const Program& program) {
  std::string text;
  for (const sock_filter& instruction : program) {
    if (instruction.code != (BPF_LD | BPF_IMM)) continue;
    for (const unsigned shift : {24U, 16U, 8U, 0U})
      text += static_cast<char>(instruction.k >> shift);
  }
  return text.erase(text.find_last_not_of(' ') + 1);
}

std::string Bytecode(const Program& program) {
  std::string text = std::to_string(program.size());
  for (const auto& [code, if_true, if_false, k] : program) {
    text += fmt::format(",{} {} {} {}", code, if_true, if_false, k);
  }
  return text;
}

}  // namespace culvert::machine
