// Questions to the kernel about the process's own network namespace.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"

namespace culvert::inpod {

template <typename T>
[[nodiscard]] Bytes BytesOf(const T& value) {
  return {reinterpret_cast<const std::uint8_t*>(&value), sizeof(value)};
}

// What `bytes` lacks is zero, so an attribute that is absent reads as zero.
template <typename T>
[[nodiscard]] T ReadAs(Bytes bytes) {
  T value{};
  if (!bytes.empty()) std::memcpy(&value, bytes.data(), std::min(bytes.size(), sizeof(T)));
  return value;
}

// Returns the payload at the end of a path of nested attributes; empty if there is none.
[[nodiscard]] Bytes FindAttribute(Bytes attributes, std::initializer_list<int> path);

struct NetlinkRequest {
  int protocol = 0;
  unsigned type = 0;
  bool dump = true;  // Otherwise it names one object.
  Bytes header;
  // This is the one attribute that narrows a dump, if it is not empty.
  std::uint16_t filter_type = 0;
  Bytes filter;
};

// A message of the kernel's is a fixed header, whose type depends on the request, and attributes.
template <typename Header>
struct NetlinkReply {
  std::vector<std::uint8_t> payload;

  [[nodiscard]] Header header() const { return ReadAs<Header>(payload); }
  [[nodiscard]] Bytes Find(std::initializer_list<int> path) const {
    return FindAttribute(Bytes(payload).subspan(std::min(payload.size(), sizeof(Header))), path);
  }
  [[nodiscard]] std::uint32_t Number(int type) const { return ReadAs<std::uint32_t>(Find({type})); }
  [[nodiscard]] std::string_view Text(std::initializer_list<int> path) const {
    const std::string_view text = AsText(Find(path));
    return text.substr(0, text.find('\0'));
  }
};

[[nodiscard]] Result<std::vector<std::vector<std::uint8_t>>> Exchange(
    const NetlinkRequest& request);

template <typename Header>
[[nodiscard]] Result<std::vector<NetlinkReply<Header>>> AskKernel(const NetlinkRequest& request) {
  auto payloads = Exchange(request);
  if (!payloads) return std::unexpected(payloads.error());
  std::vector<NetlinkReply<Header>> replies;
  for (auto& payload : *payloads) replies.push_back({std::move(payload)});
  return replies;
}

}  // namespace culvert::inpod
