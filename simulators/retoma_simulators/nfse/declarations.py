"""Made-up declarations of a service (DPS), valid against the schema and unsigned."""

from typing import Literal

from retoma_simulators.sefaz.invoices import ISSUER

CITY = "3550308"


def dps_id(number: int, *, issuer: str = ISSUER) -> str:
    """The Id of `dps` with the same arguments."""
    return f"DPS{CITY}{2 if len(issuer) == 14 else 1}{issuer:0>14}00001{number:015}"


def dps(
    number: int, *, issuer: str = ISSUER, environment: Literal["homologation", "production"] = "homologation"
) -> bytes:
    """A repair in São Paulo. `issuer` is the provider's CNPJ or CPF."""
    issuer_tag = "CNPJ" if len(issuer) == 14 else "CPF"
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<DPS xmlns="http://www.sped.fazenda.gov.br/nfse" versao="1.01">
  <infDPS Id="{dps_id(number, issuer=issuer)}">
    <tpAmb>{1 if environment == "production" else 2}</tpAmb>
    <dhEmi>2027-01-04T09:00:00-03:00</dhEmi>
    <verAplic>retoma</verAplic>
    <serie>1</serie>
    <nDPS>{number}</nDPS>
    <dCompet>2027-01-04</dCompet>
    <tpEmit>1</tpEmit>
    <cLocEmi>{CITY}</cLocEmi>
    <prest>
      <{issuer_tag}>{issuer}</{issuer_tag}>
      <regTrib><opSimpNac>1</opSimpNac><regEspTrib>0</regEspTrib></regTrib>
    </prest>
    <toma><CNPJ>99999999000191</CNPJ><xNome>Cliente de Teste Ltda</xNome></toma>
    <serv>
      <locPrest><cLocPrestacao>{CITY}</cLocPrestacao></locPrest>
      <cServ><cTribNac>140101</cTribNac><xDescServ>Manutenção de máquina de café</xDescServ></cServ>
    </serv>
    <valores>
      <vServPrest><vServ>250.00</vServ></vServPrest>
      <trib>
        <tribMun><tribISSQN>1</tribISSQN><tpRetISSQN>1</tpRetISSQN></tribMun>
        <totTrib><indTotTrib>0</indTotTrib></totTrib>
      </trib>
    </valores>
  </infDPS>
</DPS>
""".encode()
