"""Strip Markdown, HTML and invisible characters. No rule needs a closing mark, so unclosed markup holds nothing up."""

import html
import unicodedata

import regex

MAX_SPELLED_CHARS = 200

TERMINAL_CODE = regex.compile(r"\x1b(?:\[[0-?]{0,40}[@-~]|\(B)")  # colours and the like, in a tool's output or a log
LINE_MARKER = regex.compile(
    r"[\s\ufeff]*+(?:>[ \t]*+)*+(?:(?:```|~~~)[\w+#-]*+(?=\s|$)|#{1,6}(?=\s)|[-*+•‣◦]\s++(?:\[[ xX]\](?=\s))?)?"
)
BLOCK_TAGS = "br|p|div|li|ul|ol|h[1-6]|tr|td|th|table|hr|blockquote|pre|break"
INLINE_TAGS = "a|b|i|u|s|em|strong|span|code|sub|sup|small|mark|img|speak|emphasis|prosody|say-as"
MARKUP = regex.compile(
    rf"(?<kept>(?i:<spell>[^<]{{1,{MAX_SPELLED_CHARS}}}</spell>))"
    r"|(?<=\p{L}-)[\r\n]++[ \t]*+(?=\p{L})(?!(?:and|or|und|oder|en|of)\s)"  # a line wrapped at a hyphen
    r"|(?<space>\s*[\r\n][ \t]*+(?:>[ \t]*+)*+|\s{2,}+|[^\S ]|\u200b(?<=\s.))"
    rf"|(?<pause>(?i:</?(?:{BLOCK_TAGS})(?:\s[^<>]{{0,200}})?/?>))"
    rf"|(?i:</?(?:{INLINE_TAGS}|spell)(?:\s++[\w-]++=[^<>]{{0,300}})?/?>)|<!--[^>]{{0,300}}-->|<(?=https?:)|(?<=https?:\S{{1,300}})>"
    r"""|\]\((?:[^\s()]|\([^\s()]*+\))*+(?:\s"[^"]*+")?\)|!(?=\[)|\[\^\w+\]:?|(?<=[\p{L}.,])\[\d{1,3}\]|【[^】]{0,60}】|[\[\]]"""
    r"|(?<=\p{L})\((?=\p{Ll}{1,2}\))|(?<=\p{L}\(\p{Ll}{1,2})\)"  # file(s)
    r"|(?<entity>&(?:[a-zA-Z]{2,8}|#\d{1,6}|#x[\da-fA-F]{1,5});)"
    r"|(?<compact>[℃℉\u3380-\u33df\uff03-\uff06\uff0b\uff0d\uff0f\uff1c-\uff1e\uff20\uffe0-\uffe6])"  # ㎏, ％
    r"|(?<minus>(?<![^\s(]|\d[\w%]{0,4}\s)[–➖](?=\p{Sc}?\d)(?![^–]{0,80}\p{L}–))|(?<degree>(?<=\d\s?)[º˚](?=[CF]\b))"
    r"|(?<power>(?<=\d )\*\*(?= \d)|(?<=\d)\*\*(?=\d))|(?<slash>[∕⁄])"
    r"|(?<kept>\*(?:(?=[\d#][\d*]{0,20}#)|(?<=(?i:dial|press|enter|composez|marque|pulse|disque) .)(?=\d++(?!\*))))"
    r"|(?<apostrophe>[’‘ʼ])|(?<hyphen>[‐‑])"
    r"|(?<kept>(?<=\d)\*(?=\d)|(?<=\s)\*(?=[\s.,]|$))|\*++|`++|~~++|\\(?=[^\w\s])"
    r"|(?<![\p{L}\p{M}\d])_++|_++(?![\p{L}\p{M}\d])"
    r"|(?<!\S)(?:[:;]-?[()DP]|<3|:[a-z_]{3,30}:)(?![\p{L}\d])"  # emoticons and emoji names
    r"|[\p{Cf}\p{Cc}\p{Co}\p{Variation_Selector}\u20e3\u0640--[\s\u200c]]++",
    regex.VERSION1,
)
REPLACEMENTS = {"space": " ", "pause": "; ", "apostrophe": "'", "hyphen": "-"}
REPLACEMENTS |= {"minus": "−", "degree": "°", "power": "^", "slash": "/"}


def strip_markup(text: str, offset: int, starts_line: bool) -> tuple[str, list[int]]:
    """Give plain text, and for each of its characters the offset that it came from."""
    marker = LINE_MARKER.match(text) if starts_line else None
    done = marker.end() if marker else 0
    pieces: list[str] = []
    origins: list[int] = []
    for match in MARKUP.finditer(text, done):
        if match.lastgroup == "kept":
            continue
        new = _replacement(match)
        pieces += (text[done : match.start()], new)
        origins += range(offset + done, offset + match.start())
        origins += [offset + match.start()] * len(new)
        done = match.end()
    origins += range(offset + done, offset + len(text))
    return "".join(pieces) + text[done:], origins


def _replacement(match: regex.Match[str]) -> str:
    if match.lastgroup == "compact":
        return unicodedata.normalize("NFKC", match[0]).replace("2", "²").replace("3", "³").replace("∕", "/")
    return html.unescape(match[0]) if match.lastgroup == "entity" else REPLACEMENTS.get(match.lastgroup or "", "")
