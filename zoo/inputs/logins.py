"""Find the login in an address. People type passwords unescaped, so it may hold any character."""

import re
from urllib.parse import quote

SCHEME = r"""(?i)\s*(?:[^=:/?]+=)?['"<]?[a-z]{2,5}(?::[/\\]+|//)"""  # or a mistyped one, or after NAME=
HOST = r"(?:[\w.-]+|\[[\w:.%]+\])(?::\d{1,5})?"
_WHOLE_HOST = re.compile(rf"""(?!\dx\.){HOST}(?=[/?#]|['">]?$)""")  # photo@2x.jpg has no host
_UNMISTAKABLE_HOST = re.compile(r"((\d+\.){3}\d+|localhost|[\w.-]+\.local|\[.*\])(:\d+)?")


def split_login(text: str) -> tuple[str, str, str]:
    """An address's scheme, its user:password@, and the rest. Mistyped addresses are split too."""
    scheme, rest = _split_scheme(text)
    host = _likeliest(_possible_hosts(rest))
    start = host.start() if host else rest.rfind("@") + 1
    return scheme, rest[:start], rest[start:]


def is_host_certain(text: str) -> bool:
    """In john:2024/a@b, either john:2024 or b is the host, and the other may be a piece of a password."""
    rest = _split_scheme(text)[1]
    hosts = _possible_hosts(rest)
    if not (host := _likeliest(hosts)):
        return False
    is_alone = len(hosts) == 1 and not (":" in host[0] and re.search(r"@(?!\dx\.)", rest[host.end() :]))
    return is_alone or bool(_UNMISTAKABLE_HOST.fullmatch(host[0]))


def escaped_readings(address: str) -> list[str]:
    """As FFmpeg takes it. %25 in a password may be an escape or itself, which only the camera can tell."""
    scheme, login, rest = split_login(address)
    logins = [login and quote(login[:-1], safe) + "@" for safe in (":%", ":")]
    return [scheme.lower() + one + rest for one in logins[: 2 if re.search(r"%[\da-fA-F]{2}", login) else 1]]


def _split_scheme(text: str) -> tuple[str, str]:
    end = scheme.end() if (scheme := re.match(SCHEME, text)) else 0
    return text[:end], text[end:]


def _possible_hosts(rest: str) -> list[re.Match[str]]:
    starts = [0, *(at.end() for at in re.finditer("@", rest))]
    return [
        host for start in starts if _may_be_login(rest[:start]) and (host := _WHOLE_HOST.match(rest, start))
    ]


def _may_be_login(text: str) -> bool:
    """Not if a path begins before any password does, or if it holds the address that a relay is to fetch."""
    return not re.match(r"[^:]*[/?#][^:]*$|[^:]*[?=]|.*[=/](rt[sm]ps?|https?)://", text)


def _likeliest(hosts: list[re.Match[str]]) -> re.Match[str] | None:
    unmistakable = [host for host in hosts if _UNMISTAKABLE_HOST.fullmatch(host[0])]
    outside_settings = [host for host in hosts if not re.search(r"[/?].*=", host.string[: host.start()])]
    return next(iter(unmistakable + outside_settings[::-1] + hosts), None)
