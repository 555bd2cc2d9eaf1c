"""Labels in text and CSV files: one head per row."""

import json
import re
from collections import defaultdict
from pathlib import PurePath

from crowdzoo.inputs.picture import SUFFIXES
from crowdzoo.training.labels.marks import ImageLabels, LabelError, Mark, box, sized_point, stated_size
from crowdzoo.training.labels.names import CLASS_ATTRIBUTE, IGNORE_ATTRIBUTE, with_attributes
from crowdzoo.training.labels.rows import NUMBER, Row, as_number, first_rows, split_rows
from crowdzoo.training.labels.via import via_mark

_COLUMN_NAMES = {
    "x": "x cx xc xcenter centerx xcentre centrex posx xpos xcoord col axis1",
    "y": "y cy yc ycenter centery ycentre centrey posy ypos ycoord row axis0",
    "left": "xmin x1 left xtl bboxx bboxleft",
    "top": "ymin y1 top ytl bboxy bboxtop",
    "right": "xmax x2 right xbr",
    "bottom": "ymax y2 bottom ybr",
    "width": "w width",
    "height": "h height",
    "box width": "bboxw bboxwidth boxw boxwidth",
    "box height": "bboxh bboxheight boxh boxheight",
    "image width": "imagewidth imgwidth",
    "image height": "imageheight imgheight",
    "image": "image file filename imagename img path imagepath",
    "via": "regionshapeattributes",
    "via attributes": "regionattributes",
}
_ROLES = {name: role for role, names in _COLUMN_NAMES.items() for name in names.split()}


def read_table(text: str) -> list[ImageLabels]:
    rows = split_rows(text, _is_header)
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
    sizes: dict[str | None, tuple[float, float] | None] = {}
    for line, cells in rows:
        if len(cells) > len(roles) or (header is None and len(cells) < len(roles)):
            raise LabelError(f"line {line} has {len(cells)} columns, where {len(roles)} are expected")
        row = dict(zip(roles, cells, strict=False))
        if row.get("image") == "":
            raise LabelError(f"line {line} names no image")
        image = row.get("image")
        marks[image].extend(_marks(roles, row, line))
        if row.get("image width") and row.get("image height"):
            width, height = (as_number(row[role], line, role) for role in ("image width", "image height"))
            # Beside a box's corners, width and height may be the box's own.
            if not row.get("right") or width >= as_number(row["right"], line, "right"):
                sizes[image] = stated_size(width, height)
    return [ImageLabels(image, found, sizes.get(image)) for image, found in marks.items()]


def names_images(text: str) -> bool:
    """Whether a table that is not named after an image holds the labels of several."""
    return any(map(_names_an_image, first_rows(text, _is_header)))


def _names_an_image(row: Row) -> bool:
    cells = row[1]
    if _is_header(cells):
        return "image" in _roles(cells)
    return any(map(_is_image, cells)) and bool(_headerless_roles([row]))


def _marks(roles: list[str], row: dict[str, str], line: int) -> list[Mark]:
    if "via" in roles:
        shape = json.loads(row.get("via") or "{}")
        return [via_mark(shape, json.loads(row.get("via attributes") or "{}"), {})] if shape else []
    if "image" in roles and not any(row.get(role) for role in ("x", "y", "left", "top")):
        return []  # an image listed with nobody in it
    attributes = {role: cell for role, cell in row.items() if _is_attribute(role)}
    return [with_attributes(_shape(roles, row, line), attributes)]


def _shape(roles: list[str], row: dict[str, str], line: int) -> Mark:
    def numbers(*wanted: str) -> list[float]:
        return [as_number(row.get(role, ""), line, role) for role in wanted]

    if "head width" in roles:
        x, y, width, height = numbers("x", "y", "head width", "head height")
        return sized_point(x, y, width, height, "")
    if "box width" in roles:
        left, top, width, height = numbers("left", "top", "box width", "box height")
        return box(left, top, width, height, "")
    if "x" in roles:
        return Mark("point", numbers("x", "y"))
    left, top, right, bottom = numbers("left", "top", "right", "bottom")
    return box(left, top, right - left, bottom - top, "")


def _is_attribute(name: str) -> bool:
    return bool(CLASS_ATTRIBUTE.fullmatch(name) or IGNORE_ATTRIBUTE.fullmatch(name))


def _named_roles(header: list[str]) -> list[str]:
    names = [re.sub(r"\(.*\)|\[.*]|[^a-z0-9]", "", cell[:100].lower()) for cell in header]
    roles = [_ROLES.get(name, name if _is_attribute(name) else "") for name in names]
    for role in set(filter(None, roles)):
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
    has_sides = {"width", "height"} <= set(roles)
    if "left" not in roles and (has_sides or "box width" in roles):
        raise LabelError(
            "with width and height, x and y could be a centre or a corner. Keep only x,y for head centres, "
            "or name the columns left,top,width,height"
        )
    if not has_sides or ("right" in roles and ("image" not in roles or "image width" in roles)):
        return roles
    whose = "image" if "right" in roles or "box width" in roles else "box"
    return [f"{whose} {role}" if role in ("width", "height") else role for role in roles]


def _is_image(cell: str) -> bool:
    return PurePath(cell).suffix.lower() in SUFFIXES


def _headerless_roles(rows: list[Row]) -> list[str]:
    """Empty unless the columns are those of a known format."""
    cells = rows[0][1]
    shape = "".join("i" if _is_image(cell) else "n" if NUMBER.fullmatch(cell) else "t" for cell in cells)
    if shape == "nnnnnn" and all(row[4:5] in (["1"], ["2"], ["3"]) for _, row in rows):
        return ["x", "y", "head width", "head height", "", ""]  # JHU-Crowd++, then occlusion and blur
    if re.fullmatch("[nt]nninn", shape):  # makesense.ai
        return ["label", "x", "y", "image", "image width", "image height"]
    if re.fullmatch("[nt]nnnninn", shape):
        return ["label", "left", "top", "box width", "box height", "image", "image width", "image height"]
    if shape.replace("i", "").replace("t", "") == "nn" and "nn" in shape and len(shape) <= 4:
        axes = iter("xy")
        return [next(axes) if kind == "n" else "image" if kind == "i" else "label" for kind in shape]
    return []
