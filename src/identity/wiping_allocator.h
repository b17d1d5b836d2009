#pragma once

namespace culvert::identity {

// OpenSSL wipes a key that it frees, but not the copies that its decoders make on the way. From now
// on it wipes all that the calling thread frees, which is to be the thread that reads keys. Returns
// false, with no effect, if OpenSSL has already allocated.
[[nodiscard]] bool WipeWhatOpenSslFrees();

}  // namespace culvert::identity
