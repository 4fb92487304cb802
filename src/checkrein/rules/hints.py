"""What to write in CEL in place of what people bring from Python, SQL and word processors."""

import re

_HINTS = {
    r"[\u2018\u2019\u201c\u201d]": "Type straight quotes (' or \") in place of curly ones.",
    r"\u00a0": "It has a no-break space, as in text copied from a web page. Type a plain space.",
    r"[^\W\x00-\x7f]": "Letters outside ASCII go in quotes, also in a name, as in args['größe'].",
    r"\{\{": "Write the condition alone, with no {{ }} around it.",
    r"(?i)\bnot\s+in\b": "Write !(a in b) in place of `a not in b`.",
    r"(?i)\bis\b": "Write == or != in place of `is`, as in args.note != null.",
    r"(?i)\band\b|(?<!&)&(?!&)": "Write && for `and`.",
    r"(?i)\bor\b|(?<!\|)\|(?!\|)": "Write || for `or`.",
    r"(?i)\bnot\b": "Write ! for `not`, and in YAML put the condition in quotes.",
    r"=>|=<|[\u2264\u2265]": "Write >= or <= to compare.",
    r"<>|!==|\u2260": "Write != to compare.",
    r"(?<![=!<>])=(?![=<>])|===": "Write == to compare.",
    r"\bin\s*\(": "A list goes in square brackets, as in ['a', 'b'].",
    r"\d[,_]\d{3}\b|[$\u20ac\u00a3]\s*\d|\d\s*[$\u20ac\u00a3]": "Write numbers with no separator or sign: 1000.50.",
    r"\b(True|TRUE|False|FALSE)\b": "Write true and false in lower case.",
    r"\b(None|NULL|nil|undefined)\b": "Write null for no value.",
    r"\blen\(|\.length\b": "Write size(x) for a length.",
    r"(?i)^\s*(always|yes|)\s*$": "For a rule that always applies, leave `when` out.",
}


def hints_for(code: str) -> str:
    """A sentence for each habit that shows in a condition, with a leading space. `code` has its strings emptied."""
    code = re.sub(r"(?<=\w\.)\w+", lambda name: name[0] if name[0] == "length" else "_", code, flags=re.ASCII)
    return "".join(f" {hint}" for habit, hint in _HINTS.items() if re.search(habit, code))
