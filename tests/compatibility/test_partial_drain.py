from release import OLD


def test_the_released_service_drains_nothing_when_asked_for_a_part(serve):
    service = serve(OLD)
    service.warm("--size", "64M")
    result = service.run("drain", "--size", "2M")
    assert result.returncode == 125 and "too old" in result.stderr
    service.expect(("", "ready", 32))
