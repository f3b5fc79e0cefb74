#pragma once

#include "cli/arguments.hpp"
#include "cli/invocation.hpp"
#include "libvirt/connection.hpp"

namespace cli {

inline const Flag domain_flag{"domain", "NAME", "a libvirt domain, in place of a command line"};
inline const Flag xml_flag{"xml", "FILE", "the same, from a file of domain XML"};
inline const Flag connect_flag{"connect", "URI",
                               "which libvirt; default $LIBVIRT_DEFAULT_URI, or qemu:///system"};

/// One --domain or --xml.
struct DomainSource {
    bool is_file = false;
    std::string text;
};

/// All of them, in order. Throws if a command line is given too, or --connect without any.
[[nodiscard]] std::vector<DomainSource> domain_sources(const Syntax& syntax, const Words& words,
                                                       const Arguments& arguments);

/// The same words with the options first and then `--`, so that options may follow names.
/// A name may also be given as `--domain NAME`.
[[nodiscard]] Words options_first(const Syntax& syntax, const Words& words);

/// The same words with `--domain` before each bare name, unless they hold a QEMU command line.
[[nodiscard]] Words with_domain_flags(const Syntax& syntax, const Words& words);

/// The start of the domain in a file. An error names the file.
[[nodiscard]] libvirt::Start start_in_file(libvirt::Connection& connection,
                                           const std::string& path);

/// The launch that the wrapper would make of it, under the configuration and the flags.
[[nodiscard]] Invocation invocation_of(const libvirt::Start& start, Arguments arguments);

/// A domain that one --domain or --xml names.
struct NamedDomain {
    libvirt::Start start;
    Invocation invocation;
    bool is_running = false;
};
/// Throws unless there is just one source.
[[nodiscard]] NamedDomain read_domain(const std::vector<DomainSource>& sources,
                                      const Arguments& arguments);

} // namespace cli
