"""One request to one authority."""

from dataclasses import dataclass

from retoma_simulators.sefaz import states
from retoma_simulators.sefaz.replies import APPLICATION, NFE, E, Element, Rejection

TP_AMB = {"production": "1", "homologation": "2"}


def text(element: Element, path: str) -> str:
    """The text at a path of local names, or nothing."""
    return element.findtext("/".join(f"{{*}}{name}" for name in path.split("/")), "")


def subjects_of(payload: Element) -> list[str]:
    """What a request is about, however broken it is: access keys, a receipt, a voiding's Id or "status"."""
    found = [info.get("Id", "").removeprefix("NFe") for info in payload.iterfind("{*}NFe/{*}infNFe")]
    found += [info.get("Id", "") for info in payload.iterfind("{*}infInut")]
    found += [key.text or "" for key in payload.iterfind("{*}evento/{*}infEvento/{*}chNFe")]
    return found or [text(payload, "chNFe") or text(payload, "nRec") or "status"]


def state_of(payload: Element, subject: str) -> states.State:
    code = text(payload, "cUF") or subject.removeprefix("ID")[:2]
    # A reply must name a state, even to a request that names none.
    return states.BY_CODE.get(code, states.STATES["SP"])


def environment_of(payload: Element) -> str:
    return "production" if payload.findtext(f".//{{{NFE}}}tpAmb") == "1" else "homologation"


@dataclass(frozen=True)
class Call:
    service: str
    authority: str
    environment: str
    # The CNPJ or CPF in the certificate of the connection.
    caller: str
    state: states.State
    subjects: list[str]
    payload: Element

    @property
    def at_svc(self) -> bool:
        return self.authority in states.SVCS.values()

    def head(self) -> tuple[Element, Element]:
        """How every reply begins."""
        return E.tpAmb(TP_AMB[self.environment]), E.verAplic(APPLICATION)

    def check_environment(self, tp_amb: str) -> None:
        if tp_amb != TP_AMB[self.environment]:
            raise Rejection(252)

    def check_state(self, code: str, cstat: int) -> None:
        state = states.BY_CODE.get(code)
        if not state or self.authority not in (state.home, state.svc):
            raise Rejection(cstat)
