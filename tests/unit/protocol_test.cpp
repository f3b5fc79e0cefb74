#include "catch.hpp"
#include "scenario.hpp"

#include "prealloc/system/error.hpp"
#include "warm/protocol.hpp"

namespace {

using warm::Reply;
using warm::Request;

const prealloc::FillJob striped{
    -1, 5 * small_page, small_page, {{0, 0, 3, 2}, {7, 1, 2, 2}}, {0, 7}};

std::string complaint_about(const std::string& line) {
    try {
        static_cast<void>(warm::decode_request(line));
    } catch (const prealloc::Error& error) {
        return error.what();
    }
    return "none";
}

} // namespace

TEST_CASE("a request comes through the protocol whole, on one line") {
    Request request{Request::Kind::drain};
    request.order.guest = "a\n\xff\"b";
    request.order.files = {striped};
    request.order.pages_to_free = {{{small_page, 1}, 2}};
    request.order.growth = {{{small_page, 3}, 4}};
    request.order.own_cpus = {5};
    request.order.threads = 6;
    request.wants_lease = true;
    request.part = {7, {8}, 9};
    const std::string line = encode(request);
    const Request read = warm::decode_request(line);
    CHECK(line.find('\n') == std::string::npos);
    CHECK(read.kind == request.kind);
    CHECK(read.order.guest == request.order.guest);
    CHECK(read.order.files.at(0).extents == striped.extents);
    CHECK(read.order.pages_to_free == request.order.pages_to_free);
    CHECK(read.order.growth == request.order.growth);
    CHECK((read.order.own_cpus == IdSet{5} && read.order.threads == 6 && read.wants_lease));
    CHECK((read.part.bytes == 7 && read.part.nodes == IdSet{8} && read.part.page_size == 9));
}

TEST_CASE("a reply comes through the protocol whole") {
    const Reply reply{Reply::Kind::out_of_pages,
                      "why",
                      3,
                      {{1, {4, 5}}},
                      {{prealloc::unknown_node, 6}},
                      {{"g", 7, 8, {{2, 9}}, "ready", true}}};
    const Reply read = warm::decode_reply(encode(reply));
    CHECK((read.kind == reply.kind && read.message == "why" && read.bytes == 3));
    CHECK((read.progress.at(1).done_bytes == 4 && read.progress.at(1).total_bytes == 5));
    CHECK(read.found == reply.found);
    CHECK((read.stock.at(0).pages == PageCounts{{2, 9}} && read.stock.at(0).kept));
}

TEST_CASE("a request that is out of bounds is refused with its cause") {
    const auto with = [](auto change) {
        Request request{Request::Kind::supply};
        request.order.files = {striped};
        change(request.order.files[0]);
        return complaint_about(encode(request));
    };
    CHECK(with([](auto&) {}) == "none");
    CHECK_SAYS(with([](auto& job) { job.size += 1; }), "whole number of pages");
    CHECK_SAYS(with([](auto& job) { job.extents[1].stride = 4; }), "outside its file");
    CHECK_SAYS(with([](auto& job) { job.extents.pop_back(); }), "do not cover");
    CHECK_SAYS(complaint_about(R"({"protocol":2})"), "restart the service");
    CHECK_SAYS(complaint_about(R"({"protocol":1,"request":"drain","bytes":-1})"), "range");
    CHECK_SAYS(complaint_about(R"({"protocol":1,"request":"stock","hold":1})"), "malformed");
}

TEST_CASE("names that are too long for the protocol stay apart") {
    const auto sent = [](char last) {
        Request request;
        request.order.guest = std::string(5000, 'x') + last;
        return warm::decode_request(encode(request)).order.guest;
    };
    CHECK(sent('a') != sent('b'));
}
