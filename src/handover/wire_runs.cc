#include "handover/wire_runs.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "handover/transport.h"

namespace culvert::handover {
namespace {

class RunStream final : public google::protobuf::io::ZeroCopyInputStream {
 public:
  explicit RunStream(SharedBytes bytes) : runs_(bytes.TakeRuns()) {}

  bool Next(const void** data, int* size) override {
    if (unread_ == 0) {
      if (taken_ > 0) runs_[taken_ - 1].owner.reset();
      if (taken_ == runs_.size()) return false;
      unread_ = runs_[taken_++].bytes.size();
    }
    *data = runs_[taken_ - 1].bytes.last(unread_).data();
    *size = static_cast<int>(std::exchange(unread_, 0));
    position_ += *size;
    return true;
  }
  void BackUp(int count) override {
    unread_ = static_cast<std::size_t>(count);
    position_ -= count;
  }
  bool Skip(int count) override {
    const void* data = nullptr;
    for (int size = 0; count > 0; count -= size) {
      if (!Next(&data, &size)) return false;
    }
    if (count < 0) BackUp(-count);
    return true;
  }
  [[nodiscard]] std::int64_t ByteCount() const override { return position_; }

 private:
  std::vector<SharedBytes::Run> runs_;
  std::size_t taken_ = 0;
  std::size_t unread_ = 0;  // What is left of the run that was taken last.
  std::int64_t position_ = 0;
};

std::string FieldHeader(int number, std::size_t size) {
  using google::protobuf::io::CodedOutputStream;
  constexpr std::uint32_t kLengthDelimited = 2;
  std::array<std::uint8_t, 15> header{};  // A tag takes 5 bytes at most, and a length 10.
  std::uint8_t* end = CodedOutputStream::WriteTagToArray(
      (static_cast<std::uint32_t>(number) << 3U) | kLengthDelimited, header.data());
  end = CodedOutputStream::WriteVarint64ToArray(size, end);
  return {header.data(), end};
}

}  // namespace

SharedBytes Serialise(const google::protobuf::MessageLite& message) {
  const MessageBuffer buffer(message.ByteSizeLong());
  SharedBytes bytes;
  if (buffer.space().empty()) return bytes;
  message.SerializeWithCachedSizesToArray(buffer.space().data());
  bytes.Append(buffer.First(buffer.space().size()));
  return bytes;
}

SharedBytes AsField(std::initializer_list<int> path, SharedBytes value) {
  const std::size_t size = value.size();
  std::string headers;
  std::for_each(std::rbegin(path), std::rend(path),
                [&](int number) { headers.insert(0, FieldHeader(number, size + headers.size())); });
  SharedBytes field(std::move(headers));
  field.Append(std::move(value));
  return field;
}

bool ParseRuns(SharedBytes bytes, google::protobuf::MessageLite& into) {
  RunStream stream(std::move(bytes));
  return into.ParseFromZeroCopyStream(&stream);
}

}  // namespace culvert::handover
