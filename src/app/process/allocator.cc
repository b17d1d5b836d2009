// jemalloc's options. MALLOC_CONF in the environment overrides them.
//
// Heap profiling is possible, and off until the admin port asks for it. Memory that a burst leaves
// behind goes back to the kernel within 5 s, from one thread that otherwise sleeps.
// NOLINTBEGIN(readability-identifier-naming,*-avoid-non-const-global-variables,misc-use-internal-linkage)
extern "C" {
const char* malloc_conf =
    "prof:true,prof_active:false,"
    "background_thread:true,max_background_threads:1,dirty_decay_ms:5000,muzzy_decay_ms:0";
}
// NOLINTEND(readability-identifier-naming,*-avoid-non-const-global-variables,misc-use-internal-linkage)
