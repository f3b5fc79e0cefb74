#include "cli/domain_arguments.hpp"

#include "config/file_text.hpp"
#include "libvirt/limits.hpp"
#include "prealloc/sizes.hpp"
#include "prealloc/text.hpp"
#include "qemu/option_table.hpp"

#include <algorithm>

namespace cli {
namespace {

bool is_followed_by_value(const Syntax& syntax, const std::string& word) {
    return std::ranges::any_of(syntax.flags, [&](const Flag& flag) {
        return !flag.value_name.empty() && word == "--" + flag.name;
    });
}

} // namespace

std::vector<DomainSource> domain_sources(const Syntax& syntax, const Words& words,
                                         const Arguments& arguments) {
    const bool names_any = arguments.has("domain") || arguments.has("xml");
    if (!names_any && !arguments.has("all")) {
        if (arguments.has("connect")) {
            throw UsageError("--connect is for a libvirt domain; name one with --domain or --xml");
        }
        return {};
    }
    if (!arguments.rest.empty()) {
        throw UsageError("unexpected '" + arguments.rest[0] +
                         "'; give either domains, each after its own --domain, or a command line");
    }
    if (names_any && arguments.has("all")) {
        throw UsageError("give either --all, or --domain and --xml");
    }
    std::vector<DomainSource> sources;
    for (std::size_t at = 0; at < words.size(); ++at) {
        const std::string& word = words[at];
        const std::string name = word.substr(0, word.find('='));
        const bool takes_next = is_followed_by_value(syntax, word) && at + 1 < words.size();
        at += takes_next ? 1 : 0;
        if (name == "--domain" || name == "--xml") {
            sources.push_back(
                {name == "--xml",
                 takes_next ? words[at] : word.substr(std::min(word.size(), name.size() + 1))});
        }
    }
    return sources;
}

Words options_first(const Syntax& syntax, const Words& words) {
    Words options;
    Words names{"--"};
    for (auto word = words.begin(); word != words.end(); ++word) {
        if (*word == "--") {
            names.insert(names.end(), word + 1, words.end());
            break;
        }
        const std::string flag = "--domain";
        if (word->starts_with(flag + "=") || (*word == flag && word + 1 != words.end())) {
            names.push_back(*word == flag ? *++word : word->substr(flag.size() + 1));
            continue;
        }
        (word->starts_with('-') ? options : names).push_back(*word);
        if (is_followed_by_value(syntax, *word)) {
            if (word + 1 == words.end()) {
                return options; // for the parser to refuse
            }
            options.push_back(*++word);
        }
    }
    options.insert(options.end(), names.begin(), names.end());
    return options;
}

Words with_domain_flags(const Syntax& syntax, const Words& words) {
    Words flagged;
    for (auto word = words.begin(); word != words.end(); ++word) {
        const bool is_ours = std::ranges::any_of(syntax.flags, [&](const Flag& flag) {
            return word->substr(0, word->find('=')) == "--" + flag.name ||
                   *word == std::string{'-', flag.letter};
        });
        const bool is_name = !word->starts_with('-') && !prealloc::contains(*word, "/") &&
                             !qemu::is_named_like_qemu(*word) && !prealloc::parse_size(*word);
        if (!is_ours && !is_name) {
            return words;
        }
        flagged.push_back(is_name ? "--domain=" + *word : *word);
        if (is_followed_by_value(syntax, *word) && word + 1 != words.end()) {
            flagged.push_back(*++word);
        }
    }
    return flagged;
}

libvirt::Start start_in_file(libvirt::Connection& connection, const std::string& path) {
    const std::string remedy = "; --xml takes a file such as 'virsh dumpxml' writes";
    std::string xml;
    try {
        xml = config::file_text(path);
    } catch (const prealloc::Error& error) {
        throw UsageError(error.what() + (error.code() != 0 ? remedy : ""));
    }
    try {
        return connection.start_of_xml(xml);
    } catch (const libvirt::Unreachable&) {
        throw;
    } catch (const prealloc::Error& error) {
        throw UsageError(path + ": " + error.what() + remedy);
    }
}

Invocation invocation_of(const libvirt::Start& start, Arguments arguments) {
    arguments.rest = start.argv;
    Invocation invocation = read_invocation(arguments);
    invocation.choices.settings.is_forecast = true;
    invocation.choices.settings.domain = libvirt::limits_of(start);
    invocation.request.settings = invocation.choices.settings;
    return invocation;
}

NamedDomain read_domain(const std::vector<DomainSource>& sources, const Arguments& arguments) {
    if (sources.size() != 1) {
        throw UsageError("this command takes one --domain or --xml; run it once for each");
    }
    const DomainSource& source = sources.front();
    libvirt::Connection connection(arguments.text("connect"), libvirt::Connection::Access::write);
    NamedDomain named;
    if (source.is_file) {
        named.start = start_in_file(connection, source.text);
        named.is_running = std::ranges::any_of(connection.domains(), [&](const auto& domain) {
            return domain.uuid == named.start.uuid && domain.is_running();
        });
    } else {
        const libvirt::Domain domain = connection.domains({source.text}).front();
        named.is_running = domain.is_running();
        try {
            named.start = connection.start_of(domain);
        } catch (const libvirt::Unreachable&) {
            throw;
        } catch (const prealloc::Error& error) {
            throw UsageError(domain.name + ": " + error.what() +
                             "; mend that on the host, or in the domain with 'virsh edit'");
        }
    }
    named.invocation = invocation_of(named.start, arguments);
    return named;
}

} // namespace cli
