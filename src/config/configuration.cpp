#include "config/configuration.hpp"

#include "config/govern_options.hpp"
#include "config/service_options.hpp"
#include "config/spelling.hpp"
#include "config/toml_text.hpp"
#include "config/values.hpp"
#include "prealloc/descriptor.hpp"
#include "prealloc/error.hpp"
#include "prealloc/sizes.hpp"
#include "prealloc/text.hpp"
#include "qemu/option_table.hpp"
#include "qemu/properties.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <fnmatch.h>
#include <toml++/toml.h>

#include <algorithm>
#include <cstdlib>
#include <set>

namespace config {
namespace {

constexpr std::size_t most_notes = 100;

using Item = std::pair<std::string, const toml::node*>;

std::vector<Item> in_file_order(const toml::table& table) {
    std::vector<Item> items;
    for (const auto& [key, node] : table) {
        items.emplace_back(key.str(), &node);
    }
    std::stable_sort(items.begin(), items.end(), [](const Item& left, const Item& right) {
        return left.second->source().begin < right.second->source().begin;
    });
    return items;
}

std::string scalar_text(const toml::node& node) {
    if (const auto* text = node.as_string()) {
        return text->get();
    }
    if (const auto* number = node.as_integer()) {
        return std::to_string(number->get());
    }
    if (const auto* number = node.as_floating_point()) {
        return fmt::format("{}", number->get());
    }
    if (const auto* flag = node.as_boolean()) {
        return flag->get() ? "true" : "false";
    }
    throw UsageError("its value must be a string, a number, true or false");
}

std::string value_text(const toml::node& node) {
    if (!node.is_array()) {
        return scalar_text(node);
    }
    Words items;
    for (const auto& item : *node.as_array()) {
        items.push_back(scalar_text(item));
    }
    return prealloc::join(items, ",");
}

/// Nothing if `text` is not TOML, or is too deep to hand to the parser.
std::optional<toml::table> try_to_parse(const std::string& text) {
    try {
        return too_deep_at(text) ? std::nullopt : std::optional(toml::parse(text));
    } catch (const toml::parse_error&) {
        return std::nullopt;
    }
}

/// Calls `visit` with each line's number, the header of its section, and the line.
template <typename Visit>
void each_line(std::string_view text, const Visit& visit) {
    std::string_view header;
    for (std::size_t number = 1; !text.empty(); ++number) {
        const auto line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
        text.remove_prefix(line.size());
        if (prealloc::trim(line).starts_with('[')) {
            header = line;
        } else {
            visit(number, header, line);
        }
    }
}

std::string with_dashes(std::string key) {
    std::replace(key.begin(), key.end(), '_', '-');
    return key;
}

bool clash(const Item& earlier, const Item& later) {
    const std::set keys{with_dashes(earlier.first), with_dashes(later.first)};
    const auto is_on = [](const Item& item) { return value_text(*item.second) == "true"; };
    if (keys == std::set<std::string>{"handover", "no-handover"}) {
        return is_on(earlier) == is_on(later);
    }
    if (keys == std::set<std::string>{"quiet", "verbose"}) {
        return is_on(earlier) && is_on(later);
    }
    return keys.size() == 1;
}

class Reader {
public:
    explicit Reader(Configuration& configuration) : out_(configuration) {}

    void read(const std::string& text) {
        if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
            note(1, "the file is in UTF-16; save it as UTF-8");
            return;
        }
        if (const auto line = too_deep_at(text)) {
            note(*line, fmt::format("this is nested deeper than the limit of {} dotted parts or "
                                    "brackets; no setting needs more than three",
                                    toml_depth_limit));
            salvage(text);
            return;
        }
        try {
            read_top(toml::parse(text));
        } catch (const toml::parse_error& error) {
            const std::size_t line = error.source().begin.line;
            const std::string hint = hint_at(text, line);
            note(line, fmt::format("{}{}{}", error.description(), hint.empty() ? "" : "; ", hint));
            salvage(text);
        }
    }

private:
    void note(std::size_t line, std::string_view mistake) {
        if (out_.mistakes.size() < most_notes) {
            out_.mistakes.push_back(fmt::format("{}:{}: {}", out_.path, line, mistake));
        }
    }

