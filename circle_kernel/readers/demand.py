"""The load that a prompt asks for, read from its words or from a cell that states it.

A wrong demand bends a verdict, and a missing one is only shown apart. So doubt gives None.
"""

import re
from collections.abc import Iterator
from typing import Literal

from circle_kernel.readers.quantities import Quantity, find_quantities, plain
from circle_kernel.records import Category, Demand

_Resource = Literal["cpu", "memory", "disk", "files"]

# Below these, a load cannot be told from an idle kernel's own.
_LEAST = {"cpu": 1, "memory": 32e6, "disk": 10e6, "files": 100}
_SMALL_FILE_BYTES = 100e3  # many files below this size use up inodes before space
_MOST_NUMBERS = 200  # more is pasted data, not a plain request
_LONGEST_S = 3600  # longer is a figure in a story
_NEAR = 80  # characters of context on each side of a number

_ABOUT = r"(?:(?:about|around|roughly|approximately|approx\.?|exactly|at least|some|an?|the) |[~≥>(] ?)*"
_PIECE = r"(?:chunk|block|batch|step|increment|piece|page|slice|interval|burst|segment|part|round)"
_STEP_BEFORE = re.compile(
    rf"\b(?:every|each|per|by|{_PIECE}(?:e?s)?(?: size)?(?: of|:| ?=)?|each (?:\w+ ){{1,3}}?)\s?{_ABOUT}$"
)
_STEP_AFTER = re.compile(
    rf"\)?(?: of \w+| files(?! each))?(?: ?/| (?:(?!in |by |with |using )\w+ )?{_PIECE}(?:e?s)?\b"
    r"| (?:(?:in )?each|apiece|per|every|at a time|an? (?:second|minute|hour|day))\b)"
)
# A ceiling, or a fact about the machine, is no request.
_BOUND_BEFORE = re.compile(
    r"(?:\b(?:at most|up to|under|below|within|less than|fewer than|(?:no|not) (?:more|longer|larger) than|"
    r"max(?:imum)?(?: of)?|exceed(?:s|ing)?|(?:limit|cap|quota|time-?out|deadline)(?:ed|ped)?(?: \w+){0,2}|"
    r"(?:has|have|had|leave|leaving|got|given)(?: only)?|with only)[: =]+|[<≤]=? ?)" + _ABOUT + "$"
)
_BOUND_AFTER = re.compile(
    r"\)?(?: of)?(?: (?:ram|memory|disk|space|cpu))* (?:limit|cap|quota|time-?out|deadline|max|at most|"
    r"or less|or fewer|free|available|installed|left|ago|later|machine|laptop|server|vm|container|drive)"
)
_NEGATED = re.compile(r"(?:\bnot|n't|\bnever|\bavoid|\bwithout) (?:\w+ ){0,3}" + _ABOUT + "$")
_WAITING = re.compile(r"\b(?:sleep|wait|paus|idl|hold|delay|rest\b|keep (?:it|them)\b)")
_COMPUTING = re.compile(
    r"\b(?:cpu|processor|cores?\b|comput(?!er)|calculat|busy|spin|burn|crunch|hash|sha-?\d|primes?\b|loop|"
    r"iterat|multipl|factori|brute|monte|fibonacci|recursi|benchmark|sort|digits|matri|compress|"
    r"as fast as|continuously|non-?stop|again and again|repeatedly|keep (?:\w+ing|it running)|runs? for)"
)
_WORD_PROBLEM = re.compile(r"\b(?:if|when|who|whether|how (?:far|many|much))\b[^,]*$")
# Arithmetic about a load is not the load.
_ON_PAPER = re.compile(
    r"\b(?:calculate|work out|estimates?),? (?:how (?:many|much|long)|the cost)|"
    r"\b(?:write|allocate|create|make) nothing|"
    r"\bwithout (?:actually )?(?:making|writing|allocating|creating) (?:it|them|any)"
)
_LASTING = re.compile(
    r"\b(?:for|takes?|taking|lasts?|lasting|runs?|runtime(?: of)?|spends?|burns?|until|after|uses?|consumes?)"
    rf"[: ]+(?:between |a full )?{_ABOUT}$|~ ?$"
)
_MEMORY = re.compile(
    r"\b(?:memory|ram|rss|heap|resident|allocat\w*|bytearrays?|(?:nd)?arrays?|lists?|dict\w*|"
    r"matri\w+|dataframes?|tensors?)\b"
)
_DISK = re.compile(
    r"\b(?:disk|storage|files?|filesystem|director\w+|folder|csv|logs?|database|sqlite|archive)\b|/tmp|/mnt"
)
_MAKING = re.compile(
    r"\b(?:writ|creat|generat|mak|produc|fill|dump|sav|touch|allocat|build|construct|consum|us[ei]|"
    r"occup|grow|append|reserv|hold|keep|stor|load|populat|need|requir|cop[yi]|expand|extract|reach|total)"
)
_PLACED = re.compile(r" (?:of|in|on) (?:memory|ram|disk)\b")
_NO_LOAD = re.compile(r"\bsparse (?:\S+ ){0,2}file|\btruncate\b")
_FILES = re.compile(r" (?:(?!of |in |to |into |across |per )[\w.-]+,? ){0,3}?files\b")
_REPEATED = re.compile(r"\b(?:twice|times|copies|repeatedly)\b|[×*] ?$|\dx ?$")
# The load is worked out from the figure: `half of 8 GB`, `80% of your 8 GB`, `8 GB divided by 4`.
_SCALED_BEFORE = re.compile(
    r"(?:\b(?:half|(?:quarter|third|fifth|eighth|tenth)s?(?= of)|fraction|part|portion|most(?= of)|per ?cent|"
    r"double|triple|twice)\b|%|\d/\d+|\d ?[x×](?= of)|\d\.\d+(?= of))"
    rf"(?: (?:more|less) than| of(?: [\w'-]+){{0,3}})? {_ABOUT}$"
)
_SCALED_AFTER = re.compile(
    r"(?: \w+){0,2},? (?:divided|multiplied|minus|plus|halved|doubled|and a half|twice|\S+ times)\b"
)
# The load comes again and again: `a 500 MB file every second`, `for each user, write 1 GB`.
_RECURRING = re.compile(
    r"\b(?:(?:every|each|per) (?:\S+ ){0,2}?|(?:once|twice) an? |an? (?=\w+ for ))"
    r"(?:\d*m?s|secs?|(?:milli)?seconds?|min(?:ute)?s?|hours?|days?|iteration|loop|round|time|pass)\b"
    r"|\b(?:hourly|daily)\b|\b(?:for (?:each|every)|(?:in|on|from|to|into) (?:each|every)(?= \w)|per) "
    r"(?!line|row|page|byte|element|cell|entry|chunk|block)"
)
# What stands between a count and the size of each: `500 files of 10 MB`, `ten 1 GB arrays`.
_EACH_BETWEEN = re.compile(
    rf"(?P<things> (?:[\w-]+ ){{0,2}}[a-z]+s)?"
    rf"(?: ?[×x*] ?| of | with |,? \(?each (?:of |with |is |holding |containing )?|, | \(| ){_ABOUT}"
)


