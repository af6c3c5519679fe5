import gzip
import time
from email.utils import formatdate

import pytest

import pulse_interop as pi
from pulse_interop.adapters.fhir import client
from pulse_interop.schemas.errors import TransientError
from tests.adapters.fhir.loopback import outcome, page, serving
from tests.adapters.fhir.worked import (
    administration,
    at,
    context,
    convert,
    encounter,
    observation,
    ref,
    rows,
)

TOKEN = "s3cret-t0ken"
RESOURCES = [
    *context(),
    *(observation(id=f"o{hour}", effectiveDateTime=at(hour)) for hour in range(25)),
    administration(),
    encounter(id="f", subject=ref("Patient/q")),
    observation(subject=ref("Patient/q")),
]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("FHIR_TOKEN", TOKEN)
    monkeypatch.setattr(client, "FIRST_WAIT_SECONDS", 0.001)
    with serving(RESOURCES, page_size=10, token=TOKEN) as running:
        yield running


def on_second_page(server, *answers):
    """Each answer is the arguments of `Handler.send`."""
    sends = [lambda handler, answer=answer: handler.send(*answer) for answer in answers]
    server.script["Observation", 10] += sends


def is_whole(server):
    return pi.convert("fhir", server.url).events().equals(convert(*RESOURCES).events())


def test_every_page_is_read_and_the_token_is_kept_nowhere(server, tmp_path):
    dataset = pi.convert("fhir", server.url + "/", tmp_path / "site")
    assert dataset.events().equals(convert(*RESOURCES).events())
    assert dataset.stays().equals(convert(*RESOURCES).stays())
    assert any("offset=20" in path for path, _ in server.requests)
    assert TOKEN not in (tmp_path / "site" / "dataset.json").read_text()


@pytest.mark.parametrize("choice", [{"patients": "q"}, {"encounters": "f"}])
def test_only_the_chosen_are_asked_for(server, choice):
    assert rows(pi.convert("fhir", server.url, **choice), "stay_id") == [("f",)]
    assert all("patient=q" in path for path, _ in server.requests if "?" in path)


def test_a_429_is_retried_after_the_time_that_it_asks(server):
    on_second_page(server, (429, outcome("Slow down"), {"Retry-After": 1}))
    start = time.monotonic()
    assert is_whole(server)
    assert time.monotonic() - start >= 1


def test_a_pause_of_an_hour_is_reported_and_not_waited_for(server):
    later = formatdate(time.time() + 3600, usegmt=True)
    on_second_page(server, (503, b"", {"Retry-After": later}))
    with pytest.raises(TransientError, match=r"pause of 3,[56]\d\d seconds"):
        pi.convert("fhir", server.url)


def test_a_dropped_connection_is_retried_and_nothing_is_lost(server):
    dropping = (200, page(RESOURCES[13:23]), {}, True)
    on_second_page(server, dropping, dropping)
    assert is_whole(server)


def test_a_connection_that_keeps_dropping_leaves_no_dataset(server, tmp_path):
    on_second_page(server, *[(200, page([]), {}, True)] * client.ATTEMPTS)
    with pytest.raises(TransientError, match="could not be read in 5 attempts"):
        pi.convert("fhir", server.url, tmp_path / "site")
    assert not (tmp_path / "site").exists()


@pytest.mark.parametrize(
    ("token", "message"),
    [
        (
            "wrong-t0ken",
            r'answered 401.*"Bearer \*\*\* has expired".*Check the token in.*FHIR_TOKEN',
        ),
        ("", "Put a bearer token in the environment variable FHIR_TOKEN"),
        ("wrong-t0ken\nX-Other: 1", "characters that no bearer token has"),
    ],
)
def test_a_bad_token_is_named_as_the_cause_but_not_shown(server, monkeypatch, token, message):
    monkeypatch.setenv("FHIR_TOKEN", token)
    with pytest.raises(pi.InputError, match=message) as refusal:
        pi.convert("fhir", server.url)
    assert "t0ken" not in str(refusal.value)
    assert len(server.requests) <= 1


@pytest.mark.parametrize("way", ["link", "redirect"])
def test_another_server_is_never_asked(server, way):
    with serving([]) as other:
        link = f"{other.url}/Observation"
        on_second_page(
            server, (200, page([], link)) if way == "link" else (302, b"", {"Location": link})
        )
        with pytest.raises(pi.InputError, match="not the server that you named"):
            pi.convert("fhir", server.url)
        assert other.requests == []


def test_a_redirect_on_the_same_server_is_followed(server):
    on_second_page(server, (307, b"", {"Location": "?patient=p&_count=10&offset=10"}))
    assert is_whole(server)


def test_credentials_are_not_sent_unencrypted_beyond_this_machine(server, monkeypatch):
    monkeypatch.setattr(client, "_is_loopback", lambda host: False)
    with pytest.raises(pi.InputError, match="not encrypted"):
        pi.convert("fhir", server.url)
    assert server.requests == []


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((400, outcome("Unknown parameter")), 'answered 400.*"Unknown parameter"'),
        ((200, page([outcome("Shard 3 is down")])), 'could not finish.*"Shard 3 is down"'),
        ((200, b"<html>Sign in</html>"), "is not JSON"),
        ((200, page([observation(subject=ref("Patient/q"))])), "another patient's Observation"),
        (
            (200, gzip.compress(b" " * 2**26 + b"{}", 1), {"Content-Encoding": "gzip"}),
            "limit of 64 MB",
        ),
    ],
    ids=["error", "error in a page", "web page", "filter ignored", "huge page"],
)
def test_a_faulty_answer_is_explained(server, answer, message):
    on_second_page(server, answer)
    with pytest.raises(pi.InputError, match=message):
        pi.convert("fhir", server.url)


def test_paging_that_never_ends_is_stopped(server, monkeypatch):
    on_second_page(server, *[(200, page([], "?offset=10"))] * 3)
    with pytest.raises(pi.InputError, match="without end"):
        pi.convert("fhir", server.url)

    on_second_page(server, *((200, page([], f"?offset=10&page={n}")) for n in range(101)))
    with pytest.raises(pi.InputError, match="without end"):
        pi.convert("fhir", server.url)

    server.script.clear()
    monkeypatch.setattr(client, "MAX_PAGES", 2)
    with pytest.raises(pi.InputError, match="without end"):
        pi.convert("fhir", server.url)


def test_a_type_that_the_server_lacks_is_not_claimed(server, caplog):
    server.script["MedicationAdministration", 0].append(lambda handler: handler.send(404, b""))
    assert pi.convert("fhir", server.url).manifest.kinds == ["chart"]
    assert "serves no MedicationAdministration" in caplog.text


def test_a_search_that_is_cut_short_with_no_next_page_is_not_taken_for_whole(server):
    cut_short = page([observation(id="o")]) | {"total": 500}
    server.script["Observation", 0] += [lambda handler: handler.send(200, cut_short)] * 3
    with pytest.raises(pi.InputError, match="found 500 Observation resources, but sends only 1"):
        pi.convert("fhir", server.url)
