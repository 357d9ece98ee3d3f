"""The CPU that an invoice costs end to end, against validating and signing it alone."""

import json
import time
from typing import Any

from benchmarks.checks import require
from benchmarks.engines.retoma import Retoma
from benchmarks.lab import Lab
from benchmarks.load import CONNECTIONS, in_parallel, settle
from benchmarks.usage import DRIVER, CpuMeter
from retoma_fiscal import invoice, signing
from retoma_fiscal.certificates import Keyring
from retoma_fiscal.settings import PREFIX, Settings
from retoma_simulators.sefaz import invoices, prepare

XML = {"Content-Type": "application/xml"}


async def run(lab: Lab) -> None:
    retoma, count = await lab.retoma(), lab.sizes.invoices
    data, port = retoma.data.path / "sefaz", retoma.data.port("sefaz")
    variables = prepare(data, port)
    # Loaded only now, since its libraries would count in the other suites' memory.
    retoma.stop_services("reception", "processor")
    retoma.env |= variables | {"RETOMA_APP": f"{retoma.env['RETOMA_APP']},retoma_fiscal"}
    sefaz = await retoma.start_simulator("sefaz", "--data", data, "--port", port)
    await retoma.start_services("reception", "processor")

    # As many again come first, so that Kafka's compiler and the TLS handshakes are not what is measured.
    numbers = range(1, 2 * count + 1)
    documents = [invoices.invoice(number) for number in numbers]
    measured, warm_up = documents[:count], documents[count:]
    await _issue(retoma, warm_up)
    cpu, began = CpuMeter(retoma.programs), time.perf_counter()
    await _issue(retoma, measured)
    seconds, cpu_ms = time.perf_counter() - began, cpu.milliseconds(per=count)

    ledger = json.loads(await retoma.request("GET", f"{sefaz.url}/ledger"))
    require(
        ledger.keys() == set(map(invoices.access_key, numbers)), "SEFAZ saw other invoices than were sent"
    )
    for key, entry in ledger.items():
        require(len(entry["calls"]) == len(entry["authorizations"]) == 1, f"SEFAZ has for {key}: {entry}")
    retoma.kill(sefaz)

    whole = sum(ms for name, ms in cpu_ms.items() if name not in (sefaz.name, DRIVER))
    alone = _sign_alone(measured, variables)
    lab.report.add("end to end", count / seconds, "invoices/s")
    lab.report.add_each("CPU", cpu_ms, "ms/invoice")
    lab.report.add("CPU of services and servers", whole, "ms/invoice")
    lab.report.add("CPU of validating and signing alone", alone, "ms/invoice")
    lab.report.add("CPU end to end / alone", whole / alone, "x", ("<=", 3))


async def _issue(retoma: Retoma, documents: list[bytes]) -> None:
    await in_parallel(lambda xml: retoma.api("POST", "/submit/nfe", xml, **XML), documents, CONNECTIONS)
    await settle(retoma)


def _sign_alone(documents: list[bytes], variables: dict[str, str]) -> float:
    """Milliseconds for each, in one thread, with the schema and the certificate already loaded."""
    values: dict[str, Any] = {name.removeprefix(PREFIX).lower(): value for name, value in variables.items()}
    settings = Settings(**values)
    credential = Keyring(settings).credential(invoice.read(documents[0], settings).issuer)
    began = time.process_time()
    for document in documents:
        signing.sign(invoice.read(document, settings).xml, credential)
    return (time.process_time() - began) * 1000 / len(documents)
