"""Lists in the cells of a text file, as JSON, Python, NumPy and pandas spell them."""

import ast
import json
import re
import warnings
from typing import Any

from contrastive.data.tables.sheet import MAX_NESTING, is_too_deep

# Every repeat is possessive, so that no cell makes the pattern go back over what it has read.
TOKEN = re.compile(
    r"""\s*+(?:
      (?P<number>[-+]?+(?:(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+|(?i:nan|inf(?:inity)?+))
        (?![\w.+-]))
    | (?P<comma>[,;])
    | (?P<string>u?+(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"))
    | (?P<open>[\[({])
    | (?P<close>[\])}])
    | (?P<call>(?:(?:np|numpy)\.\w++|array|tensor|list)\()
    | (?P<keyword>(?:dtype|device|shape|grad_fn|requires_grad)=(?:\([\d, ]*+\)|[^,()]++))
    | (?P<constant>None|null|<NA>|[Tt]rue|[Ff]alse|np\.(?:True_|False_|nan))
    | (?P<gap>\.\.\.|…)
    )""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
START = re.compile(r"[\[({]|(?:(?:np|numpy)\.)?(?:array|tensor|list)\(\[")
CLOSING = {"[": "]", "{": "}"}
DECIMAL_COMMA = re.compile(r"[-+]?+\d++,\d++(?:[eE][-+]?+\d++)?+")
WHOLE_NUMBER = re.compile(r"[-+]?+\d++")
AMBIGUOUS_COMMAS = "has commas that could part numbers or mark decimals (write [1.5, 2.5])"
TOO_DEEP = f"holds lists nested more than {MAX_NESTING} deep"
SHORTENED = "holds a list that was shortened when it was written (save it as JSON or Parquet)"


def parse_list(cell: Any) -> list[Any] | None:
    """The list that a cell is or spells, or None. It takes time linear in the cell's length.

    `["a", "b"]`, `['a' 'b']`, `('a', 'b')`, `[2 3]`, `[0,5; 1,5]` and `[np.float32(0.5)]` are
    lists. Bare words are not: `[deleted]` is a text.
    The message of a `ValueError` completes "The cell ...".
    """
    if not isinstance(cell, str):
        return cell if isinstance(cell, list) else None
    if not START.match(text := cell.strip()):
        return None
    text = _with_decimal_points(text)
    if not text.startswith("["):
        items = _printed_list(text)
        is_aside = text.startswith("(") and items and len(items) == 1 and text[-2] != ","
        return None if is_aside else items  # such as (5), or ("quoted")
    try:
        items = json.loads(text)
    except (ValueError, RecursionError):
        return _printed_list(text)
    if is_too_deep(items, text):
        raise ValueError(TOO_DEEP)
    return items


def list_in(cell: Any) -> list[Any] | None:
    """As `parse_list`, to look at a column: a list that cannot be trusted counts as none."""
    try:
        return parse_list(cell)
    except ValueError:
        return None


def _with_decimal_points(text: str) -> str:
    """`[0,49; 0,58]` as `[0.49;0.58]`. Where nothing but a space tells commas apart, a refusal."""
    if not re.search(r"\d,\d", text) or not re.search(r"[; ]", text):
        return text
    inner = text[1:-1]
    items = [item.strip() for item in inner.split(";" if ";" in inner else ", ")]
    decimals = sum(bool(DECIMAL_COMMA.fullmatch(item)) for item in items)
    if decimals + sum(bool(WHOLE_NUMBER.fullmatch(item)) for item in items) < len(items):
        if ";" in inner and re.fullmatch(r"[-+\d\s.,;eE]++", inner):  # such as [1.234,5; 6]
            raise ValueError(AMBIGUOUS_COMMAS)
        return text
    if ";" in inner:
        return text[0] + ";".join(items).replace(",", ".") + text[-1]
    if len(items) > 1:
        raise ValueError(AMBIGUOUS_COMMAS)
    return text


def _printed_list(text: str) -> list[Any] | None:
    """Not `ast.literal_eval`, which joins NumPy's `['a' 'b']` into one string."""
    stack: list[tuple[str, list[Any]]] = [("", [])]  # what opened each level, and its items
    separators: set[bool] = set()  # for each item after a first: whether a comma came before it
    position, previous, values, has_gap = 0, "open", 0, False
    while position < len(text):
        if not (token := TOKEN.match(text, position)) or (position and len(stack) == 1):
            if text.startswith("[{'") and text.endswith("}]"):
                raise ValueError("holds a list of Python dicts (write the items themselves)")
            return None
        kind, position = str(token.lastgroup), token.end()
        word, items = token[kind], stack[-1][1]
        if kind == "comma":
            if previous in ("open", "call", "comma"):
                return None
        elif kind == "close":
            opening = stack.pop()[0]
            if CLOSING.get(opening, ")") != word or (len(opening) > 1 and len(items) != 1):
                return None
            stack[-1][1].append(items[0] if len(opening) > 1 else items)
        elif kind == "gap":
            has_gap = True
        elif kind != "keyword":
            if items and len(stack) == 2:  # NumPy prints inner lists with commas
                separators.add(previous == "comma")
            if kind in ("open", "call"):
                stack.append((word, []))
            else:
                items.append(_value(kind, word))
                values += 1
        if len(stack) > MAX_NESTING + 1:
            raise ValueError(TOO_DEEP)
        previous = kind
    if has_gap or len(stack) > 1:
        if values > 1:
            raise ValueError(SHORTENED)
        return None  # such as the [...] of a quotation
    if len(separators) > 1:
        raise ValueError("parts its items by commas and by spaces (write them like [1.5, 2.5])")
    found: list[Any] = stack[0][1][0]
    return found


def _value(kind: str, word: str) -> Any:
    if kind == "constant":
        return {"true": True, "false": False}.get(word.lower().removeprefix("np.").rstrip("_"))
    if kind == "number":
        if not (digits := word.lstrip("+-")).isdigit():
            return float(word)
        is_id = len(digits) > 100 or (len(digits) > 1 and digits[0] == "0")  # such as 007
        return word if is_id else int(word)
    if "\\" not in word:
        return word.removeprefix("u")[1:-1]
    try:
        with warnings.catch_warnings(action="ignore"):  # about escapes that Python does not know
            return ast.literal_eval(word)
    except (ValueError, SyntaxError):
        raise ValueError("holds a list with a stray backslash (write it as JSON)") from None
