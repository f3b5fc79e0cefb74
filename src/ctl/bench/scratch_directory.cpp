#include "ctl/bench/scratch_directory.hpp"

#include "prealloc/system/error.hpp"

#include <cstdlib>
#include <filesystem>

namespace bench {

ScratchDirectory::ScratchDirectory()
    : path_(std::filesystem::temp_directory_path() / "qemu-prealloc-XXXXXX") {
    if (::mkdtemp(path_.data()) == nullptr) {
        prealloc::throw_errno("create", path_);
    }
}

ScratchDirectory::~ScratchDirectory() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
}

} // namespace bench
