// Converts wire values, remembering the first that is wrong, so that a conversion reads as a list
// of fields and is checked once at its end.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>

#include "base/address.h"
#include "base/error.h"

namespace culvert::xds {

class FieldReader {
 public:
  [[nodiscard]] const std::optional<Error>& first_fault() const { return first_fault_; }
  [[nodiscard]] std::size_t fault_count() const { return fault_count_; }

  template <typename... Args>
  void Fault(fmt::format_string<Args...> format, Args&&... args) {
    if (fault_count_++ == 0) first_fault_ = Fail(format, std::forward<Args>(args)...).error();
  }

  std::uint16_t Port(std::uint32_t number) {
    if (number > std::numeric_limits<std::uint16_t>::max())
      Fault("port {} is out of range", number);
    return static_cast<std::uint16_t>(number);
  }

  IpAddress Ip(std::string_view bytes) {
    const std::optional<IpAddress> ip = IpAddress::FromBytes(AsBytes(bytes));
    if (!ip) Fault("an IP address has {} bytes, not 4 or 16", bytes.size());
    return ip.value_or(IpAddress());
  }

  std::optional<Cidr> Prefix(std::string_view bytes, std::uint32_t length) {
    const IpAddress ip = Ip(bytes);
    const std::optional<Cidr> cidr = Cidr::FromBytes(AsBytes(bytes), length);
    if (!cidr) Fault("prefix length {} does not fit {}", length, ip);
    return cidr;
  }

  // `values` lists what the numbers from 0 upwards stand for.
  template <typename T, std::size_t kCount>
  T Enum(std::string_view field, int number, const std::array<T, kCount>& values) {
    const auto index = static_cast<std::size_t>(number);
    if (index < kCount) return values.at(index);
    Fault("{} {} is unknown", field, number);
    return values.front();
  }

  // Reads an enum of two values, and returns whether it is the second.
  bool IsOne(std::string_view field, int number) {
    return Enum(field, number, std::array{false, true});
  }

 private:
  std::optional<Error> first_fault_;
  std::size_t fault_count_ = 0;
};

}  // namespace culvert::xds
