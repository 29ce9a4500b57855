// What the kernels' prefetching must know of the processor. No result depends on it.
#pragma once

namespace segops::cpu {

// Intel's processors gain when data that is read front to back is prefetched. AMD's are faster left alone.
inline bool gains_from_prefetching_streams() {
#ifdef __x86_64__
  return __builtin_cpu_is("intel");
#else
  return false;
#endif
}

// Skylake's server cores write prefetched lines faster than they bypass the cache.
inline bool has_slow_streaming_stores() {
#ifdef __x86_64__
  return __builtin_cpu_is("skylake-avx512") || __builtin_cpu_is("cascadelake") ||
         __builtin_cpu_is("cooperlake");
#else
  return false;
#endif
}

}  // namespace segops::cpu
