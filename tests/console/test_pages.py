"""What the console's server guarantees, whatever the browser."""

import contextlib
import uuid

import httpx
import pytest

from tests.console.office import Office, token_in, unique

PAGES = ("", "/processes", "/people", "/pendencies", "/devices", "/activity", "/set-aside", "/search")
MARKUP = "<b x='1' y=\"2\">100%(n)s {{7*7}}"


@pytest.fixture(scope="module")
def session(office):
    return office.signed_in()


@pytest.mark.parametrize(
    "path", [*PAGES, "/person?id=a", "/files/nfe/1", f"/processes/{uuid.UUID(int=1)}/document"]
)
def test_every_page_needs_a_session(office, path):
    for cookie in ("", "retoma_session=RETOMA_API_KEY.guess"):
        reply = office.http.get(f"/console{path}", headers={"Cookie": cookie})
        assert (reply.status_code, reply.headers["location"].split("?")[0]) == (303, "/console/sign-in")


@pytest.mark.parametrize("path", PAGES)
def test_every_page_comes_in_the_language_asked_for_under_a_strict_policy(session, path):
    for asked, words in (("de, pt-PT;q=0.8, en;q=0.5", "Pendências"), ("de", "Pendencies")):
        reply = session[0].get(f"/console{path}", headers={"Accept-Language": asked})
        assert (reply.status_code, words in reply.text) == (200, True)
        assert reply.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
        assert reply.headers["cache-control"] == "no-store"


def test_signing_in_needs_a_key_that_reads_and_leads_only_to_the_console(office):
    with office.client() as client:
        form = {"csrf": token_in(client.get("/console/sign-in")), "back": "//elsewhere.invalid/console"}
        assert "unknown" in client.post("/console/sign-in", data=form | {"key": "wrong"}).text
        assert (
            "only submit"
            in client.post("/console/sign-in", data=form | {"key": office.add_key("submit")[1]}).text
        )
        assert client.post("/console/sign-in", data={"key": office.api_key}).status_code == 403
        assert client.post("/console/sign-in", data=form | {"key": "x" * 10_000}).status_code == 413
        behind_tls = {"X-Forwarded-Proto": "https"}
        reply = client.post(
            "/console/sign-in", data=form | {"key": f" {office.api_key}\n"}, headers=behind_tls
        )
    assert reply.headers["location"] == "/console"
    assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(reply.headers["set-cookie"].split("; "))
    assert office.api_key not in reply.headers["set-cookie"]


def test_a_cookie_is_worthless_in_the_api_and_after_signing_out(office):
    client, token = office.signed_in()
    cookie = {"Cookie": f"retoma_session={client.cookies['retoma_session']}"}
    assert client.get("/v1/stats", headers=cookie).status_code == 401
    assert client.get("/console", headers=cookie).status_code == 200
    client.post("/console/sign-out", data={"csrf": token})
    assert client.get("/console", headers=cookie).status_code == 303


def test_signing_in_again_ends_the_session_that_it_replaces(office):
    client, token = office.signed_in()
    old = {"Cookie": f"retoma_session={client.cookies['retoma_session']}"}
    client.post("/console/sign-in", data={"csrf": token, "key": office.api_key})
    assert (client.get("/console").status_code, client.get("/console", headers=old).status_code) == (200, 303)


def test_a_link_from_a_site_with_tls_does_not_make_the_cookie_one_that_the_browser_drops(office):
    with office.client() as client:
        reply = client.get("/console/sign-in", headers={"Referer": "https://wiki.invalid/"})
    assert "Secure" not in reply.headers["set-cookie"]


@pytest.mark.parametrize("status", ["5", "PARKED", "parked", ""])
def test_a_status_may_be_written_as_in_the_api(office, session, status):
    process = office.submit("parked", park="why")
    assert process in session[0].get("/console/processes", params={"status": status, "type": "order"}).text


def test_an_action_needs_this_sessions_token_and_the_role(office, session):
    (client, token), process = session, office.submit("parked", park="why")
    path = f"/console/processes/{process}/cancel"
    reader, readers_token = office.signed_in(office.add_key("read")[1])
    assert client.post(path).status_code == 403
    assert client.post(path, data={"csrf": readers_token}).status_code == 403
    assert client.post(path, data={"csrf": token}, headers={"Sec-Fetch-Site": "same-site"}).status_code == 403
    assert "lacks the role" in reader.post(path, data={"csrf": readers_token}, follow_redirects=True).text
    assert path not in reader.get(f"/console/processes/{process}").text
    assert office.call("GET", f"/processes/{process}")["state"] == "parked"
    assert "Cancel requested" in client.post(path, data={"csrf": token}, follow_redirects=True).text
    office.reaches(process, "cancelled")


def test_users_text_stays_text(office, session):
    client, person, door = session[0], unique("employee"), unique("door")
    process = office.submit("parked", park=MARKUP, labels={"note": MARKUP})
    with office.gateway(unique("gw"), door) as gateway:
        gateway.set_behaviour(door, "fail", "duplicate_face", MARKUP)
        office.enrol(person, MARKUP, door)
        office.until(lambda: office.items("/pendencies", person=person, gave_up=True))
    for path, query in [
        (f"/processes/{process}", {}),
        ("/processes", {"q": MARKUP}),
        ("/search", {"q": MARKUP}),
        ("/people", {"q": MARKUP}),
        ("/person", {"id": person, "device": door}),
        ("/pendencies", {"person": person}),
        ("/activity", {"by": MARKUP}),
        (f"/processes/{MARKUP}", {}),
    ]:
        for language in ("en", "pt"):
            page = client.get(f"/console{path}", params=query, headers={"Accept-Language": language}).text
            assert "&lt;b x=" in page, path
            assert "<b x=" not in page, path
    document = client.get(f"/console/processes/{process}/document")
    assert document.headers["content-security-policy"] == "sandbox"
    assert document.headers["content-disposition"].startswith("attachment")


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/nowhere", 404),
        ("/processes/nothing", 404),
        ("/processes/oldest-waiting", 404),
        ("/person?id=nobody", 404),
        ("/person?id=a/b", 422),
        ("/processes?status=lost", 422),
        ("/search?q=%00", 422),
        ("?span=1y", 422),
    ],
)
def test_a_wrong_address_gets_a_page_that_says_so(session, path, status):
    reply = session[0].get(f"/console{path}")
    assert (reply.status_code, reply.headers["content-type"]) == (status, "text/html; charset=utf-8")


def test_without_its_tables_reception_admits_no_named_key_and_the_console_says_why(deploy):
    office = Office(deploy(migrate=False))
    office.start("reception", wait=False)
    with office.client("retoma_any") as client:

        def answers():
            with contextlib.suppress(httpx.TransportError):
                return client.get("/v1/stats")

        assert office.until(answers).status_code == 503
        page = client.get("/console", headers={"Cookie": "retoma_session=RETOMA_API_KEY.any"})
    assert (page.status_code, "PostgreSQL is not available" in page.text) == (503, True)
