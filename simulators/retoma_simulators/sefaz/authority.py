"""The tax authority's services: a request's payload in, the reply's payload out."""

from datetime import datetime, timedelta, timezone

from cryptography import x509
from lxml.builder import ElementMaker

from retoma_simulators.sefaz.checks import NFE, Element, Rejection, check_invoice, check_message, detach, text
from retoma_simulators.sefaz.keys import check_digit
from retoma_simulators.sefaz.ledger import Authorization, Ledger

BRASILIA = timezone(timedelta(hours=-3))
APPLICATION = "RETOMA-SIMULATOR"
ENVIRONMENTS = {"1": "production", "2": "homologation"}
# Codes that are about the service or the whole message, and so come without a protocol.
LOT_CODES = {103, 104, 105, 106, 108, 109, 214, 215, 225, *range(280, 287), 402, 404, 452, 587, 588, 656, 999}
REASONS = {
    100: "Autorizado o uso da NF-e",
    104: "Lote processado",
    108: "Serviço paralisado momentaneamente",
    109: "Serviço paralisado sem previsão",
    204: "Rejeição: Duplicidade de NF-e",
    213: "Rejeição: CNPJ-Base do emitente difere do CNPJ-Base do certificado digital",
    214: "Rejeição: Tamanho da mensagem excedeu o limite estabelecido",
    215: "Rejeição: Falha no schema XML",
    217: "Rejeição: NF-e não consta na base de dados da SEFAZ",
    225: "Rejeição: Falha no schema XML do lote de NF-e",
    236: "Rejeição: Chave de acesso com dígito verificador inválido",
    253: "Rejeição: Dígito verificador da chave de acesso composta inválido",
    290: "Rejeição: Certificado de assinatura inválido",
    293: "Rejeição: Erro na cadeia do certificado de assinatura",
    297: "Rejeição: Assinatura difere do calculado",
    298: "Rejeição: Assinatura difere do padrão do sistema",
    402: "Rejeição: XML da área de dados com codificação diferente de UTF-8",
    404: "Rejeição: Uso de prefixo de namespace não permitido",
    452: "Rejeição: Solicitada resposta assíncrona para lote com somente uma NF-e",
    502: "Rejeição: Campo Id não corresponde à concatenação dos campos correspondentes",
    539: "Rejeição: Duplicidade de NF-e com diferença na chave de acesso",
    561: "Rejeição: Mês de emissão da chave de acesso difere do mês de emissão da NF-e",
    562: "Rejeição: Código numérico da chave de acesso difere do código numérico da NF-e",
    587: "Rejeição: Usar somente o namespace padrão da NF-e",
    588: "Rejeição: Não é permitida a presença de caracteres de edição entre as tags",
    598: "Rejeição: NF-e de homologação com razão social do destinatário diferente da exigida",
    613: "Rejeição: Chave de acesso difere da existente em BD",
    656: "Rejeição: Consumo indevido",
}

E = ElementMaker(namespace=NFE, nsmap={None: NFE})


def key_of(payload: Element) -> str:
    """The access key that a request is about, however broken the request is."""
    info = payload.find("{*}NFe/{*}infNFe")
    return text(payload, "chNFe") if info is None else info.get("Id", "").removeprefix("NFe")


class Authority:
    """Each service takes `forced`: a cStat to answer in place of doing its work."""

    def __init__(self, ledger: Ledger, trusted: x509.Certificate) -> None:
        self._ledger = ledger
        self._trusted = trusted

    def authorize(self, lot: Element, forced: int | None) -> Element:
        key, environment = key_of(lot), _environment(text(lot, "NFe/infNFe/ide/tpAmb"))
        try:
            if forced:
                raise Rejection(forced)
            protocol = _protocol(environment, key, 100, granted=self._grant(lot, environment, key))
        except Rejection as rejection:
            if rejection.cstat in LOT_CODES:
                return _reply("retEnviNFe", environment, key, rejection.cstat)
            protocol = _protocol(environment, key, rejection.cstat, rejection.hint)
        return _reply("retEnviNFe", environment, key, 104, protocol)

    def query(self, request: Element, forced: int | None) -> Element:
        key, environment = key_of(request), _environment(text(request, "tpAmb"))
        try:
            if forced:
                raise Rejection(forced)
            protocol = _protocol(environment, key, 100, granted=self._find(request, environment, key))
        except Rejection as rejection:
            return _reply(
                "retConsSitNFe", environment, key, rejection.cstat, E.chNFe(key), hint=rejection.hint
            )
        return _reply("retConsSitNFe", environment, key, 100, E.chNFe(key), protocol)

    def _grant(self, lot: Element, environment: str, key: str) -> Authorization:
        check_message(lot, "enviNFe", 225)
        if text(lot, "indSinc") != "1":
            raise Rejection(452)
        nfe = detach(lot[-1])
        check_invoice(nfe, self._trusted)
        if held := self._ledger.holder_of_number(ENVIRONMENTS[environment], key):
            hint = f"[nProt:{held.protocol}][dhAut:{held.at}]"
            raise Rejection(204, hint) if held.key == key else Rejection(539, f"[chNFe:{held.key}]{hint}")
        digest = text(nfe, "Signature/SignedInfo/Reference/DigestValue")
        return self._ledger.authorize(ENVIRONMENTS[environment], key, digest, _now())

    def _find(self, request: Element, environment: str, key: str) -> Authorization:
        check_message(request, "consSitNFe", 215)
        if key[-1] != check_digit(key[:-1]):
            raise Rejection(236)
        held = self._ledger.holder_of_number(ENVIRONMENTS[environment], key)
        if not held:
            raise Rejection(217)
        if held.key[35:43] != key[35:43]:
            raise Rejection(562, f"[chNFe:{held.key}]")
        if held.key != key:
            raise Rejection(561 if held.key[2:6] != key[2:6] else 613)
        return held


def _reply(name: str, environment: str, key: str, cstat: int, *rest: Element, hint: str = "") -> Element:
    head = E.tpAmb(environment), E.verAplic(APPLICATION), *_status(cstat, hint)
    return E(name, *head, E.cUF(key[:2]), E.dhRecbto(_now()), *rest, versao="4.00")


def _protocol(
    environment: str, key: str, cstat: int, hint: str = "", granted: Authorization | None = None
) -> Element:
    head = E.tpAmb(environment), E.verAplic(APPLICATION), E.chNFe(key)
    proof = [E.nProt(granted.protocol), E.digVal(granted.digest)] if granted else []
    received = E.dhRecbto(granted.at if granted else _now())
    return E.protNFe(E.infProt(*head, received, *proof, *_status(cstat, hint)), versao="4.00")


def _status(cstat: int, hint: str) -> tuple[Element, Element]:
    return E.cStat(str(cstat)), E.xMotivo(f"{REASONS.get(cstat, 'Resposta simulada')} {hint}".strip())


def _environment(asked: str) -> str:
    return asked if asked in ENVIRONMENTS else "2"


def _now() -> str:
    return datetime.now(BRASILIA).isoformat(timespec="seconds")
