"""What the model is told about how to finish."""

from .completion import Completion

_WORDS = {
    "en": {
        "must": "When the task is done, call `{tool}` with your result. A reply in plain text does not finish it.",
        "may": "When the task is done, call `{tool}` with your result.",
        "confidence": "Give your honest confidence, from 0 to 1; the aim is {threshold:g} or more.",
        "pattern": "When the task is done, and not before, your reply must {patterns}.",
        "contains": "contain `{}`",
        "exact": "be exactly `{}`",
        "regex": "match the regular expression `{}`",
        "or": " or ",
        "detailed": "First do all that the task needs and check it against the request. Finish once, with the whole "
        "result, and not in the same turn as other calls.",
    },
    "fr": {
        "must": "Une fois la tâche accomplie, appelle `{tool}` avec ton résultat. Un simple texte ne la termine pas.",
        "may": "Une fois la tâche accomplie, appelle `{tool}` avec ton résultat.",
        "confidence": "Indique honnêtement ta confiance, de 0 à 1 ; l'objectif est d'au moins {threshold:g}.",
        "pattern": "Une fois la tâche accomplie, et pas avant, ta réponse doit {patterns}.",
        "contains": "contenir `{}`",
        "exact": "être exactement `{}`",
        "regex": "correspondre à l'expression régulière `{}`",
        "or": " ou ",
        "detailed": "Fais d'abord tout ce que la tâche demande et vérifie-le. Termine une seule fois, avec le résultat "
        "entier, et pas dans le même tour que d'autres appels.",
    },
}


def how_to_finish(completion: Completion, tool: str | None) -> str:
    """Empty when the model needs no telling."""
    words = _WORDS[completion.instruction.lang]
    sentences = []
    if completion.patterns:
        options = words["or"].join(words[pattern.type].format(pattern.value) for pattern in completion.patterns)
        sentences.append(words["pattern"].format(patterns=options))
    if tool:
        sentences.append(words["must" if completion.mode == "explicit" else "may"].format(tool=tool))
    if completion.confidence:
        sentences.append(words["confidence"].format(threshold=completion.confidence.threshold))
    if completion.instruction.tone == "detailed":
        sentences.append(words["detailed"])
    return " ".join(sentences)