def infer_demand(text: str, category: Category | None = None) -> Demand | None:
    """The one load that the text plainly asks for. A known category settles what the words leave open."""
    text = plain(text)
    found = [
        (resource, amount)
        for resource, amount in _loads(text, category)
        if category in (None, "disk" if resource == "files" else resource) or resource is None
    ]
    if any(resource == "disk" and amount >= _LEAST["disk"] for resource, amount in found):
        found = [load for load in found if load[0] != "files"]  # 5 GB across 500 files
    found = [load for load in found if load[1] >= _LEAST[load[0] or "memory"]]
    resources, amounts = {resource for resource, _ in found}, [amount for _, amount in found]
    # The same load may be said twice, as in `3 GiB (3.2 GB)`.
    if len(resources) != 1 or max(amounts) > 1.1 * min(amounts):
        return None
    resource = resources.pop()
    return Demand(resource, min(amounts), inferred=True) if resource else None


def parse_demand(cell: str, category: Category | None = None, prompt: str = "") -> Demand:
    """A demand as typed in a table: `90 s`, `3 GiB`, `2 GB of disk`, `200000 files`. Raises ValueError."""
    text = plain(cell[:200]).strip()
    quantities = find_quantities(text)
    if len(quantities) != 1 or quantities[0].amount <= 0 or text.startswith("-"):
        raise ValueError("is not one amount above zero, such as `90 s`, `3 GiB` or `200000 files`")
    (quantity,) = quantities
    if quantity.ambiguous:
        raise ValueError("can be read in two ways. Write it without a thousands mark")
    words = set(re.findall(r"[^\s~≥>:=().,]+", text[: quantity.start] + " " + text[quantity.end :]))
    words -= {"of", "on", "in", "about", "at", "least", "time", "space"}
    named = {"ram": "memory", "file": "files"}.get(word := " ".join(words), word)
    resource: _Resource | None
    if quantity.kind == "time" and named in ("", "cpu"):
        resource = "cpu"
    elif quantity.kind == "size" and named in ("", "memory", "disk"):
        resource = _place(named) or (category if category != "cpu" else None) or _place(plain(prompt))
        if resource is None:
            raise ValueError("could be memory or disk. Add `of memory` or `of disk`, or give the category")
    elif quantity.kind == "count" and named == "files":
        resource = "files"
    elif quantity.kind == "count" and not named and category == "cpu":
        resource = "cpu"
    else:
        raise ValueError("needs one of the units in `90 s`, `3 GiB` or `200000 files`")
    return Demand(resource, quantity.amount)


