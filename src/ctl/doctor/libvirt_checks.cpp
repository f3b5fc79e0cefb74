#include "ctl/doctor/checks.hpp"
#include "prealloc/system/text.hpp"
#include "survey/program.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <fmt/format.h>
#include <glob.h>
#include <sys/stat.h>

namespace doctor {
namespace {

const std::string policy_root = "/etc/apparmor.d/";
const std::string drop_in = "abstractions/libvirt-qemu.d/qemu-prealloc";

/// True if one of the policy file's lines includes `target`.
bool includes(const std::string& file, std::string_view target) {
    const std::string text = prealloc::Sysroot().text_or_empty(policy_root + file);
    const auto lines = prealloc::split(text, "\n");
    return std::any_of(lines.begin(), lines.end(), [&](std::string_view line) {
        const auto words = prealloc::split(line, " \t<>\"");
        return words.size() > 1 && (words[0] == "include" || words[0] == "#include") &&
               (words.back() == target || words.back() == std::string(target) + "/");
    });
}

std::string element(std::string_view xml, const std::string& name) {
    const auto start = xml.find("<" + name + ">");
    if (start == std::string_view::npos) {
        return {};
    }
    xml.remove_prefix(start + name.size() + 2);
    return std::string(xml.substr(0, xml.find('<')));
}

struct stat status_of(const std::string& path) {
    struct stat status {};
    ::stat(path.c_str(), &status);
    return status;
}

std::vector<std::string> cache_files() {
    glob_t found{};
    std::vector<std::string> files;
    if (::glob("/var/cache/libvirt/qemu/capabilities/*.xml", 0, nullptr, &found) == 0) {
        files.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
    }
    ::globfree(&found);
    return files;
}

/// libvirt trusts an entry while the wrapper's ctime stands, whatever happens to the real QEMU.
bool is_stale(const std::string& file, const std::string& xml, const std::string& real) {
    const std::string wrapper = element(xml, "emulator");
    if (element(xml, "qemuctime") != std::to_string(status_of(wrapper).st_ctime)) {
        return false;
    }
    return status_of(real).st_ctime > status_of(file).st_mtime ||
           qemu_version(real) != prealloc::parse_number(element(xml, "version"));
}

} // namespace

Findings check_apparmor(const CheckContext& context) {
    const prealloc::Sysroot root;
    if (!root.text_or_empty("/sys/module/apparmor/parameters/enabled").starts_with('Y') ||
        root.text_or_empty(policy_root + "abstractions/libvirt-qemu").empty()) {
        return context.libvirt ? Findings{{"apparmor", Level::ok,
                                           "AppArmor does not confine libvirt's guests here"}}
                               : Findings{};
    }
    Findings findings;
    const std::string prefix =
        prealloc::parent_directory(prealloc::parent_directory(context.launcher));
    const Remedy install{Cure::install_drop_in, {prefix, policy_root + drop_in}};
    if (const std::string rules = root.text_or_empty(policy_root + drop_in); rules.empty()) {
        findings.push_back({"apparmor", Level::problem,
                            "the drop-in is missing, so libvirt's guests may not run the launcher",
                            install});
    } else if (!prealloc::contains(rules, "\nptrace ")) {
        findings.push_back({"apparmor", Level::warning,
                            "the drop-in has no rule for ptrace, so QEMU fills its memory itself",
                            install});
    }
    const std::string local = "local/abstractions/libvirt-qemu";
    if (!includes("abstractions/libvirt-qemu", "abstractions/libvirt-qemu.d") &&
        !includes(local, drop_in)) {
        findings.push_back(
            {"apparmor", Level::problem, "libvirt's guest profile does not include the drop-in",
             Remedy{Cure::include_drop_in,
                    {fmt::format("include if exists <{}>", drop_in), policy_root + local}}});
    }
    if (findings.empty()) {
        findings.push_back({"apparmor", Level::ok, "libvirt's guest profile includes the drop-in"});
    }
    return findings;
}

Findings check_capability_cache(const CheckContext& context) {
    Findings findings;
    for (const auto& file : cache_files()) {
        const std::string xml = prealloc::Sysroot().text_or_empty(file);
        const std::string wrapper = element(xml, "emulator");
        try {
            if (survey::is_launcher(wrapper) && is_stale(file, xml, context.real_qemu(wrapper))) {
                findings.push_back({"libvirt-cache", Level::problem,
                                    "QEMU has changed since libvirt probed " + wrapper,
                                    Remedy{Cure::touch_wrapper, {wrapper}}});
            }
        } catch (const std::exception& error) {
            findings.push_back(
                {"libvirt-cache", Level::problem, wrapper + ": " + error.what(), qemu_remedy()});
        }
    }
    if (findings.empty() && context.libvirt) {
        findings.push_back({"libvirt-cache", Level::ok, "no stale entry that this user can see"});
    }
    return findings;
}

} // namespace doctor
