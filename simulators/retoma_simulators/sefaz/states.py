"""The 27 states, and the authorities that serve each."""

from typing import NamedTuple


class State(NamedTuple):
    name: str
    home: str
    svc: str
    capital_code: str
    capital: str

    @property
    def code(self) -> str:
        return self.capital_code[:2]


STATES = {
    state.name: state
    for state in (
        State("AC", "SVRS", "SVC-AN", "1200401", "Rio Branco"),
        State("AL", "SVRS", "SVC-AN", "2704302", "Maceió"),
        State("AM", "AM", "SVC-RS", "1302603", "Manaus"),
        State("AP", "SVRS", "SVC-AN", "1600303", "Macapá"),
        State("BA", "BA", "SVC-RS", "2927408", "Salvador"),
        State("CE", "SVRS", "SVC-AN", "2304400", "Fortaleza"),
        State("DF", "SVRS", "SVC-AN", "5300108", "Brasília"),
        State("ES", "SVRS", "SVC-AN", "3205309", "Vitória"),
        State("GO", "GO", "SVC-RS", "5208707", "Goiânia"),
        State("MA", "SVAN", "SVC-RS", "2111300", "São Luís"),
        State("MG", "MG", "SVC-AN", "3106200", "Belo Horizonte"),
        State("MS", "MS", "SVC-RS", "5002704", "Campo Grande"),
        State("MT", "MT", "SVC-RS", "5103403", "Cuiabá"),
        State("PA", "SVRS", "SVC-AN", "1501402", "Belém"),
        State("PB", "SVRS", "SVC-AN", "2507507", "João Pessoa"),
        State("PE", "PE", "SVC-RS", "2611606", "Recife"),
        State("PI", "SVRS", "SVC-AN", "2211001", "Teresina"),
        State("PR", "PR", "SVC-RS", "4106902", "Curitiba"),
        State("RJ", "SVRS", "SVC-AN", "3304557", "Rio de Janeiro"),
        State("RN", "SVRS", "SVC-AN", "2408102", "Natal"),
        State("RO", "SVRS", "SVC-AN", "1100205", "Porto Velho"),
        State("RR", "SVRS", "SVC-AN", "1400100", "Boa Vista"),
        State("RS", "RS", "SVC-AN", "4314902", "Porto Alegre"),
        State("SC", "SVRS", "SVC-AN", "4205407", "Florianópolis"),
        State("SE", "SVRS", "SVC-AN", "2800308", "Aracaju"),
        State("SP", "SP", "SVC-AN", "3550308", "São Paulo"),
        State("TO", "SVRS", "SVC-AN", "1721000", "Palmas"),
    )
}
BY_CODE = {state.code: state for state in STATES.values()}
AUTHORITIES = sorted({authority for state in STATES.values() for authority in (state.home, state.svc)})
# By tpEmis, the 35th character of an access key.
SVCS = {"6": "SVC-AN", "7": "SVC-RS"}
