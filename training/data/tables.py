"""Labels in text and CSV files: one head per row."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import PurePath

from crowdzoo.images import SUFFIXES
from crowdzoo.training.data.marks import ImageLabels, LabelError, Mark
from crowdzoo.training.data.tools import via_mark

Row = tuple[int, list[str]]  # line number, cells

_COLUMN_NAMES = {
    "x": "x cx xc xcenter centerx xcentre centrex posx xpos xcoord col axis1",
    "y": "y cy yc ycenter centery ycentre centrey posy ypos ycoord row axis0",
    "left": "xmin x1 left xtl",
    "top": "ymin y1 top ytl",
    "right": "xmax x2 right xbr",
    "bottom": "ymax y2 bottom ybr",
    "width": "w width",
    "height": "h height",
    "image": "image file filename imagename img path imagepath",
    "label": "label class category labelname",
    "via": "regionshapeattributes",
    "via attributes": "regionattributes",
}
_ROLES = {name: role for role, names in _COLUMN_NAMES.items() for name in names.split()}
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?]|#*[,;\t])")  # but not a spreadsheet's #N/A, #REF! or ####
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


def read_table(text: str) -> list[ImageLabels]:
    rows = _rows(text)
    if len(rows) > 1 and rows[0][1] in (["0", "1"], ["", "0", "1"]):  # pandas' names for unnamed columns
        rows[0][1][-2:] = "x", "y"
    header = next((index for index, (_, cells) in enumerate(rows[:10]) if _is_header(cells)), None)
    if header is not None:
        roles, rows = _roles(rows[header][1]), rows[header + 1 :]
    elif rows and not (roles := _headerless_roles(rows)):
        line, cells = rows[0]
        raise LabelError(
            f"cannot tell which columns of line {line} ({' | '.join(cells)[:80]}) are x and y. "
            "Add a header line such as x,y or xmin,ymin,xmax,ymax"
        )
    if not rows:
        return [ImageLabels(None, [])]

    marks: dict[str | None, list[Mark]] = defaultdict(list)
    sizes: dict[str | None, tuple[float, float]] = {}
    for line, cells in rows:
        if len(cells) > len(roles) or (header is None and len(cells) < len(roles)):
            raise LabelError(f"line {line} has {len(cells)} columns, where {len(roles)} are expected")
        row = dict(zip(roles, cells, strict=False))

        def number(role: str, row: dict[str, str] = row, line: int = line) -> float:
            if not _NUMBER.fullmatch(row.get(role, "")):
                raise LabelError(f"line {line}: {role} is {row.get(role, '')!r}, which is not a number")
            return float(row[role].replace(",", "."))

        if row.get("image") == "":
            raise LabelError(f"line {line} names no image")
        image = row.get("image")
        marks[image].extend(_marks(roles, row, number))
        if "image width" in row and ("right" not in row or number("image width") >= number("right")):
            sizes[image] = number("image width"), number("image height")
        elif "box width" in row and "left" not in row:
            sizes[image] = 1, 1
    return [ImageLabels(image, found, sizes.get(image)) for image, found in marks.items()]


def names_images(text: str) -> bool:
    """Whether a table that is not named after an image holds the labels of several."""
    rows = _rows(text[:20_000].rpartition("\n")[0] or text)[:10]
    return any(map(_names_an_image, rows))


def _names_an_image(row: Row) -> bool:
    cells = row[1]
    if _is_header(cells):
        return "image" in _roles(cells)
    return any(map(_is_image, cells)) and bool(_headerless_roles([row]))


def _marks(roles: list[str], row: dict[str, str], number: Callable[[str], float]) -> list[Mark]:
    label = row.get("label", "")
    if "via" in roles:
        shape = json.loads(row.get("via") or "{}")
        return [via_mark(shape, json.loads(row.get("via attributes") or "{}"))] if shape else []
    if "image" in roles and not any(row.get(role) for role in ("x", "y", "left", "top")):
        return []  # an image listed with nobody in it
    if "box width" in roles:
        width, height = number("box width"), number("box height")
        left = number("left") if "left" in roles else number("x") - width / 2
        top = number("top") if "top" in roles else number("y") - height / 2
        return [Mark("box", (left, top, left + width, top + height), label)]
    if "x" in roles:
        return [Mark("point", (number("x"), number("y")), label)]
    return [Mark("box", [number(role) for role in ("left", "top", "right", "bottom")], label)]


def _rows(text: str) -> list[Row]:
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip(' \t,;|"\x1a')]
    last = next((line for _, line in reversed(lines) if not _COMMENT.match(line)), "")
    outside_quotes = re.sub(r'"[^"]*"', "_", last).strip(" ")
    delimiter = next((mark for mark in "\t;|," if mark in outside_quotes), " ")
    if re.fullmatch(r"\d+,\d+( +\d+,\d+)+", outside_quotes):
        delimiter = " "  # those commas are decimal
    rows = []
    for number, line in lines:
        is_comment = _COMMENT.match(line)
        bare = line.lstrip("# ") if is_comment else line
        bare = " ".join(bare.split()) if delimiter == " " else bare
        cells = [
            cell.strip() for cell in next(csv.reader([bare], delimiter=delimiter, skipinitialspace=True))
        ]
        while cells and not cells[-1]:
            cells.pop()
        if not is_comment or _is_header(cells):
            rows.append((number, cells))
    return rows


def _named_roles(header: list[str]) -> list[str]:
    names = [re.sub(r"\(.*\)|\[.*]|[^a-z0-9]", "", cell.lower()) for cell in header]
    roles = [_ROLES.get(name, "") for name in names]
    for role in filter(None, roles):
        if roles.count(role) > 1 and role in names:  # "x" beats "col", and "image" beats "path"
            roles = [
                role if name == role else other * (other != role)
                for name, other in zip(names, roles, strict=True)
            ]
    return roles


def _is_header(cells: list[str]) -> bool:
    roles = set(_named_roles(cells))
    return {"x", "y"} <= roles or {"left", "top"} <= roles or "via" in roles


def _roles(header: list[str]) -> list[str]:
    roles = _named_roles(header)
    if repeated := [role for role in ("x", "y", "left", "top", "image") if roles.count(role) > 1]:
        raise LabelError(f"more than one column could be {repeated[0]}: {', '.join(header)}")
    if "width" not in roles or "height" not in roles:
        return roles
    if "right" in roles and "image" not in roles:
        return roles
    if "left" in roles:
        whose = "image" if "right" in roles else "box"
        return [f"{whose} {role}" if role in ("width", "height") else role for role in roles]
    raise LabelError(
        "with width and height, x and y could be a centre or a corner. Keep only x,y for head centres, "
        "or name the columns left,top,width,height"
    )


def _is_image(cell: str) -> bool:
    return PurePath(cell).suffix.lower() in SUFFIXES


def _headerless_roles(rows: list[Row]) -> list[str]:
    """Empty unless the columns are those of a known format."""
    cells = rows[0][1]
    shape = "".join("i" if _is_image(cell) else "n" if _NUMBER.fullmatch(cell) else "t" for cell in cells)
    if shape == "nnnnn" and all(
        re.fullmatch(r"\d+( (0|1|0?\.\d+|1\.0+)){4}", " ".join(row)) for _, row in rows
    ):
        return ["label", "x", "y", "box width", "box height"]  # YOLO
    if shape == "nnnnnn" and all(row[4:5] in (["1"], ["2"], ["3"]) for _, row in rows):
        return ["x", "y", "", "", "", ""]  # JHU-Crowd++: width, height, occlusion, blur
    if re.fullmatch("[nt]nninn", shape):  # makesense.ai
        return ["label", "x", "y", "image", "image width", "image height"]
    if re.fullmatch("[nt]nnnninn", shape):
        return ["label", "left", "top", "box width", "box height", "image", "image width", "image height"]
    if shape.replace("i", "").replace("t", "") == "nn" and "nn" in shape and len(shape) <= 4:
        axes = iter("xy")
        return [next(axes) if kind == "n" else "image" if kind == "i" else "label" for kind in shape]
    return []
