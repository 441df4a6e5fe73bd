// The part of weft::compiled that defines what cudnn_frontend.h declares. A program that does not use it links none of
// it.
#include <weft/frontend/entries.hpp>
