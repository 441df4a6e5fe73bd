// Some programs include this part of the frontend by itself.
#pragma once

#include "cudnn_frontend.h"
