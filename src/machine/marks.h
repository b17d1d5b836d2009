// The packet marks and numbers that the parts of the redirection share.
#pragma once

#include <cstdint>

namespace culvert::machine {

// A routing rule sends a packet whose mark has these low bits to a table in which every address is
// local. A connection with this mark has its packets marked so, unless they are the proxy's.
inline constexpr std::uint32_t kLocalMark = 0x111;
inline constexpr std::uint32_t kLocalMask = 0xfff;
inline constexpr std::uint32_t kLocalTable = 15008;

// The rules set this bit on what they let out in the clear, so that the guard lets it out too.
inline constexpr std::uint32_t kPassedBit = 0x01000000;
// This one says, across the machine's own address translation, that a packet is for the proxy.
inline constexpr std::uint32_t kCapturedBit = 0x02000000;

[[nodiscard]] constexpr bool IsUsableProxyMark(std::uint32_t mark) {
  return mark != 0 && (mark & kLocalMask) != kLocalMark;
}

}  // namespace culvert::machine
