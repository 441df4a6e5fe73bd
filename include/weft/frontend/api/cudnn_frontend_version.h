// The release of cudnn-frontend whose graph API this is.
#pragma once

#define CUDNN_FRONTEND_MAJOR_VERSION 1
#define CUDNN_FRONTEND_MINOR_VERSION 23
#define CUDNN_FRONTEND_PATCH_VERSION 0
#define CUDNN_FRONTEND_VERSION 12300

/// Tells a program that it is built on Weft.
#define WEFT_CUDNN_FRONTEND 1
