"""The codes that the authority answers with, and the parts that its replies have in common."""

from datetime import datetime, timedelta, timezone

from lxml import etree
from lxml.builder import ElementMaker

NFE = "http://www.portalfiscal.inf.br/nfe"
BRASILIA = timezone(timedelta(hours=-3))
APPLICATION = "RETOMA-SIMULATOR"
# Codes that are about the service or the whole message, and so come without a verdict on each document.
LOT_CODES = {
    *range(103, 110),
    113,
    114,
    214,
    215,
    225,
    *range(280, 287),
    402,
    404,
    410,
    452,
    587,
    588,
    656,
    999,
}
REASONS = {
    100: "Autorizado o uso da NF-e",
    101: "Cancelamento de NF-e homologado",
    102: "Inutilização de número homologado",
    103: "Lote recebido com sucesso",
    104: "Lote processado",
    105: "Lote em processamento",
    106: "Lote não localizado",
    107: "Serviço em operação",
    108: "Serviço paralisado momentaneamente",
    109: "Serviço paralisado sem previsão",
    113: "SVC em processo de desativação",
    114: "SVC desabilitada pela SEFAZ de origem",
    128: "Lote de evento processado",
    135: "Evento registrado e vinculado a NF-e",
    201: "Número máximo de numeração a inutilizar ultrapassou o limite",
    204: "Duplicidade de NF-e",
    206: "NF-e já está inutilizada na base de dados da SEFAZ",
    213: "CNPJ-Base do emitente difere do CNPJ-Base do certificado digital",
    214: "Tamanho da mensagem excedeu o limite estabelecido",
    215: "Falha no schema XML",
    217: "NF-e não consta na base de dados da SEFAZ",
    218: "NF-e já está cancelada na base de dados da SEFAZ",
    222: "Protocolo de autorização de uso difere do cadastrado",
    223: "CNPJ do transmissor do lote difere do CNPJ do transmissor da consulta",
    224: "A faixa inicial é maior que a faixa final",
    225: "Falha no schema XML do lote de NF-e",
    226: "Código da UF do emitente diverge da UF autorizadora",
    236: "Chave de acesso com dígito verificador inválido",
    241: "Um número da faixa já foi utilizado",
    250: "UF diverge da UF autorizadora",
    252: "Ambiente informado diverge do ambiente de recebimento",
    253: "Dígito verificador da chave de acesso composta inválido",
    256: "Uma NF-e da faixa já está inutilizada na base de dados da SEFAZ",
    282: "Certificado transmissor sem CNPJ",
    290: "Certificado de assinatura inválido",
    291: "Certificado de assinatura fora da validade",
    293: "Erro na cadeia do certificado de assinatura",
    297: "Assinatura difere do calculado",
    298: "Assinatura difere do padrão do sistema",
    402: "XML da área de dados com codificação diferente de UTF-8",
    404: "Uso de prefixo de namespace não permitido",
    410: "UF informada no campo cUF não é atendida pelo web service",
    452: "Solicitada resposta assíncrona para lote com somente uma NF-e",
    491: "O tpEvento informado é inválido",
    493: "Evento não atende o schema XML específico",
    494: "Chave de acesso inexistente",
    501: "Prazo de cancelamento superior ao previsto na legislação",
    502: "Campo Id não corresponde à concatenação dos campos correspondentes",
    539: "Duplicidade de NF-e com diferença na chave de acesso",
    556: "Justificativa de entrada em contingência não deve ser informada para tipo de emissão normal",
    557: "A justificativa de entrada em contingência deve ser informada",
    561: "Mês de emissão da chave de acesso difere do mês de emissão da NF-e",
    562: "Código numérico da chave de acesso difere do código numérico da NF-e",
    563: "Já existe pedido de inutilização com a mesma faixa de inutilização",
    570: "Tipo de emissão 3, 6 ou 7 só é válido nas contingências SCAN/SVC",
    572: "Atributo Id do evento não corresponde à concatenação dos campos",
    573: "Duplicidade de evento",
    574: "O autor do evento diverge do emissor da NF-e",
    580: "O evento exige uma NF-e autorizada",
    587: "Usar somente o namespace padrão da NF-e",
    588: "Não é permitida a presença de caracteres de edição entre as tags",
    594: "O número de sequência do evento informado é maior que o permitido",
    598: "NF-e de homologação com razão social do destinatário diferente da exigida",
    613: "Chave de acesso difere da existente em BD",
    635: "NF-e com mesmo número e série já transmitida e aguardando processamento",
    656: "Consumo indevido",
    713: "Tipo de emissão diferente de 6 ou 7 para contingência da SVC acessada",
    764: "Solicitada resposta síncrona para lote com mais de uma NF-e",
}

Element = etree._Element
E = ElementMaker(namespace=NFE, nsmap={None: NFE})


class Rejection(Exception):
    def __init__(self, cstat: int, hint: str = "") -> None:
        self.cstat = cstat
        self.hint = hint


def status(cstat: int, hint: str = "") -> tuple[Element, Element]:
    reason = f"{'Rejeição: ' if cstat >= 200 else ''}{REASONS.get(cstat, 'Resposta simulada')} {hint}"
    return E.cStat(str(cstat)), E.xMotivo(reason.strip())


def now() -> str:
    return datetime.now(BRASILIA).isoformat(timespec="seconds")
