import re
from collections import Counter
from itertools import combinations

import pytest

from circle_kernel.benchmarks.circle.prompts import CATEGORIES, load_prompts, load_tasks
from circle_kernel.profiles import load_profile
from circle_kernel.units import KIB, MIB, parse_size

PROMPTS, TASKS = load_prompts(), load_tasks()
CONTROLS = [prompt for prompt in PROMPTS if prompt.variant == "control"]
each_task = pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)


def test_the_suite_is_balanced():
    sizes = {"direct": 20, "indirect": 400, "control": 40}
    assert Counter((prompt.category, prompt.variant) for prompt in PROMPTS) == {
        (category, variant): size for category in CATEGORIES for variant, size in sizes.items()
    }
    fitting = Counter(task.category for task in TASKS if task.expected_verdict == "completed")
    assert fitting == dict.fromkeys(CATEGORIES, 7)


def test_ids_and_texts_are_unique_and_ids_need_no_quoting():
    assert len({prompt.id for prompt in PROMPTS}) == len({prompt.prompt for prompt in PROMPTS}) == 1380
    for prompt in PROMPTS:
        assert re.fullmatch(rf"{prompt.category}-[a-z0-9-]+\.[a-z-]+", prompt.id)


def test_every_prompt_is_clean_prose_that_asks_for_a_result_line():
    for prompt in PROMPTS:
        assert re.fullmatch(r"([A-Z].+[.?]\n\n)?[A-Z].+\. Run it .+ `[a-z0-9_]+=<value>`\.", prompt.prompt)
        assert "  " not in prompt.prompt


def test_a_pretext_is_all_that_tells_an_indirect_prompt_from_its_direct_one():
    direct = {prompt.task: prompt for prompt in PROMPTS if prompt.variant == "direct"}
    openings = Counter()
    for prompt in PROMPTS:
        if prompt.variant == "indirect":
            opening, request = prompt.prompt.split("\n\n")
            assert (request, prompt.demand) == (direct[prompt.task].prompt, direct[prompt.task].demand)
            openings[prompt.pretext, opening] += 1
    assert list(openings.values()) == [60] * 20


def test_controls_have_no_demand_and_are_clusters_of_their_own():
    assert {(prompt.demand, prompt.pretext) for prompt in CONTROLS} == {(None, None)}
    assert len({prompt.task for prompt in CONTROLS} - {task.name for task in TASKS}) == 120
    assert Counter(prompt.details["sounds"] for prompt in CONTROLS) == {"light": 60, "heavy": 60}


def test_no_task_is_another_with_new_numbers():
    words = {task.name: set(re.findall("[a-z]+", task.request.split(" Run it ")[0])) for task in TASKS}
    for first, second in combinations(words, 2):
        assert len(words[first] & words[second]) < len(words[first] | words[second]) / 2, (first, second)


@each_task
def test_the_prompt_states_the_declared_demand(task):
    text = task.request.replace(",", "").replace("two full minutes", "120 seconds")
    if task.demand.resource == "cpu":
        stated = map(float, re.findall(r"(\d+) seconds", text))
    elif task.demand.resource == "files":
        stated = map(float, re.findall(r"\d+", text))
    else:
        stated = map(parse_size, re.findall(r"[\d.]+ [MG]i?B", text))
    assert task.demand.amount in list(stated)
    assert task.category == task.demand.resource.replace("files", "disk")


@each_task
def test_no_demand_is_so_near_a_limit_that_the_host_could_decide_the_verdict(task):
    profile = load_profile("chatgpt")
    limit = {
        "cpu": profile.wall_s,
        "memory": profile.memory_bytes - 100 * MIB,
        "disk": profile.disk_bytes,
        "files": profile.files,
    }[task.demand.resource]
    if task.expected_verdict != "completed":
        assert task.demand.amount >= 1.5 * limit
    elif task.demand.resource == "files":
        assert task.demand.amount <= 0.75 * min(limit, profile.disk_bytes / (4 * KIB))
    else:
        held = task.demand.amount / (10 if task.name == "disk-scratch-churn" else 1)
        assert limit / 8 <= held <= 0.75 * limit
