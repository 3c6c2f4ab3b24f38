"""A rule's actions and conditions as AWS describes them. moto repeats what it was sent."""

from copy import deepcopy

from rig import Json

CONFIGS = {
    "host-header": "HostHeaderConfig",
    "http-header": "HttpHeaderConfig",
    "http-request-method": "HttpRequestMethodConfig",
    "path-pattern": "PathPatternConfig",
    "query-string": "QueryStringConfig",
    "source-ip": "SourceIpConfig",
}
WITH_FLAT_VALUES = ("host-header", "path-pattern")
_LOGIN = {
    "OnUnauthenticatedRequest": "authenticate",
    "Scope": "openid",
    "SessionCookieName": "AWSELBAuthSessionCookie",
    "SessionTimeout": 604800,
}
_DEFAULTS: dict[str, Json] = {
    "AuthenticateCognitoConfig": _LOGIN,
    "AuthenticateOidcConfig": _LOGIN,
    "RedirectConfig": {
        "Host": "#{host}",
        "Path": "/#{path}",
        "Port": "#{port}",
        "Protocol": "#{protocol}",
        "Query": "#{query}",
    },
}


def action(sent: Json, position: int) -> Json:
    """With its order and every default, and without a client secret."""
    filled: Json = {"Order": position} | deepcopy(sent)
    for key in _DEFAULTS.keys() & filled.keys():
        filled[key] = _DEFAULTS[key] | filled[key]
    for secret in ("ClientSecret", "UseExistingClientSecret"):
        filled.get("AuthenticateOidcConfig", {}).pop(secret, None)
    if filled["Type"] == "forward":
        lone = {"TargetGroups": [{"TargetGroupArn": filled.get("TargetGroupArn")}]}
        forward = filled.setdefault("ForwardConfig", lone)
        forward.setdefault("TargetGroupStickinessConfig", {"Enabled": False})
        if len(groups := forward["TargetGroups"]) == 1:
            groups[0].setdefault("Weight", 1)
            filled["TargetGroupArn"] = groups[0]["TargetGroupArn"]
    return filled


def condition(sent: Json) -> Json:
    """Hosts and paths are given twice, whichever way they were sent."""
    filled = deepcopy(sent)
    if filled["Field"] in WITH_FLAT_VALUES:
        flat = {key: filled[key] for key in ("Values", "RegexValues") if key in filled}
        filled |= filled.setdefault(CONFIGS[filled["Field"]], flat)
    return filled
