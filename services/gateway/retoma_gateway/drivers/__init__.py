"""The drivers that come with Retoma. Neither has been tried on a physical terminal."""

BUILT_IN = {
    "controlid": "retoma_gateway.drivers.controlid:ControlId",
    "hikvision": "retoma_gateway.drivers.hikvision:Hikvision",
}
