"""The documents that the webhook answers with."""

import re
from collections.abc import Mapping
from xml.etree.ElementTree import Element, SubElement, tostring

from voxtral_rt.options import require

MAX_PARAMETER_CHARS = 499  # name and value together
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def document(*verbs: Element) -> bytes:
    response = Element("Response")
    response.extend(verbs)
    return tostring(response, encoding="utf-8", xml_declaration=True)


def verb(name: str, text: str | None = None) -> Element:
    element = Element(name)
    element.text = text and _checked(f"The text of <{name}>", text)
    return element


def dial(number: str) -> Element:
    """`number` is a telephone number or a SIP address."""
    valid = isinstance(number, str) and re.fullmatch(r"\+[0-9]{5,15}|sip:[!-~]+", number)
    require("The number to dial", number, bool(valid), "like +15555550100 or sip:desk@example.com")
    if number.startswith("+"):
        return verb("Dial", number)
    element = verb("Dial")
    element.append(verb("Sip", number))
    return element


def connect(url: str, parameters: Mapping[str, str]) -> Element:
    element = verb("Connect")
    stream = SubElement(element, "Stream", url=url)
    for name, value in parameters.items():
        short = len(_checked("A parameter", name + value)) <= MAX_PARAMETER_CHARS
        require("A parameter", name, short, f"at most {MAX_PARAMETER_CHARS} characters with its value")
        SubElement(stream, "Parameter", name=name, value=value)
    return element


def _checked(what: str, text: str) -> str:
    require(what, text, isinstance(text, str) and not _NOT_XML.search(text), "text without control characters")
    return text
