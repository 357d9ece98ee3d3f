"""Made-up invoices, valid against the schema and unsigned, for tests and demonstrations."""

from typing import Literal

from retoma_simulators.sefaz.keys import check_digit
from retoma_simulators.sefaz.states import STATES

ISSUER = "11222333000181"
ISSUERS = {"SP": ISSUER, "MG": "11444777000161", "PR": "12ABC34501DE35"}
HOMOLOGATION_NAME = "NF-E EMITIDA EM AMBIENTE DE HOMOLOGACAO - SEM VALOR FISCAL"
_ZERO_TAXES = ["vBC", "vICMS", "vICMSDeson", "vFCP", "vBCST", "vST", "vFCPST", "vFCPSTRet"]
_ZERO_EXTRAS = ["vFrete", "vSeg", "vDesc", "vII", "vIPI", "vIPIDevol", "vPIS", "vCOFINS", "vOutro"]
_IBS_CBS = """
        <IBSCBS>
          <CST>000</CST><cClassTrib>000001</cClassTrib>
          <gIBSCBS>
            <vBC>25.00</vBC>
            <gIBSUF><pIBSUF>0.1000</pIBSUF><vIBSUF>0.03</vIBSUF></gIBSUF>
            <gIBSMun><pIBSMun>0.0000</pIBSMun><vIBSMun>0.00</vIBSMun></gIBSMun>
            <vIBS>0.03</vIBS>
            <gCBS><pCBS>0.9000</pCBS><vCBS>0.23</vCBS></gCBS>
          </gIBSCBS>
        </IBSCBS>"""


def access_key(
    number: int, *, issuer: str = ISSUER, state: str = "SP", series: int = 1, code: int = 48291736
) -> str:
    """The key of `invoice` with the same arguments."""
    body = f"{STATES[state].code}2701{issuer:0>14}55{series:03}{number:09}1{code:08}"
    return body + check_digit(body)


def invoice(
    number: int,
    *,
    issuer: str = ISSUER,
    state: str = "SP",
    series: int = 1,
    code: int = 48291736,
    environment: Literal["homologation", "production"] = "homologation",
    items: int = 1,
    ibs_cbs: bool = False,
) -> bytes:
    """A sale of coffee. `issuer` is a CNPJ or CPF, and `code` the random part of the key (cNF)."""
    key = access_key(number, issuer=issuer, state=state, series=series, code=code)
    state_code, city_code, city = STATES[state].code, STATES[state].capital_code, STATES[state].capital
    is_test = environment == "homologation"
    issuer_tag = "CNPJ" if len(issuer) == 14 else "CPF"
    total = f"{25 * items}.00"
    address = (
        "<xLgr>Rua de Teste</xLgr><nro>100</nro><xBairro>Centro</xBairro>"
        f"<cMun>{city_code}</cMun><xMun>{city}</xMun><UF>{state}</UF><CEP>01001000</CEP>"
    )
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<NFe xmlns="http://www.portalfiscal.inf.br/nfe">
  <infNFe Id="NFe{key}" versao="4.00">
    <ide>
      <cUF>{state_code}</cUF><cNF>{code:08}</cNF><natOp>Venda</natOp>
      <mod>55</mod><serie>{series}</serie><nNF>{number}</nNF>
      <dhEmi>2027-01-04T09:00:00-03:00</dhEmi>
      <tpNF>1</tpNF><idDest>1</idDest><cMunFG>{city_code}</cMunFG><tpImp>1</tpImp>
      <tpEmis>1</tpEmis><cDV>{key[-1]}</cDV><tpAmb>{2 if is_test else 1}</tpAmb>
      <finNFe>1</finNFe><indFinal>1</indFinal><indPres>1</indPres>
      <procEmi>0</procEmi><verProc>retoma</verProc>
    </ide>
    <emit>
      <{issuer_tag}>{issuer}</{issuer_tag}>
      <xNome>Torrefação de Teste Ltda</xNome>
      <enderEmit>{address}</enderEmit>
      <IE>111111111111</IE><CRT>1</CRT>
    </emit>
    <dest>
      <CNPJ>99999999000191</CNPJ>
      <xNome>{HOMOLOGATION_NAME if is_test else "Cliente de Teste Ltda"}</xNome>
      <enderDest>{address}</enderDest>
      <indIEDest>9</indIEDest>
    </dest>{"".join(_item(item, ibs_cbs) for item in range(1, items + 1))}
    <total>
      <ICMSTot>{_zeros(_ZERO_TAXES)}<vProd>{total}</vProd>{_zeros(_ZERO_EXTRAS)}<vNF>{total}</vNF></ICMSTot>
    {_ibs_cbs_total(items) if ibs_cbs else ""}</total>
    <transp><modFrete>9</modFrete></transp>
    <pag><detPag><tPag>01</tPag><vPag>{total}</vPag></detPag></pag>
  </infNFe>
</NFe>
""".encode()


def _item(position: int, ibs_cbs: bool) -> str:
    return f"""
    <det nItem="{position}">
      <prod>
        <cProd>{position}</cProd><cEAN>SEM GTIN</cEAN>
        <xProd>Café torrado &amp; moído</xProd>
        <NCM>09012100</NCM><CFOP>5102</CFOP>
        <uCom>UN</uCom><qCom>1</qCom><vUnCom>25.00</vUnCom><vProd>25.00</vProd>
        <cEANTrib>SEM GTIN</cEANTrib><uTrib>UN</uTrib><qTrib>1</qTrib><vUnTrib>25.00</vUnTrib>
        <indTot>1</indTot>
      </prod>
      <imposto>
        <ICMS><ICMSSN102><orig>0</orig><CSOSN>102</CSOSN></ICMSSN102></ICMS>
        <PIS><PISNT><CST>07</CST></PISNT></PIS>
        <COFINS><COFINSNT><CST>07</CST></COFINSNT></COFINS>{_IBS_CBS if ibs_cbs else ""}
      </imposto>
    </det>"""


def _ibs_cbs_total(items: int) -> str:
    deferred, credits = _zeros(["vDif", "vDevTrib"]), _zeros(["vCredPres", "vCredPresCondSus"])
    ibs, cbs = f"{3 * items / 100:.2f}", f"{23 * items / 100:.2f}"
    return f"""  <IBSCBSTot>
        <vBCIBSCBS>{25 * items}.00</vBCIBSCBS>
        <gIBS>
          <gIBSUF>{deferred}<vIBSUF>{ibs}</vIBSUF></gIBSUF>
          <gIBSMun>{deferred}<vIBSMun>0.00</vIBSMun></gIBSMun>
          <vIBS>{ibs}</vIBS>{credits}
        </gIBS>
        <gCBS>{deferred}<vCBS>{cbs}</vCBS>{credits}</gCBS>
      </IBSCBSTot>
    """


def _zeros(names: list[str]) -> str:
    return "".join(f"<{name}>0.00</{name}>" for name in names)
