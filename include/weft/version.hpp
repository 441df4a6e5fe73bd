// Weft's semantic version. The build reads it from here.
#pragma once

#define WEFT_VERSION_MAJOR 0
#define WEFT_VERSION_MINOR 2
#define WEFT_VERSION_PATCH 0

/// One number for `#if`: version 1.2.3 is 10203.
#define WEFT_VERSION (WEFT_VERSION_MAJOR * 10000 + WEFT_VERSION_MINOR * 100 + WEFT_VERSION_PATCH)

/// The version as a string literal, such as "1.2.3".
#define WEFT_VERSION_STRING WEFT_DETAIL_DOTTED(WEFT_VERSION_MAJOR, WEFT_VERSION_MINOR, WEFT_VERSION_PATCH)

// Two levels, so that the arguments are expanded before they are quoted.
#define WEFT_DETAIL_DOTTED(x, y, z) WEFT_DETAIL_QUOTE_DOTTED(x, y, z)
#define WEFT_DETAIL_QUOTE_DOTTED(x, y, z) #x "." #y "." #z
