#include "catch.hpp"

#include "config/file_text.hpp"
#include "config/govern_options.hpp"
#include "config/parse.hpp"
#include "config/service_options.hpp"
#include "prealloc/system/descriptor.hpp"
#include "prealloc/system/sizes.hpp"

#include <array>
#include <cctype>
#include <chrono>
#include <set>

#include <unistd.h>

namespace {

config::Configuration configuration_of(const std::string& text) {
    config::Configuration configuration;
    configuration.path = "file";
    config::parse_configuration(text, configuration);
    return configuration;
}

/// The default and the words that --help offers must be values that the option takes.
template <typename Target>
void check_option_table(const config::Options<Target>& options) {
    std::set<std::string> names;
    for (const auto& option : options) {
        const config::Flag& flag = option.flag;
        CAPTURE(flag.name);
        CHECK(names.insert(flag.name).second);
        CHECK(!flag.help.empty());
        Target target;
        if (!flag.default_value.empty()) {
            CHECK_NOTHROW(option.apply(target, flag.default_value));
        }
        for (const auto word : prealloc::split(flag.value_name, "|")) {
            if (std::islower(static_cast<unsigned char>(word[0])) != 0) {
                CHECK_NOTHROW(option.apply(target, std::string(word)));
            }
        }
    }
}

} // namespace

TEST_CASE("every option takes the values that its row names") {
    check_option_table(config::guest_options());
    check_option_table(config::service_options());
    check_option_table(config::govern_options());
}

TEST_CASE("the top applies first, then globs in the file's order, then the exact name") {
    const auto configuration = configuration_of(R"(
        threads = 1
        pin = "none"
        [guest.db-1]
        threads = 4
        [guest."db-*"]
        threads = 2
        grow-pool = true
        [guest."*-2"]
        threads = 3
    )");
    REQUIRE(configuration.mistakes.empty());
    CHECK(configuration.choices_for("web").settings.threads == 1);
    CHECK(configuration.choices_for("db-0").settings.threads == 2);
    CHECK(configuration.choices_for("db-2").settings.threads == 3);
    const plan::Settings exact = configuration.choices_for("db-1").settings;
    CHECK((exact.threads == 4 && exact.grow_pool && exact.pin == plan::PinMode::none));
    CHECK(!configuration.choices_for("web").settings.grow_pool);
}

TEST_CASE("a size, a list and a key may each be spelled in several ways") {
    for (const char* text :
         {"hugepages = '2M'\nfill-cpus = '0-2'", "hugepages = 2097152\nfill_cpus = [0, 1, 2]",
          "\ufeffhugepages = '2 MiB'\r\nfill-cpus = ['0-1', 2]\r\n"}) {
        CAPTURE(text);
        const plan::Settings settings = configuration_of(text).choices_for("").settings;
        CHECK(settings.hugepages == 2 * prealloc::MiB);
        CHECK(settings.fill_cpus == prealloc::IdSet{0, 1, 2});
    }
}

TEST_CASE("sections keep their keys apart") {
    const auto configuration = configuration_of(
        "[qemu]\nkvm = '/a'\n[service]\nmax_stock = '1G'\n[govern]\nhigh = '7.5%'\n");
    config::ServiceSettings service;
    config::apply_assignments(config::service_options(), configuration.service, service);
    config::GovernorSettings governor;
    config::apply_assignments(config::govern_options(), configuration.govern, governor);
    CHECK(service.max_stock == prealloc::GiB);
    CHECK(governor.marks.high == 7.5);
    CHECK(configuration.qemu.at("kvm") == "/a");
    CHECK(configuration.defaults.empty());
}

TEST_CASE("a mistake names its line and its cause") {
    for (const auto& [text, mistake] : std::vector<std::pair<std::string, std::string>>{
             {"\nhandovr = true",
              "file:2: handovr: this is not a key here; the nearest valid one is 'handover'"},
             {"[servce]", "the nearest valid one is 'service'"},
             {"[service]\npin = 'numa'", "file:2: pin: this key belongs at the top"},
             {"threads = 0", "file:1: threads: '0' is not a whole number from 1"},
             {"report = true", "it takes FILE, not true or false"},
             {"hugepages = '4K'", "is not the size of one hugepage"},
             {"qemu = 'kvm'", "full path"},
             {"[guest.a]\nqemu = '/a'", "file:2: qemu: this key belongs at the top"},
             {"[guest.a.b]\npin = 'none'", "needs quotes: [guest.\"a.b\"]"},
             {"guest = 1", "it must be a section"},
             {"pin = numa", "text needs quotes"},
             {"\xff\xfep", "UTF-16"}}) {
        CAPTURE(text);
        const auto configuration = configuration_of(text);
        REQUIRE(configuration.mistakes.size() == 1);
        CHECK_SAYS(configuration.mistakes[0], mistake);
        CHECK_THROWS_AS(configuration.require_correct(), config::UsageError);
    }
}

TEST_CASE("a faulty file still names the real QEMU and the service") {
    std::string unknown_keys;
    for (std::size_t key = 0; key < 2 * config::most_notes; ++key) {
        unknown_keys += "key" + std::to_string(key) + " = 1\n";
    }
    for (const std::string& fault : {std::string("pin = numa\n"), unknown_keys}) {
        const auto configuration =
            configuration_of(fault + "socket = '/s'\n[qemu]\nkvm = '/q'\n[guest.a]\nsocket = '/t'");
        CHECK(configuration.mistakes.size() == (fault == unknown_keys ? config::most_notes : 1));
        CHECK(configuration.qemu.at("kvm") == "/q");
        CHECK(configuration.choices_for("").socket == "/s");
    }
}

TEST_CASE("keys contradict each other only within a section, and the later counts") {
    const auto within = configuration_of("verbose = true\nquiet = true");
    CHECK(within.warnings ==
          config::Words{"file:2: quiet overrides verbose on line 1; remove one of them"});
    CHECK((within.choices_for("").quiet && !within.choices_for("").verbose));
    CHECK(configuration_of("verbose = true\n[guest.a]\nquiet = true").warnings.empty());
}

TEST_CASE("a pipe is read to its end, and a writer that never ends is given up on") {
    std::array<int, 2> ends{};
    REQUIRE(::pipe(ends.data()) == 0);
    const prealloc::Descriptor reader(ends[0]);
    prealloc::Descriptor writer(ends[1]);
    const std::string path = prealloc::descriptor_path(reader.get());
    const config::Patience none{std::chrono::seconds(0), std::chrono::seconds(0)};
    CHECK_THROWS_WITH(config::file_text(path, none),
                      "cannot read " + path +
                          ": its writer has not finished after 0 s; use a regular file");
    prealloc::write_all(writer.get(), path, "text");
    writer.reset();
    CHECK(config::file_text(path, none) == "text");
}
