#include "service/layouts_file.hpp"

#include "prealloc/system/descriptor.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/sizes.hpp"
#include "prealloc/system/sysroot.hpp"
#include "prealloc/system/text.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

namespace service {
namespace {

void replace_file(const std::string& path, std::string_view text) {
    const std::string draft = path + ".new";
    ::unlink(draft.c_str());
    const auto file =
        prealloc::Descriptor::open(draft, O_WRONLY | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);
    prealloc::write_all(file.get(), draft, text);
    if (::fsync(file.get()) != 0 || ::rename(draft.c_str(), path.c_str()) != 0) {
        prealloc::throw_errno("write", path);
    }
}

} // namespace

Layouts read_layouts(const std::string& directory, const Log& log) {
    const std::string path = directory + "/layouts.json";
    try {
        // Without O_NONBLOCK, opening a FIFO waits for a writer.
        const auto file = prealloc::Descriptor::open(path, O_RDONLY | O_NONBLOCK);
        if (struct stat status{}; ::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
            throw prealloc::Error("it is not a regular file");
        }
        return decode_layouts(prealloc::read_all(file.get(), path, 64 * prealloc::MiB));
    } catch (const prealloc::Error& error) {
        if (const std::string aside = path + ".unreadable"; error.code() != ENOENT) {
            static_cast<void>(::rename(path.c_str(), aside.c_str()));
            log(fmt::format("moved the stored layouts to {}: {}", aside, error.what()));
        }
        return {};
    }
}

std::set<std::string> read_domain_names(const std::string& directory) {
    const std::string text = prealloc::Sysroot().text_or_empty(directory + "/domains");
    const auto names = prealloc::split(text, "\n");
    return {names.begin(), names.end()};
}

void write_layouts(const std::string& directory, const Layouts& layouts,
                   const std::set<std::string>& domains) {
    ::mkdir(directory.c_str(), S_IRWXU);
    replace_file(directory + "/domains", prealloc::join({domains.begin(), domains.end()}, "\n"));
    replace_file(directory + "/layouts.json", encode(layouts));
}

} // namespace service
