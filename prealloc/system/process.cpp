#include "prealloc/system/process.hpp"

#include "prealloc/system/pipes.hpp"
#include "prealloc/system/sizes.hpp"

#include <fstream>

#include <sys/stat.h>

namespace prealloc {

namespace {

/// As in "7f00-7f80".
std::pair<std::uint64_t, std::uint64_t> range_in(std::string_view text) {
    const auto dash = text.find('-');
    return {parse_number(text.substr(0, dash), 16).value_or(0),
            parse_number(text.substr(dash + 1), 16).value_or(0)};
}

} // namespace

std::string process_directory(pid_t pid) {
    return "/proc/" + std::to_string(pid);
}

std::string find_process_directory(pid_t pid) {
    if (ProcessStatus().numbers("NSpid").size() <= 1) {
        return process_directory(pid);
    }
    const Descriptor process = watch_process(pid);
    const auto info = Sysroot().text_or_empty("/proc/self/fdinfo/" + std::to_string(process.get()));
    return process_directory(static_cast<pid_t>(labelled_number(info, "Pid:")));
}

bool is_in_own_namespace(Namespace kind) {
    // The kernel gives the first namespace of each kind a fixed number.
    const auto [link, first] = kind == Namespace::pid
                                   ? std::pair("/proc/self/ns/pid", 0xEFFFFFFC)
                                   : std::pair("/proc/self/ns/cgroup", 0xEFFFFFFB);
    struct stat status {};
    return ::stat(link, &status) == 0 && status.st_ino != first;
}

std::string_view ProcessStatus::text(const std::string& field) const {
    return labelled_value(text_, field + ":"); // the kernel escapes a line feed in the name
}

std::vector<std::uint64_t> ProcessStatus::numbers(const std::string& field) const {
    std::vector<std::uint64_t> values;
    for (const auto word : split(text(field), " \t")) {
        values.push_back(parse_number(word).value_or(0));
    }
    return values;
}

std::uint64_t ProcessStatus::number(const std::string& field) const {
    const auto values = numbers(field);
    return values.empty() ? 0 : values.front();
}

std::uint64_t ProcessStatus::bytes(const std::string& field) const {
    return number(field) * KiB;
}

std::uint64_t ProcessStatus::bits(const std::string& field) const {
    return parse_number(text(field), 16).value_or(0);
}

IdSet ProcessStatus::ids(const std::string& field) const {
    return IdSet::parse(text(field)).value_or(IdSet{});
}

std::uint64_t ProcessStatus::ordinary_bytes() const {
    return bytes("RssAnon") + bytes("RssShmem");
}

std::vector<std::string> read_arguments(const std::string& directory, const Sysroot& root) {
    const std::string text = root.text_or_empty(directory + "/cmdline");
    std::vector<std::string> argv;
    for (std::size_t start = 0; start < text.size(); start += argv.back().size() + 1) {
        argv.emplace_back(text.c_str() + start);
    }
    return argv;
}

std::vector<ListedMapping> read_listed_mappings(const std::string& directory, const Sysroot& root) {
    std::vector<ListedMapping> mappings;
    const std::string text = root.text_or_empty(directory + "/maps");
    for (const auto line : split(text, "\n")) {
        if (const auto fields = split(line, " "); fields.size() >= 4) {
            const auto [start, end] = range_in(fields[0]);
            mappings.push_back({start, end - start, contains(fields[1], "w"),
                                fields[1].ends_with('s'), parse_device(fields[3], 16)});
        }
    }
    return mappings;
}

void visit_mapped_ranges(const std::string& directory, const Sysroot& root,
                         const std::function<bool(const MappedRange&)>& visit) {
    std::ifstream file(root.path(directory + "/smaps"));
    MappedRange range;
    for (std::string line; std::getline(file, line);) {
        const std::string_view first = std::string_view(line).substr(0, line.find(' '));
        if (first == "AnonHugePages:" || first == "ShmemPmdMapped:") {
            range.transparent_huge_bytes += labelled_number(line, first) * KiB;
        } else if (first == "VmFlags:") { // an entry's last line
            range.is_hugetlb = contains(line, " ht");
            range.is_ram_block = contains(line, " wr") && contains(line, " dc");
            if (!visit(range)) {
                return;
            }
        } else if (!first.ends_with(':')) {
            const auto [start, end] = range_in(first);
            range = {start, end - start};
        }
    }
}

std::map<std::uint64_t, MappedRange> read_mapped_ranges(const std::string& directory,
                                                        const Sysroot& root) {
    std::map<std::uint64_t, MappedRange> ranges;
    visit_mapped_ranges(directory, root, [&](const MappedRange& range) {
        ranges[range.start] = range;
        return true;
    });
    return ranges;
}

std::map<std::uint64_t, PresentPages> read_present_pages(const std::string& directory,
                                                         const Sysroot& root) {
    std::map<std::uint64_t, PresentPages> mappings;
    const std::string text = root.text_or_empty(directory + "/numa_maps");
    for (const auto line : split(text, "\n")) {
        PresentPages& pages =
            mappings[parse_number(line.substr(0, line.find(' ')), 16).value_or(0)];
        for (const auto field : split(line, " ")) { // the kernel escapes blanks in a path
            const auto key = field.substr(0, field.find('='));
            const auto value = parse_number(field.substr(field.find('=') + 1)).value_or(0);
            if (key == "huge") {
                pages.is_hugetlb = true;
            } else if (key == "kernelpagesize_kB") {
                pages.page_size = value * KiB;
            } else if (key.starts_with('N')) {
                pages.by_node[static_cast<int>(parse_number(key.substr(1)).value_or(0))] += value;
            }
        }
    }
    return mappings;
}

std::pair<std::uint64_t, std::uint64_t> widest_gap(const std::string& directory) {
    std::pair<std::uint64_t, std::uint64_t> widest;
    std::uint64_t last_end = 0;
    for (const ListedMapping& mapping : read_listed_mappings(directory)) {
        const auto start = mapping.start;
        const bool is_the_kernels = start >> 63 != 0; // as x86's [vsyscall] is
        if (!is_the_kernels && left_after(start, last_end) > widest.second - widest.first) {
            widest = {last_end, start};
        }
        last_end = start + mapping.size;
    }
    return widest;
}

} // namespace prealloc
