// The build id, and the CPU's widest instruction set. Python asks the baseline library for the
// latter, to pick the library that it loads.

extern "C" [[gnu::visibility("default")]] const char* jax_ops_build_id() { return BUILD_ID; }

extern "C" [[gnu::visibility("default")]] const char* jax_ops_widest_instruction_set() {
#ifdef __x86_64__
  // F16C is not tested: every CPU with AVX2 has it, and some compilers can't test for it.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return "baseline";
  bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return avx512 ? "avx512" : "avx2";
#else
  return "baseline";
#endif
}
