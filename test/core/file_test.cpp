#include "weft/core/file.hpp"

#include <fcntl.h>

#include <catch2/catch_test_macros.hpp>
#include <filesystem>

#include "support/scratch_folder.hpp"

namespace weft::test {
namespace {

TEST_CASE("writing a file follows a link, keeps permissions, and does not replace a pipe") {
  namespace fs = std::filesystem;
  const ScratchFolder folder;
  const fs::perms mine = fs::perms::owner_read | fs::perms::owner_write;
  detail::write_file(folder / "file", "old");
  fs::permissions(folder / "file", mine);
  fs::create_symlink("file", folder / "link");
  detail::write_file(folder / "link", "new");
  CHECK(detail::read_file(folder / "file", 3) == "new");
  CHECK(fs::status(folder / "file").permissions() == mine);

  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  const int reader = open((folder / "pipe").c_str(), O_RDONLY | O_NONBLOCK);
  detail::write_file(folder / "pipe", "x");
  char letter = 0;
  CHECK((read(reader, &letter, 1) == 1 && letter == 'x'));
  close(reader);
}

TEST_CASE("a locked file keeps others out until it is closed") {
  const ScratchFolder folder;
  detail::File held = detail::locked_file(folder / "lock");
  const int other = open((folder / "lock").c_str(), O_RDONLY);
  CHECK(flock(other, LOCK_SH | LOCK_NB) != 0);
  held.reset();
  CHECK(flock(other, LOCK_SH | LOCK_NB) == 0);
  close(other);
  CHECK_THROWS_AS(detail::locked_file(folder / "no folder/lock"), Error);
}

}  // namespace
}  // namespace weft::test
