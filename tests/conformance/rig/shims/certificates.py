"""ACM's list of certificates, and the certificates of a listener.

moto keeps a listener's in one list: the default, and then those for SNI.
"""

from copy import copy
from typing import Any

from moto.acm.models import AWSCertificateManagerBackend
from moto.acm.responses import AWSCertificateManagerResponse
from moto.elbv2 import exceptions as v2_errors
from moto.elbv2 import models as v2
from moto.elbv2.responses import ELBV2Response

from rig import Json
from rig.shims import Method, around

_MOST_NAMES = 100  # in a summary
_MOST_FOR_SNI = 25


@around(AWSCertificateManagerBackend, "list_certificates")
def _list_usual_keys(_self: Any, original: Method, statuses: Any, includes: Json | None) -> Any:
    """Other types of key are listed only on request. moto: always."""
    return original(statuses, {"keyTypes": ["RSA_1024", "RSA_2048"]} | (includes or {}))


@around(AWSCertificateManagerResponse, "list_certificates")
def _list_names(_self: Any, original: Method) -> Any:
    """A summary has the certificate's names. moto: only the first."""
    answer = original()
    for summary in answer.result["CertificateSummaryList"]:
        first = summary["DomainName"]
        names = [first, *sorted(set(summary["SubjectAlternativeNames"]) - {first})]
        summary["SubjectAlternativeNameSummaries"] = names[:_MOST_NAMES]
        summary["HasAdditionalSubjectAlternativeNames"] = len(names) > _MOST_NAMES
    return answer


@around(v2.ELBv2Backend, "add_listener_certificates")
def _add(self: Any, _original: Method, arn: str, certificates: list[Json]) -> list[str]:
    """Adding one again changes nothing, and the default does not count towards the quota.
    moto: lists it twice, and counts it."""
    [listener] = self.describe_listeners(None, [arn])
    added = [each["CertificateArn"] for each in certificates]
    for_sni = list(dict.fromkeys([*listener.certificates[1:], *added]))
    if len(for_sni) > _MOST_FOR_SNI:
        raise v2_errors.TooManyCertificatesError
    listener.certificates = [*listener.certificates[:1], *for_sni]
    return added


@around(v2.ELBv2Backend, "remove_listener_certificates")
def _remove(self: Any, _original: Method, arn: str, certificates: list[Json]) -> None:
    """The call changes only the list for SNI. moto: also takes the default away."""
    [listener] = self.describe_listeners(None, [arn])
    removed = {each["CertificateArn"] for each in certificates}
    listener.certificates[1:] = [each for each in listener.certificates[1:] if each not in removed]


@around(ELBV2Response, "describe_listeners", "modify_listener")
def _describe_only_the_default(_self: Any, original: Method) -> Any:
    """An HTTPS listener is described with its default certificate. moto: with all of them."""
    answer = original()
    listeners = answer.result["Listeners"] = list(map(copy, answer.result["Listeners"]))
    for listener in listeners:
        if listener.protocol == "HTTPS":
            listener.certificates = listener.certificates[:1]
    return answer
