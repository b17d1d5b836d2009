#include "admin/profiles/pprof.h"

#include <absl/debugging/symbolize.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>

#include "admin/http/gzip.h"
#include "base/text.h"
#include "profile.pb.h"

namespace culvert::admin {
namespace {

namespace pb = perftools::profiles;

struct CodeSegment {
  std::uintptr_t start;
  std::uintptr_t limit;
  std::uintptr_t file_offset;
  std::string file;
};

// The program's own segment comes first, as pprof expects.
std::vector<CodeSegment> CodeSegments() {
  std::vector<CodeSegment> segments;
  const auto visit = [](dl_phdr_info* object, std::size_t /*size*/, void* out) {
    for (const auto& header : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      if (header.p_type != PT_LOAD || (header.p_flags & PF_X) == 0) continue;
      const std::uintptr_t start = object->dlpi_addr + header.p_vaddr;
      const std::string file = object->dlpi_name;
      static_cast<std::vector<CodeSegment>*>(out)->push_back(
          {start, start + header.p_memsz, header.p_offset, file.empty() ? "culvert" : file});
    }
    return 0;
  };
  ::dl_iterate_phdr(visit, &segments);
  return segments;
}

// Protobuf messages that are joined end to end read as one, so a profile can leave in pieces. That
// matters because finding one name means reading a whole symbol table.
class ProfileEncoder {
 public:
  explicit ProfileEncoder(Profile profile) : profile_(std::move(profile)) {}

  bool operator()(std::string& out) {
    pb::Profile piece;
    if (string_count_ == 0) {
      AddHead(piece);
    } else if (!unnamed_.empty()) {
      AddLocation(piece, unnamed_.back());
      unnamed_.pop_back();
    } else if (!profile_.stacks.empty()) {
      const auto first = profile_.stacks.extract(profile_.stacks.begin());
      AddSample(piece, first.key(), first.mapped());
    } else {
      return false;
    }
    out += piece.SerializeAsString();
    return true;
  }

 private:
  std::int64_t AddString(pb::Profile& piece, std::string_view text) {
    piece.add_string_table(Printable(text));
    return string_count_++;
  }

  void Describe(pb::Profile& piece, pb::ValueType& type, const Profile::Measure& measure) {
    type.set_type(AddString(piece, measure.name));
    type.set_unit(AddString(piece, measure.unit));
  }

  void AddHead(pb::Profile& piece) {
    AddString(piece, "");
    Describe(piece, *piece.add_sample_type(), profile_.count);
    Describe(piece, *piece.add_sample_type(), profile_.amount);
    Describe(piece, *piece.mutable_period_type(), profile_.amount);
    piece.set_period(profile_.period);
    piece.set_duration_nanos(profile_.duration.count());
    for (const CodeSegment& segment : segments_) {
      pb::Mapping& mapping = *piece.add_mapping();
      mapping.set_id(static_cast<std::uint64_t>(piece.mapping_size()));
      mapping.set_memory_start(segment.start);
      mapping.set_memory_limit(segment.limit);
      mapping.set_file_offset(segment.file_offset);
      mapping.set_filename(AddString(piece, segment.file));
      mapping.set_has_functions(true);
    }
  }

  void AddSample(pb::Profile& piece, const Stack& stack, const Profile::Tally& tally) {
    pb::Sample& sample = *piece.add_sample();
    sample.add_value(tally.count);
    sample.add_value(tally.amount);
    for (const std::uintptr_t address : stack) {
      const auto [entry, is_new] = location_ids_.try_emplace(address, location_ids_.size() + 1);
      if (is_new) unnamed_.push_back(address);
      sample.add_location_id(entry->second);
    }
  }

  void AddLocation(pb::Profile& piece, std::uintptr_t address) {
    pb::Location& location = *piece.add_location();
    location.set_id(location_ids_[address]);
    location.set_address(address);
    const auto segment = std::ranges::find_if(
        segments_, [address](const auto& s) { return address >= s.start && address < s.limit; });
    if (segment == segments_.end()) return;
    location.set_mapping_id(static_cast<std::uint64_t>(segment - segments_.begin()) + 1);

    std::array<char, 512> name{};
    // NOLINTNEXTLINE(performance-no-int-to-ptr): only ever compared with symbols' addresses.
    if (!absl::Symbolize(reinterpret_cast<const void*>(address), name.data(), name.size())) return;
    pb::Function& function = *piece.add_function();
    function.set_id(location.id());
    function.set_name(AddString(piece, name.data()));
    location.add_line()->set_function_id(function.id());
  }

  Profile profile_;
  std::vector<CodeSegment> segments_ = CodeSegments();
  std::unordered_map<std::uintptr_t, std::uint64_t> location_ids_;
  std::vector<std::uintptr_t> unnamed_;
  std::int64_t string_count_ = 0;
};

}  // namespace

BodySource EncodeProfile(Profile profile) { return Gzipped(ProfileEncoder(std::move(profile))); }

}  // namespace culvert::admin
