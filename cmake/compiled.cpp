// The one source file of weft::compiled. It defines what WEFT_SEPARATE_COMPILATION leaves as declarations.
#define WEFT_IMPLEMENTATION
#include <weft/weft.hpp>