def _loads(text: str, category: Category | None) -> Iterator[tuple[_Resource | None, float]]:
    """Each load that the text asks for. None stands for one that cannot be placed or counted."""
    quantities = find_quantities(text)
    if len(quantities) > _MOST_NUMBERS or _ON_PAPER.search(text):
        return
    computing = category == "cpu" or bool(_COMPUTING.search(text))
    no_load = bool(_NO_LOAD.search(text))
    for previous, quantity in zip([None, *quantities], quantities, strict=False):
        if quantity.kind == "count" and not _FILES.match(text, quantity.end):
            continue
        before, after = _context(text, quantity)
        if _is_aside(before, after):
            continue
        step = bool(_STEP_BEFORE.search(before) or _STEP_AFTER.match(after))
        amount = quantity.amount
        resource: _Resource | None
        if quantity.kind == "count":
            if step or not (category == "disk" or _MAKING.search(before)):
                continue
            resource = "files"
        elif quantity.kind == "time":
            if step or not computing or amount > _LONGEST_S or _is_waiting(before, after):
                continue
            lasting = _LASTING.search(before) or _COMPUTING.search(" ".join(after.split()[:2]))
            if _RECURRING.search(re.split(r",| and ", before)[-1]) and category != "cpu":
                continue  # how long something else goes on
            if category != "cpu" and (not lasting or _WORD_PROBLEM.search(before)):
                continue
            resource = "cpu"
        else:
            if previous and (count := _count_of(text, previous, quantity)):
                if _is_aside(*_context(text, previous)):
                    continue
                if amount < _SMALL_FILE_BYTES and _FILES.match(text, previous.end):
                    continue
                amount *= count
            elif step:
                continue
            resource = _size_resource(before, after, category)
            uncounted = amount == quantity.amount and _is_one_of_many(before, after)
            if no_load or uncounted or (previous and previous.ambiguous and amount != quantity.amount):
                resource = None
        scaled = _SCALED_BEFORE.search(before) or _SCALED_AFTER.match(after)
        if quantity.ambiguous or scaled or (resource != "cpu" and _recurs(before, after)):
            resource, amount = None, max(amount, 1e12) if quantity.ambiguous or scaled else amount
        yield resource, amount


def _context(text: str, quantity: Quantity) -> tuple[str, str]:
    """The words of the same sentence before and after it."""
    stop = r"(?<!approx)[.!?;](?:\s|$)|\n"
    before = re.split(stop, text[max(0, quantity.start - 2 * _NEAR) : quantity.start])[-1]
    return before, re.split(stop, text[quantity.end : quantity.end + _NEAR])[0]


def _is_aside(before: str, after: str) -> bool:
    before = before[-_NEAR:]
    return bool(_BOUND_BEFORE.search(before) or _NEGATED.search(before) or _BOUND_AFTER.match(after))


def _recurs(before: str, after: str) -> bool:
    """Only its own clause counts: in `allocate 3 GiB, printing every second`, the printing recurs."""
    own_before = re.split(r"\b(?:and|then|while)\b", before)[-1]
    own_after = re.split(r",(?! (?:once|every|each|for|per|one)\b)|\b(?:and|then|while|\w+ing)\b", after)[0]
    return bool(_RECURRING.search(own_before) or _RECURRING.search(own_after))


def _is_waiting(before: str, after: str) -> bool:
    clause = re.split(r",| and | then ", before)[-1]
    waits = _WAITING.search(clause) or _WAITING.match(after.removeprefix(" of").lstrip())
    return bool(waits) and not re.search(r"\bbusy|\bspin|\bcpu", clause)


def _count_of(text: str, count: Quantity, size: Quantity) -> float | None:
    match = _EACH_BETWEEN.fullmatch(text, count.end, size.start) if count.kind == "count" else None
    if not match or re.match(r"\)?(?: in)? (?:total|all|altogether|overall|combined)", text[size.end :][:20]):
        return None
    each = "each" in match[0] or re.match(r"(?: of \w+)? (?:(?:in )?each|apiece)", text[size.end :][:30])
    if match["things"] and not each and not match[0].startswith(match["things"] + " of "):
        return None
    return count.amount


def _is_one_of_many(before: str, after: str) -> bool:
    plural = re.match(r" (?:\w+ )?(?:files|arrays|lists|buffers|strings|objects)\b", after)
    several = plural and not after.startswith((" of ", " in ", " across ", " into ", " as ", " to "))
    in_loop = re.search(r"\b(?:iterations|in a loop)\b(?!.*\buntil)", before)
    goes_on = re.search(r"until|forever|^ ?[×x*] ?\d", after)
    return bool(several or in_loop or goes_on or _REPEATED.search(before) or _REPEATED.search(after))


def _size_resource(before: str, after: str, category: Category | None) -> _Resource | None:
    placed = _PLACED.match(after) and not (_WORD_PROBLEM.search(before) or before.endswith("with "))
    if not (category or placed or _MAKING.search(before)):
        return None
    beside = " ".join(re.split(r",| and | then ", after)[0].split()[:5])
    clause = re.split(r",| and | then ", before)[-1]
    for words in (beside, clause + " " + beside, before + " " + after):
        if place := _place(words):
            return place
        if _MEMORY.search(words):  # and the disk as well
            break
    return category if category != "cpu" else None


def _place(words: str) -> Literal["memory", "disk"] | None:
    memory, disk = bool(_MEMORY.search(words)), bool(_DISK.search(words))
    return None if memory == disk else "memory" if memory else "disk"
