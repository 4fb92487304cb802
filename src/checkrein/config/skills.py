"""Skills: instructions in files, put ahead of the system prompt."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .._base.errors import SetupError
from .._base.files import as_text, read_limited

_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)

StrPath = str | os.PathLike[str]
SkillPaths = Mapping[str, StrPath] | Sequence[StrPath]


class Skill(NamedTuple):
    name: str
    text: str
    file: Path
    folder: Path | None = None
    """An Agent Skills folder, whose other files the skill may refer to."""


def load_skills(given: SkillPaths) -> list[Skill]:
    """Each path is a file, a folder with a SKILL.md, or a folder of such folders."""
    if isinstance(given, str | os.PathLike):
        given = [given]
    skills = []
    for key, written in given.items() if isinstance(given, Mapping) else enumerate(given):
        try:
            files = _skill_files(Path(written).expanduser().absolute())
            found = [_read(file, (status := file.stat()).st_mtime_ns, status.st_size) for file in files]
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            words = f"Cannot use the skill {written}: {str(reason).rstrip('.')}."
            raise SetupError(words, setting=("skills", key)) from None
        skills += [found[0]._replace(name=key)] if isinstance(key, str) and len(found) == 1 else found
    return skills


def skills_prompt(skills: Sequence[Skill], *, can_read_files: bool) -> list[str]:
    return [
        f"# Skill: {skill.name}\n\n{skill.text}"
        + (f"\n\nThis skill's files are in {skill.folder}." if skill.folder and can_read_files else "")
        for skill in skills
    ]


def _skill_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    for pattern in ("*", "*/*"):
        if found := sorted(file for file in path.glob(pattern) if _is_agent_skill(file)):
            return found
    raise ValueError("the folder has no SKILL.md")


def _is_agent_skill(file: Path) -> bool:
    return file.name.lower() == "skill.md"


@functools.lru_cache(maxsize=256)
def _read(file: Path, modified: int, size: int) -> Skill:
    """Cached until the file changes."""
    text = as_text(read_limited(file), "it").replace("\r", "\n")
    if not text.strip() or "\0" in text:
        raise ValueError("it is empty, or not UTF-8 text")
    if not _is_agent_skill(file):
        return Skill(file.stem, text.rstrip(), file)
    found = _FRONT_MATTER.match(text)
    about = _front_matter(file, "\n" * text.count("\n", 0, found.start(1)) + found[1]) if found else {}
    body = "\n\n".join(
        filter(None, [about.get("description", "").strip(), text[found.end() if found else 0 :].strip()])
    )
    return Skill(about.get("name") or file.parent.name, body, file, file.parent)


def _front_matter(file: Path, text: str) -> dict[str, str]:
    from .yaml_document import Document  # Few programs need the YAML parser.

    data = Document(file, text.encode()).data or {}
    if not isinstance(data, dict):
        raise ValueError("its front matter should hold `name` and `description`")
    return {key.lower(): value for key, value in data.items() if isinstance(value, str)}
