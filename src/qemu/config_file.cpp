#include "qemu/config_file.hpp"

#include "prealloc/system/descriptor.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/sizes.hpp"
#include "prealloc/system/text.hpp"
#include "qemu/unreadable.hpp"

#include <algorithm>

#include <fcntl.h>
#include <fmt/core.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>

namespace qemu {
namespace {

// QEMU's buffers. It cuts longer lines and names in two rather than refuse them.
constexpr std::size_t longest_line = 1023;
constexpr std::size_t longest_name = 63;
constexpr auto npos = std::string_view::npos;

std::string_view take_line(std::string_view& rest) {
    const auto line = rest.substr(0, std::min(rest.find('\n'), rest.size() - 1) + 1);
    rest.remove_prefix(line.size());
    return line;
}

bool is_name(std::string_view word) {
    return !word.empty() && word.size() <= longest_name && word.find_first_of(" \t\"") == npos;
}

std::optional<std::string_view> leading_quoted(std::string_view text) {
    text = prealloc::trim(text);
    const auto close = text.find('"', 1);
    if (!text.starts_with('"') || close == npos) {
        return std::nullopt;
    }
    return text.substr(1, close - 1);
}

/// `key = "value"`. QEMU needs the blank before the `=`, and ignores what follows the value.
std::optional<Property> parse_assignment(std::string_view line) {
    line = prealloc::trim(line);
    const auto key = line.substr(0, line.find_first_of(" \t"));
    const auto rest = prealloc::trim(line.substr(key.size()));
    const auto value = rest.starts_with('=') ? leading_quoted(rest.substr(1)) : std::nullopt;
    if (!is_name(key) || !value) {
        return std::nullopt;
    }
    return Property{std::string(key), std::string(*value)};
}

struct Draft {
    std::string group;
    std::vector<Property> items;
    std::string text;
};

std::optional<Draft> parse_header(std::string_view line) {
    const auto group = line.substr(1, line.find_first_of(" \t]") - 1);
    const auto rest = line.substr(1 + group.size());
    const auto id = leading_quoted(rest);
    if (!is_name(group)) {
        return std::nullopt;
    }
    if (rest.starts_with(']') && !prealloc::contains(rest, "\"")) {
        return Draft{std::string(group), {}, ""};
    }
    if (id && !id->empty() && id->size() <= longest_name) {
        return Draft{std::string(group), {{"id", std::string(*id)}}, ""};
    }
    return std::nullopt;
}

bool add_line(std::vector<Draft>& drafts, std::string_view line) {
    if (line.size() > longest_line || line.find('\0') != npos) {
        return false;
    }
    if (line.starts_with('[')) {
        auto header = parse_header(line);
        if (!header) {
            return false;
        }
        drafts.push_back(std::move(*header));
    } else if (line != "\n" && !line.starts_with('#')) {
        auto item = parse_assignment(line);
        if (!item || drafts.back().group.empty()) {
            return false;
        }
        drafts.back().items.push_back(std::move(*item));
    }
    drafts.back().text += line;
    return true;
}

} // namespace

std::vector<Section> parse_config(std::string_view text) {
    std::vector<Draft> drafts(1);
    for (int number = 1; !text.empty(); ++number) {
        if (!add_line(drafts, take_line(text))) {
            throw Unreadable(
                fmt::format("line {} is not a [group], a key = \"value\" or a comment", number));
        }
    }
    std::vector<Section> sections;
    sections.reserve(drafts.size());
    for (auto& draft : drafts) {
        sections.push_back(
            {draft.group, Properties(std::move(draft.items)), std::move(draft.text)});
    }
    return sections;
}

std::string rewrite_section(const Section& section, const Edits& edits) {
    std::string_view rest = section.text;
    std::string text(take_line(rest));
    if (!text.ends_with('\n')) {
        text += '\n';
    }
    for (const Edit& edit : edits) {
        const bool is_list = std::holds_alternative<IdSet>(edit.value);
        int index = 0;
        for (const auto& value : value_texts(edit)) {
            const auto key = is_list ? fmt::format("{}.{}", edit.key, index++) : edit.key;
            text += fmt::format("{} = \"{}\"\n", key, value);
        }
    }
    while (!rest.empty()) {
        const auto line = take_line(rest);
        const auto item = line.starts_with('#') ? std::nullopt : parse_assignment(line);
        const auto replaces = [&](const Edit& edit) { return belongs_to(*item, edit.key); };
        if (!item || std::none_of(edits.begin(), edits.end(), replaces)) {
            text += line;
        }
    }
    return text;
}

std::string read_config_file(const std::string& path) {
    struct stat status {};
    if (::stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
        throw Unreadable("it is not a regular file, so it can be read only once");
    }
    try {
        const auto file = prealloc::Descriptor::open(path, O_RDONLY | O_NONBLOCK);
        std::string text = prealloc::read_all(file.get(), path, config_size_limit);
        if (text.size() > config_size_limit) {
            throw Unreadable("it is larger than the limit of " +
                             prealloc::format_size(config_size_limit));
        }
        return text;
    } catch (const prealloc::Error& error) {
        throw Unreadable(prealloc::errno_text(error.code()));
    }
}

prealloc::Descriptor make_config_copy(const std::string& text) {
    prealloc::Descriptor file(::memfd_create("qemu-prealloc-config", MFD_CLOEXEC));
    if (!file) {
        prealloc::throw_errno("create a config file for QEMU");
    }
    prealloc::write_all(file.get(), "a config file for QEMU", text);
    prealloc::check_reopening(file.get(), O_RDONLY);
    return file;
}

std::string read_config_copy(const std::string& link) {
    const prealloc::Descriptor memfd = prealloc::find_memfd(link);
    if (!memfd) {
        throw Unreadable("it belongs to another user");
    }
    return read_config_file(prealloc::descriptor_path(memfd.get()));
}

} // namespace qemu
