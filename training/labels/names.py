"""What a shape's name and attributes say that it is."""

import functools
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal

from crowdzoo.training.labels.marks import Mark

Role = Literal["head", "face", "person", "body", "group", "ignored", "thing", "unknown"]

PARTS: tuple[Role, ...] = ("head", "face", "person", "body")
"""The ways to mark one person, from the best guide to the head to the worst."""
FACE_KEYPOINT = re.compile(r"nose|eye|(^|[^a-z])ear|head", re.IGNORECASE)
CLASS_ATTRIBUTE = re.compile(
    r"(object|class|category|label|type|kind)s?(.?(name|type|class))?|(class|category).?id", re.IGNORECASE
)
IGNORE_ATTRIBUTE = re.compile(r"(is.?)?(ignored?|crowd)", re.IGNORECASE)

_PERSON = (
    r"\w*person(a|ne|en)?s?|peoples?|pedestrians?|human[eo]?s?|(full|whole) ?body|visitors?|spectators?|"
    r"adults?|child(ren)?|kids?|(wo)?m[ae]n|(fe)?males?|boys?|girls?"
)
_PART = r"heads?|faces?|(upper|visible)?bod(y|ies)"
_THING = (
    r"(car|vehicle|truck|bus|van|train|tram|boat|bicycle|bike|motorcycle|motorbike|scooter|stroller|"
    r"animal|dog|cat|bird|horse|cow|sheep|tree|pole|sign|light|lamp|bench|chair|table|door|gate|building|"
    r"crossing|crosswalk|zone|area|roi|background|bag|backpack|luggage|suitcase|umbrella|"
    r"hand|arm|leg|foot|feet|hair|eye|ear|nose|mouth)(e?s)?"
)
_LIKENESS = r"(statue|mannequin|dummy|doll|poster|reflection|shadow|fake|false|like)s?"
_PATTERNS: dict[Role, str] = {  # the first that fits
    "ignored": rf"^(?!{_THING}\b).*\b(ignored?|don ?t ?care|do not care|unsure|uncertain)",
    "thing": (
        rf"^(is )?(no|non|not|without) ?(a |is )?({_PERSON}|{_PART})|{_LIKENESS}|"
        rf"{_THING}( ({_PART}|ignored?|group)\b.*)?$"
    ),
    "group": r"crowds?$|groups?|crowd of",
    "head": r"heads?",
    "face": r"faces?",
    "person": _PERSON,
    "body": _PART,
}
_QUALIFIER = re.compile(r"(?<!^is) (with|without|no|not|on|in|near|behind|riding|carrying|holding) .*")
_ASIDE = re.compile(
    r"(notes?|comments?|description|near|behind|on|in|with|.*[_ ]by|(?!thing).*ing)", re.IGNORECASE
)
_UNSET = re.compile(r"|not_defined|_*undefined_*|_default", re.IGNORECASE)


def plain(label: str) -> str:
    """The same for every way to type a name."""
    return unicodedata.normalize("NFKC", label).casefold().strip()


@functools.lru_cache(maxsize=4096)
def role_of(label: str) -> Role:
    """By whole words, in any of the usual spellings: `not_person`, `notPerson`, `Not a person`."""
    words = " ".join(re.findall(r"[^\W\d_]+", plain(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label[:200]))))
    subject = _QUALIFIER.sub("", words)  # "person on bike" is a person
    for role, pattern in _PATTERNS.items():
        if re.search(rf"\b({pattern})\b", words if role == "ignored" else subject):
            return role
    return "unknown"


def with_attributes(mark: Mark, attributes: Mapping[str, Any]) -> Mark:
    """Attributes can flag a shape as ignored, and name one whose own name says nothing."""
    said = [(key, name) for key, value in attributes.items() for name in _names_in(key, value)]
    if not said:
        return mark
    ignored = mark.ignored or any(role_of(name) == "ignored" for _, name in said)
    if role_of(mark.label) != "unknown":
        return replace(mark, ignored=ignored)
    said = [(key, name) for key, name in said if role_of(name) != "ignored"]
    classes = [name for key, name in said if CLASS_ATTRIBUTE.fullmatch(key)]
    others = [] if mark.label else [name for _, name in said]
    label = _telling(classes) or _telling(others) or mark.label or next(iter(classes + others), "")
    return replace(mark, label=label, ignored=ignored)


def _telling(names: list[str]) -> str:
    """The head of a dog is a dog."""
    return next((name for role in ("thing", "group", *PARTS) for name in names if role_of(name) == role), "")


def _names_in(key: str, value: Any) -> Iterator[str]:
    is_class, text = CLASS_ATTRIBUTE.fullmatch(key), str(value).strip()
    if value is None or _ASIDE.fullmatch(key) or _UNSET.fullmatch(text):
        return
    if isinstance(value, dict | list):  # check boxes
        ticked = (str(name) for name in value if isinstance(value, list) or value[name])
        yield from (name for name in ticked if is_class or role_of(name) != "unknown")
    elif is_class:
        yield text
    elif IGNORE_ATTRIBUTE.fullmatch(key):
        yield from ["ignore"] * (text.lower() in ("true", "yes", "1"))
    elif text.lower() in ("true", "yes"):
        yield from [key] * (role_of(key) != "unknown")
    elif text.lower() in ("false", "no"):
        yield from [f"not {key}"] * (role_of(key) == "person")
    elif re.search(r"[^\W\d_]", text):
        yield text
