"""The rules that a DPS must pass, and the NFS-e that is made of one."""

import secrets
from copy import deepcopy
from pathlib import Path

import xmlsec
from lxml import etree
from lxml.builder import ElementMaker
from xmlsec import constants

from retoma_simulators.nfse.ledger import Issued, Ledger
from retoma_simulators.sefaz import pki, states
from retoma_simulators.sefaz.calls import TP_AMB, text
from retoma_simulators.sefaz.checks import schema
from retoma_simulators.sefaz.keys import check_digit
from retoma_simulators.sefaz.replies import APPLICATION, Element, now
from retoma_simulators.sefaz.signatures import BadSignature, Fault, Verifier

NFSE = "http://www.sped.fazenda.gov.br/nfse"
E = ElementMaker(namespace=NFSE, nsmap={None: NFSE})
REASONS = {
    "E0004": "O identificador da DPS difere da concatenação dos campos correspondentes.",
    "E0006": "O ambiente informado diverge do ambiente de recebimento.",
    "E0014": "Esta série e este número de DPS já geraram uma NFS-e.",
    "E0015": "A data de competência é posterior à data de emissão.",
    "E0037": "O município emissor não é conveniado.",
    "E0714": "Arquivo enviado com erro na assinatura.",
    "E0715": "Certificado digital da assinatura inválido.",
    "E0717": "A assinatura é obrigatória.",
    "E0718": "A assinatura deve ser feita com o certificado do emitente da DPS.",
    "E1235": "Falha no esquema XML.",
}
_SIGNATURE_CODES = {Fault.WRONG_REFERENCE: "E0714", Fault.WRONG_VALUE: "E0714", Fault.OTHER_HOLDER: "E0718"}


class Refusal(Exception):
    def __init__(self, code: str | None, status: int = 400) -> None:
        self.code, self.status = code, status


class Office:
    def __init__(self, ledger: Ledger, verifier: Verifier, data: Path) -> None:
        self._ledger, self._verifier = ledger, verifier
        identity = str(pki.ensure(data) / pki.SERVER_IDENTITY)
        self._key = xmlsec.Key.from_file(identity, constants.KeyDataFormatPem)
        self._key.load_cert_from_file(identity, constants.KeyDataFormatCertPem)

    def issue(self, environment: str, dps: Element | None) -> Issued:
        if dps is None or not _fits_schema(dps):
            raise Refusal("E1235")
        info = dps[0]
        declarant = ("prest", "toma", "interm")[int(text(info, "tpEmit")) - 1]
        issuer = text(info, f"{declarant}/CNPJ") or text(info, f"{declarant}/CPF")
        taxpayer = f"{2 if len(issuer) == 14 else 1}{issuer:0>14}"
        city, identifier = text(info, "cLocEmi"), info.get("Id", "")
        if len(dps) < 2:
            raise Refusal("E0717")
        try:
            self._verifier.verify(dps, issuer)
        except BadSignature as error:
            raise Refusal(_SIGNATURE_CODES.get(error.fault, "E0715")) from None
        for code, is_broken in {
            "E0004": identifier != f"DPS{city}{taxpayer}{text(info, 'serie'):0>5}{text(info, 'nDPS'):0>15}",
            "E0006": text(info, "tpAmb") != TP_AMB[environment],
            "E0014": self._ledger.find(environment, dps=identifier),
            "E0015": text(info, "dCompet") > text(info, "dhEmi")[:10],
            "E0037": city[:2] not in states.BY_CODE,
        }.items():
            if is_broken:
                raise Refusal(code)
        number, at = self._ledger.next_number(), now()
        body = f"{city}2{taxpayer}{number:013}{at[2:4]}{at[5:7]}{secrets.randbelow(10**9):09}"
        key = body + check_digit(body)
        issued = Issued(environment, identifier, key, self._signed(_nfse(key, number, at, issuer, dps)))
        self._ledger.add(issued)
        return issued

    def _signed(self, nfse: Element) -> bytes:
        signature = xmlsec.template.create(nfse, constants.TransformExclC14N, constants.TransformRsaSha256)
        nfse.append(signature)
        reference = xmlsec.template.add_reference(
            signature, constants.TransformSha256, uri=f"#{nfse[0].get('Id')}"
        )
        for transform in constants.TransformEnveloped, constants.TransformExclC14N:
            xmlsec.template.add_transform(reference, transform)
        xmlsec.template.add_x509_data(xmlsec.template.ensure_key_info(signature))
        context = xmlsec.SignatureContext()
        context.key = self._key
        context.register_id(nfse[0], "Id")
        context.sign(signature)
        return etree.tostring(nfse, encoding="utf-8", xml_declaration=True)


def _fits_schema(dps: Element) -> bool:
    """With digits for the letters of a CNPJ, since nfelib's schema is older than those."""
    document = etree.tostring(dps)
    for cnpj in dps.iter("{*}CNPJ"):
        if cnpj.text and len(cnpj.text) == 14 and cnpj.text.isalnum() and cnpj.text.isupper():
            document = document.replace(cnpj.text.encode(), b"0" * 14)
    return schema("nfse/schemas/v1_0/DPS_v1.01.xsd").validate(etree.fromstring(document))


def _nfse(key: str, number: int, at: str, issuer: str, dps: Element) -> Element:
    """Names come from registers that the simulator lacks, and it works out no tax."""
    city = text(dps, "infDPS/cLocEmi")
    address = (
        E.xLgr("Rua de Teste"),
        E.nro("100"),
        E.xBairro("Centro"),
        E.cMun(city),
        E.UF(states.BY_CODE[city[:2]].name),
        E.CEP("01001000"),
    )
    info = E.infNFSe(
        E.xLocEmi("Município de Teste"),
        E.xLocPrestacao("Município de Teste"),
        E.nNFSe(str(number)),
        E.xTribNac("Serviço de teste"),
        E.verAplic(APPLICATION),
        E.ambGer("2"),
        E.tpEmis("1"),
        E.cStat("100"),
        E.dhProc(at),
        E.nDFSe(str(number)),
        E.emit(
            E("CNPJ" if len(issuer) == 14 else "CPF", issuer),
            E.xNome("Emitente de Teste"),
            E.enderNac(*address),
        ),
        E.valores(E.vLiq(text(dps, "infDPS/valores/vServPrest/vServ"))),
        deepcopy(dps),
        Id=f"NFS{key}",
    )
    return E.NFSe(info, versao="1.01")
