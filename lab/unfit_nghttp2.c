// Preloaded into a proxy: its nghttp2 carries traffic as before, but ignores a call that only the
// replay of a session makes, and gives a version of its own.
#include <nghttp2/nghttp2.h>

int nghttp2_session_set_next_stream_id(nghttp2_session* session, int32_t next_stream_id) {
  (void)session;
  (void)next_stream_id;
  return 0;
}

nghttp2_info* nghttp2_version(int least_version) {
  static nghttp2_info info = {NGHTTP2_VERSION_AGE, 0x016300, "1.99.0", NGHTTP2_PROTO_VERSION_ID};
  (void)least_version;
  return &info;
}
