"""QEMU's own query-memdev is the oracle for how a command line is read."""
import json
import random

import pytest
from harness import BARE, HUGE, MIB, PROJECT, fake_qemu, launcher, plan
from initramfs import QEMU
from make_sysroot import make_sysroot

DATA = PROJECT / "tests/data"
SAMPLES = json.loads((DATA / "spellings.json").read_text())


def qemus_reading(guest):
    return sorted(
        (b["id"], b["size"], b["host-nodes"], b["policy"], b["prealloc"], b["share"])
        for b in guest.qmp("query-memdev")
    )


def check_against_qemu(spawn, args):
    """Returns the plan, once it has been held against plain and wrapped QEMU."""
    planned = plan(QEMU, *BARE, *args)
    plain = spawn(["-S", *args], None)
    if not plain.has_started():
        assert planned["argv"] == [QEMU, *BARE, *args], plain.stderr()
        return planned
    expected = qemus_reading(plain)
    assert (
        sorted(
            (b["id"], b["size"], b["host_nodes"], b["policy"], b["prealloc"], b["share"])
            for b in planned["backends"]
        )
        == expected
    ), planned["warnings"]
    wrapped = spawn(["-S", *args])
    assert wrapped.has_started(), wrapped.stderr()
    in_place = {b["id"] for b in planned["backends"] if b["method"] == "in-place"}
    assert qemus_reading(wrapped) == [
        (*b[:4], b[4] and b[0] not in in_place, b[5]) for b in expected
    ]
    return planned


@pytest.mark.parametrize("sample", SAMPLES, ids=[sample["name"] for sample in SAMPLES])
def test_known_spellings(spawn, tmp_path, sample):
    def expand(text):
        return text.replace("@HUGETLBFS@", HUGE).replace("@CONFIG@", str(tmp_path / "config"))

    (tmp_path / "config").write_text(expand(sample.get("config", "")))
    planned = check_against_qemu(spawn, [expand(word) for word in sample["args"]])
    assert [b["action"] for b in planned["backends"]] == [
        "leave" if "prealloc=off" in sample["name"] else "fill" for _ in sample["backends"] or []
    ]


def generated_backend(rng, tmp_path):
    """One backend in one of the grammars, now and then with a slip that QEMU refuses."""
    grammar = rng.choice(["keys", "keys", "json", "config"])
    kind, mib = rng.choice(["file", "memfd", "ram"]), rng.choice([16, 32, 64])

    def pick(good, bad):
        return rng.choice(bad if rng.random() < 0.04 else good)

    def flag(value):
        if grammar == "json":
            return pick([value], ["on", 1])
        return pick(
            ["on", "yes", "true", "y"] if value else ["off", "no", "false", "n"], ["ON", "1", ""]
        )

    sizes = [
        f"{mib}M",
        f"{mib * 1024}k",
        f"{mib / 1024}g",
        hex(mib * MIB),
        f"{mib * MIB}B",
        f"0{mib}M",
        f"+{mib}.0m",
        str(mib * MIB),
    ]
    props = {
        "qom-type": f"memory-backend-{kind}",
        "id": "m",
        "size": pick([mib * MIB], [f"{mib}M", -1])
        if grammar == "json"
        else pick(sizes, [f"{mib}MB", f"{mib} M", f"-{mib}M", "1e3M", f"{mib * MIB}.5"]),
    }
    props.update({"file": {"mem-path": HUGE}, "memfd": {"hugetlb": flag(True)}, "ram": {}}[kind])
    props.update(
        {
            key: flag(rng.random() < 0.7)
            for key in ("share", "prealloc", "merge", "dump")
            if rng.random() < 0.5
        }
    )
    if rng.random() < 0.5:
        props["policy"] = pick(["bind", "preferred", "interleave"], ["default", "Bind"])
        key, value = {
            "json": ("host-nodes", pick([[0]], [0, ["0"]])),
            "keys": ("host-nodes", pick(["0", "0-0", "0x0", "00"], ["0-", "x"])),
            "config": (pick(["host-nodes.0"], ["host-nodes", "host-nodes.1"]), "0"),
        }[grammar]
        props[key] = value
    items = list(props.items())
    rng.shuffle(items)
    if grammar == "json":
        text = json.dumps(dict(items), indent=rng.choice([None, 1]))
        return ["-object", text.replace('"', rng.choice("'\""))], mib
    if grammar == "config":
        end = rng.choice(["\n", "\r\n", " # why\n"])
        lines = [
            f'{rng.choice(["", "  "])}{key} {rng.choice(["=", "= "])}"{value}"{end}'
            for key, value in items
            if key != "id"
        ]
        (tmp_path / "config").write_text('# a guest\n\n[object "m"]\n' + "".join(lines))
        return ["-readconfig", str(tmp_path / "config")], mib
    words = [
        {"on": key, "off": f"no{key}"}.get(value, f"{key}={value}") if at else f"{key}={value}"
        for at, (key, value) in enumerate(items)
    ]
    words = rng.choice([[], ["size=1M"]]) + words + rng.choice([[], [""], ["id=other"]])
    return [rng.choice(["-object", "--object"]), ",".join(words)], mib


@pytest.mark.parametrize("seed", range(120))
def test_generated_spellings(spawn, tmp_path, seed):
    rng = random.Random(seed)
    backend, mib = generated_backend(rng, tmp_path)
    size = rng.choice(
        [["-m", str(mib)], ["-m", "1", "-m", f"size={mib * 1024}K"], ["-M", f"memory.size={mib}M"]]
    )
    use = rng.choice(
        [
            ["-M", "memory-backend=m"],
            ["-machine", "q35,memory_backend=/objects/m"],
            ["-numa", "node,memdev=m"],
        ]
    )
    parts = [backend, size, use, rng.choice([[], ["-mem-prealloc"]]), ["-name", "-m"]]
    rng.shuffle(parts)
    check_against_qemu(spawn, [word for part in parts for word in part])


@pytest.mark.parametrize("file", sorted(DATA.glob("libvirt-*.json")), ids=lambda file: file.stem)
def test_libvirts_lines_are_filled(tmp_path, file):
    make_sysroot(tmp_path, nodes=2, cores=2, threads=2, pages=512)
    argv = json.loads(file.read_text())
    planned = plan("--sysroot", tmp_path, "--", *argv)
    assert {b["action"] for b in planned["backends"]} == {"fill"}
    assert all(
        "memory-backend" in word or word == "-mem-path" or word.startswith("/dev/hugepages")
        for word in argv
        if word not in planned["argv"]
    )


@pytest.mark.parametrize(
    "args, reason",
    [
        (["-m", "99999999999999999999G"], "below 16 EiB"),
        (["-object", '{"a":' + "[" * 100000], "limit of 32"),
        (["-object", "memory-backend-ram,id=m,size=\udcff\n"], "is not a size"),
        (["-readconfig", "big"], "limit of 1 MiB"),
        (["-readconfig", "/dev/stdin"], "read only once"),
        (["-mem-path"], "lacks its value"),
    ],
)
def test_what_cannot_be_read_reaches_qemu_byte_for_byte(tmp_path, args, reason):
    with open(tmp_path / "big", "wb") as big:
        big.truncate(100 * 1000 * 1000)
    echo = fake_qemu(tmp_path, 'printf "%s\\0" "$@"; cat')
    result = launcher(echo, "", "a b", *args, cwd=tmp_path, input="unread")
    assert result.stdout.split("\0") == ["", "a b", *args, "unread"]
    assert reason in result.stderr and len(result.stderr.splitlines()) == 1
