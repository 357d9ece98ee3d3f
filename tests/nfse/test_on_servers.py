"""The `nfse` type on real servers, with replies lost and a processor killed."""

from concurrent.futures import ThreadPoolExecutor

from retoma_simulators.nfse.declarations import dps, dps_id

COUNT = 40


def test_each_dps_submitted_twice_is_issued_once(deploy, sefin):
    env = sefin.env | {"RETOMA_APP": "retoma_fiscal", "RETOMA_INSTANCE_ID": "one"}
    site = deploy(env=env | {"RETOMA_FISCAL_QUERY_WAIT": 0.2, "RETOMA_FISCAL_TURN_WAIT": 0.2})
    *_, processor = site.start_all("reception", "contingency", "processor")
    sefin.fail("issue", "drop_reply", share=0.3, seed=1)
    sefin.fail("issue", "drop_request", share=0.1, seed=2)
    numbers = [next(sefin.numbers) for _ in range(COUNT)]

    def submit(number):
        return site.http.post("/v1/submit/nfse", content=dps(number)).raise_for_status().json()["id"]

    with ThreadPoolExecutor(4) as pool:
        twice = [number for number in numbers for _ in range(2)]
        ids = pool.map(submit, twice)
        site.until(lambda: sefin.keys(dps_id(numbers[3])), interval=0.01)
        processor.kill()
        site.start("processor")
    site.until(lambda: site.http.get("/v1/stats").json()["processes"]["completed"] == 2 * COUNT, timeout=180)

    for number, process_id in zip(twice, ids, strict=True):
        key = site.http.get(f"/v1/processes/{process_id}").json()["result"]["access_key"]
        assert sefin.keys(dps_id(number)) == [key]
        assert dps_id(number) in site.http.get(f"/v1/nfse/{key}").text
    calls = [call for number in numbers for call in sefin.ledger(dps_id(number))["calls"]]
    assert {"drop_reply", "drop_request"} <= {call["failure"] for call in calls}
    assert len(site.http.get("/v1/processes", params={"q": key}).json()["items"]) == 2
