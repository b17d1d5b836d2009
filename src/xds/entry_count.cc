#include "xds/entry_count.h"

#include <google/protobuf/descriptor.h>

#include "xds/field_walker.h"

namespace culvert::xds {
namespace {

// An entry has at least a tag and a length.
constexpr std::size_t kSmallestEntryBytes = 2;

// Returns false if the message is broken.
// NOLINTNEXTLINE(misc-no-recursion): only as deep as the types, none of which contains itself.
bool CountEntries(const google::protobuf::Descriptor& type, std::string_view message,
                  std::size_t& count) {
  FieldWalker walker(message);
  while (const auto field = walker.Next()) {
    const google::protobuf::FieldDescriptor* known = type.FindFieldByNumber(field->number);
    // The parser keeps unknown fields in a list too.
    if (known == nullptr || known->is_repeated()) ++count;
    const auto* inner = known == nullptr ? nullptr : known->message_type();
    if (inner != nullptr && !CountEntries(*inner, field->value, count)) return false;
  }
  return !walker.broken();
}

}  // namespace

Result<> CheckEntryCount(const google::protobuf::Descriptor& type, std::string_view message) {
  if (message.size() <= kMaxListEntries * kSmallestEntryBytes) return {};
  std::size_t count = 0;
  if (!CountEntries(type, message, count)) return Fail("its body cannot be decoded");
  if (count > kMaxListEntries) return Fail("its lists have more than {} entries", kMaxListEntries);
  return {};
}

}  // namespace culvert::xds
