"""What `plan` and `bench` say that a domain's start would be."""
import json
import re
import subprocess

from virt import SHARED, WRAPPER, on


def said(*words, status=0):
    result = subprocess.run(["qemu-prealloc", *words], capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    return result.stdout


def test_plan_all_gives_each_domains_kind_of_start(add, configure):
    configure("[guest.behind]\nbackground-fill = true\n[guest.off]\nenabled = false\n")
    for name in ("behind", "cold", "off", "running"):
        add(name, emulator=WRAPPER)
    add("lazy", extra="", emulator=WRAPPER)
    add("staged", extra=SHARED, emulator=WRAPPER)
    add("plain")
    on("running", "start")
    with subprocess.Popen(["qemu-prealloc", "serve"], stderr=subprocess.PIPE) as service:
        try:
            assert b"listening" in service.stderr.readline()
            said("warm", "staged")
            domains = json.loads(said("plan", "--all", "--json"))["domains"]
        finally:
            service.terminate()
    assert {each["name"]: each["start"] for each in domains} == {
        **dict.fromkeys(("cold", "plain", "running"), "cold"),
        **dict.fromkeys(("lazy", "off"), "unchanged"),
        "behind": "background",
        "staged": "warm",
    }
    assert re.search(r"^plain +no +starts +cold once wrapped", said("plan", "--all"), re.M)


def test_a_domains_plan_leads_with_the_verdict_and_the_warnings(add, configure):
    configure("keep-warm = true\n")
    add("db", emulator=WRAPPER)
    verdict, warning, *rest = said("plan", "db").splitlines()
    assert verdict == "db would start cold." and warning.startswith("warning: backend pc.ram")
    assert "BACKEND" in "".join(rest) and not re.search("warning|-machine", "".join(rest))
    assert "-machine" in said("plan", "db", "-v")
    add("large", 100000, emulator=WRAPPER)
    assert said("plan", "large", status=125).startswith("large would not start.\n")


def test_bench_says_what_a_confined_domain_with_a_device_would_gain(add):
    address = "<source><address bus='0x81' slot='0' function='0'/></source>"
    device = f"<hostdev mode='subsystem' type='pci'>{address}</hostdev>"
    add("gpu", 64, "<cputune><emulatorpin cpuset='0'/></cputune>", devices=device)
    report = json.loads(said("bench", "start", "--runs", "1", "--json", "gpu"))
    names = [case["name"] for case in report["cases"]]
    assert names == ["as-written", "qemu-default", "qemu-tuned", "cold", "cold-service"]
    best = report["best"]
    assert ("enable gpu" in best["setting"]) == (best["name"] != "as-written")


def test_bench_offers_no_empty_start_to_a_domain_that_is_to_be_filled(add, configure):
    configure("prealloc = 'always'\n")
    add("lazy", extra="")
    report = json.loads(said("bench", "start", "--runs", "1", "--json", "lazy"))
    assert report["best"]["name"] in ("cold", "background")


def test_bench_does_not_tell_a_wrapped_domain_to_take_the_wrapper(add, configure):
    configure("prealloc = 'always'\n")
    add("wrapped", extra="", emulator=WRAPPER)
    report = json.loads(said("bench", "start", "--runs", "1", "--json", "wrapped"))
    assert report["best"]["setting"].startswith("the wrapper that it has")


def test_status_takes_a_domain_by_its_uuid(add):
    on(add("db"), "start")
    uuid = on("db", "domuuid").strip()
    assert [each["name"] for each in json.loads(said("status", "--json", uuid))["guests"]] == ["db"]