    static std::string hint_at(std::string_view text, std::size_t wanted) {
        constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
        text.remove_prefix(text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
        std::string hint;
        each_line(text, [&](std::size_t number, std::string_view header, std::string_view line) {
            const auto parses = [](const std::string& attempt) {
                return try_to_parse(attempt).has_value();
            };
            const auto is_valid = [&](const std::string& attempt) {
                Configuration scratch;
                const auto table = try_to_parse(std::string(header) + attempt);
                if (table) {
                    Reader(scratch).read_top(*table);
                }
                return table && scratch.mistakes.empty();
            };
            if (number == wanted) {
                hint = hint_for(line, parses, is_valid);
            }
        });
        return hint;
    }

    /// A slip elsewhere must not lose the real QEMU or the service, so try their lines alone.
    void salvage(std::string_view text) {
        constexpr std::size_t longest_header = 1024;
        std::size_t tries = 0;
        each_line(text,
                  [&](std::size_t /*number*/, std::string_view header, std::string_view line) {
                      const auto key = prealloc::trim(line.substr(0, line.find('=')));
                      if (header.size() > longest_header || key.starts_with('#') ||
                          !(qemu::hints_at_qemu(key) || prealloc::contains(key, "socket")) ||
                          ++tries > 10 * most_notes) {
                          return;
                      }
                      const auto alone = try_to_parse(std::string(header).append(line));
                      try {
                          if (alone && alone->contains("qemu")) {
                              read_qemu(*alone->get("qemu"));
                          } else if (alone && alone->contains("socket")) {
                              out_.defaults.push_back(
                                  checked(guest_options(), "socket", *alone->get("socket")));
                          }
                      } catch (const UsageError&) { // the first mistake has been noted
                      }
                  });
    }

    template <typename Action>
    void each(const toml::node& node, const Action& action) {
        if (!node.is_table()) {
            throw UsageError("it must be a section, such as [service] or [guest.\"NAME\"]");
        }
        for (const Item& item : in_file_order(*node.as_table())) {
            if (out_.mistakes.size() == most_notes && !qemu::hints_at_qemu(item.first) &&
                item.first != "socket") {
                continue; // nothing else of a faulty file is used
            }
            try {
                action(item.first, *item.second);
            } catch (const UsageError& error) {
                note(item.second->source().begin.line,
                     qemu::excerpt(item.first) + ": " + error.what());
            }
        }
    }

    /// Adds a valid `item` to the `earlier` ones of its section.
    void compare(std::vector<Item>& earlier, const Item& item) {
        for (const Item& other : earlier) {
            if (clash(other, item) && out_.warnings.size() < most_notes) {
                out_.warnings.push_back(
                    fmt::format("{}:{}: {} overrides {} on line {}; remove one of them", out_.path,
                                item.second->source().begin.line, item.first, other.first,
                                other.second->source().begin.line));
            }
        }
        earlier.push_back(item);
    }

    void read_top(const toml::table& top) {
        std::vector<Item> seen;
        each(top, [&](const std::string& key, const toml::node& node) {
            if (key == "qemu") {
                read_qemu(node);
            } else if (key == "guest") {
                read_guests(node);
            } else if (key == "service") {
                read_section(service_options(), node, out_.service);
            } else if (key == "govern") {
                read_section(govern_options(), node, out_.govern);
            } else {
                out_.defaults.push_back(
                    checked(guest_options(), key, node, {"qemu", "guest", "service", "govern"}));
                compare(seen, {key, &node});
            }
        });
    }

    template <typename Target>
    void read_section(const Options<Target>& options, const toml::node& node, Assignments& into) {
        std::vector<Item> seen;
        each(node, [&](const std::string& key, const toml::node& value) {
            into.push_back(checked(options, key, value));
            compare(seen, {key, &value});
        });
    }

    void read_qemu(const toml::node& node) {
        const auto add = [&](const std::string& link, const toml::node& path) {
            if (!scalar_text(path).starts_with('/')) {
                throw UsageError("give the real QEMU's full path");
            }
            if (!link.empty() && !qemu::hints_at_qemu(link)) {
                throw UsageError("a link's name has qemu or kvm in it, as qemu-system-ARCH does");
            }
            out_.qemu[link] = scalar_text(path);
        };
        if (node.is_table()) {
            each(node, add);
        } else {
            add("", node);
        }
    }

    void read_guests(const toml::node& node) {
        each(node, [&](const std::string& pattern, const toml::node& section) {
            GuestSection guest{pattern, {}};
            std::vector<Item> seen;
            each(section, [&](const std::string& key, const toml::node& value) {
                if (value.is_table()) {
                    throw UsageError(
                        fmt::format("a name with a dot needs quotes: [guest.\"{}.{}\"]",
                                    qemu::excerpt(pattern), qemu::excerpt(key)));
                }
                guest.assignments.push_back(checked(guest_options(), key, value));
                compare(seen, {key, &value});
            });
            out_.guests.push_back(std::move(guest));
        });
    }

    /// Tries the value out, so that a mistake shows whichever guest is started.
    template <typename Target>
    static Assignment checked(const Options<Target>& options, std::string key,
                              const toml::node& node, Words known = {}) {
        key = with_dashes(key);
        if (key == "qemu") {
            throw UsageError("this key belongs at the top of the file, above all sections");
        }
        for (const auto& option : options) {
            if (option.flag.name == key) {
                if (node.is_boolean() && !option.flag.value_name.empty()) {
                    throw UsageError("it takes " + option.flag.value_name + ", not true or false");
                }
                Target scratch;
                option.apply(scratch, value_text(node));
                if (key == "hugepages" && value_text(node) != "none") {
                    require_hugepage_size(value_text(node));
                }
                return {key, value_text(node)};
            }
            known.push_back(option.flag.name);
        }
        throw UsageError("this is not a key here; the nearest valid one is '" +
                         nearest_word(key, known) + "'");
    }

    Configuration& out_;
};

} // namespace

Choices Configuration::choices_for(const std::string& guest) const {
    Choices choices;
    apply_assignments(guest_options(), defaults, choices);
    for (const bool exact : {false, true}) {
        for (const GuestSection& section : guests) {
            const bool same = section.pattern == guest;
            if (exact ? same : !same && ::fnmatch(section.pattern.c_str(), guest.c_str(), 0) == 0) {
                apply_assignments(guest_options(), section.assignments, choices);
            }
        }
    }
    return choices;
}

void Configuration::require_correct() const {
    if (!mistakes.empty()) {
        throw UsageError(mistakes.front());
    }
}

Configuration load_configuration(const std::string& path) {
    const char* variable = std::getenv("QEMU_PREALLOC_CONFIG");
    const std::string named = path.empty() && variable != nullptr ? variable : path;
    const bool is_named = !named.empty();
    Configuration configuration;
    configuration.path = is_named ? named : "/etc/qemu-prealloc/config.toml";
    try {
        const auto file = prealloc::Descriptor::open(configuration.path, O_RDONLY);
        configuration.exists = true;
        const std::string text = prealloc::read_all(file.get(), configuration.path, prealloc::MiB);
        if (text.size() > prealloc::MiB) {
            throw prealloc::Error("cannot read " + configuration.path +
                                  ": it is over the limit of 1 MiB");
        }
        Reader(configuration).read(text);
    } catch (const prealloc::Error& error) {
        if (is_named || error.code() != ENOENT) {
            configuration.mistakes.emplace_back(error.what());
        }
    }
    return configuration;
}

} // namespace config
