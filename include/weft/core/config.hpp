// The heavy entry points are inline by default. With WEFT_SEPARATE_COMPILATION they are only declared, and the one
// source file that also defines WEFT_IMPLEMENTATION holds their definitions.
#pragma once

#ifdef WEFT_SEPARATE_COMPILATION
#define WEFT_ENTRY
#else
#define WEFT_ENTRY inline
#endif

#if !defined(WEFT_SEPARATE_COMPILATION) || defined(WEFT_IMPLEMENTATION)
#define WEFT_DEFINE_ENTRIES
#endif
