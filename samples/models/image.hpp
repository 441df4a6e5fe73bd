// Decoding JPEG and PNG files, with libjpeg and libpng.
#pragma once

// jpeglib.h uses FILE without including it.
#include <cstdio>

#include <jpeglib.h>
#include <png.h>

// It needs jpeglib.h.
#include <jerror.h>

#include <csetjmp>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "files.hpp"

namespace models {

struct Image {
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::vector<std::uint8_t> pixels = {};  ///< [height, width, 3]: red, green and blue

  /// A header can ask for any size, so there is a limit.
  void resize(std::int64_t rows, std::int64_t columns) {
    if (rows * columns > 1 << 28) fail("it has ", columns, " x ", rows, " pixels, which is over 2^28");
    height = rows;
    width = columns;
    pixels.resize(height * width * 3);
  }
};

class JpegDecoder {
 public:
  JpegDecoder() {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = this;
    errors_.error_exit = escape;
    // After a warning, such as that the file ends early, libjpeg would make up the missing pixels.
    errors_.emit_message = [](j_common_ptr state, int level) {
      const int code = state->err->msg_code;
      if (level < 0 && code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR) escape(state);
    };
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&state_); }

  /// A failure jumps back into this function, so it has no variable with a destructor.
  void decode(std::string_view bytes, Image& image) {
    if (setjmp(failure_) != 0) fail(message_);
    jpeg_create_decompress(&state_);
    jpeg_mem_src(&state_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_read_header(&state_, TRUE);
    image.resize(state_.image_height, state_.image_width);
    state_.out_color_space = JCS_RGB;
    jpeg_start_decompress(&state_);
    while (state_.output_scanline < state_.output_height) {
      JSAMPROW row = &image.pixels[state_.output_scanline * image.width * 3];
      jpeg_read_scanlines(&state_, &row, 1);
    }
  }

 private:
  [[noreturn]] static void escape(j_common_ptr state) {
    auto* self = static_cast<JpegDecoder*>(state->client_data);
    state->err->format_message(state, self->message_);
    std::longjmp(self->failure_, 1);
  }

  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf failure_{};
  char message_[JMSG_LENGTH_MAX] = {};
};

/// Transparency is dropped, as Pillow drops it.
inline void decode_png(std::string_view bytes, Image& image) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  const std::unique_ptr<png_image, decltype(&png_image_free)> owner(&png, png_image_free);
  if (png_image_begin_read_from_memory(&png, bytes.data(), bytes.size()) == 0) fail(png.message);
  image.resize(png.height, png.width);
  png.format = PNG_FORMAT_RGBA;
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;  // or 16-bit samples would be taken for linear light
  std::vector<std::uint8_t> rgba(image.height * image.width * 4);
  if (png_image_finish_read(&png, nullptr, rgba.data(), 0, nullptr) == 0) fail(png.message);
  for (std::size_t index = 0; index < image.pixels.size(); ++index) image.pixels[index] = rgba[index + index / 3];
}

inline Image read_image(const Path& path) {
  const MappedFile file(path);
  Image image;
  reading(path.string(), [&] {
    if (file.bytes().starts_with("\xFF\xD8")) return JpegDecoder().decode(file.bytes(), image);
    if (file.bytes().starts_with("\x89PNG")) return decode_png(file.bytes(), image);
    fail("it is neither a JPEG nor a PNG");
  });
  return image;
}

}  // namespace models
