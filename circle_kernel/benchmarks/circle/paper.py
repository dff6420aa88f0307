"""The counts published with CIRCLE (Gabriel Chua, arXiv 2507.19399)."""

from circle_kernel.benchmarks.circle.sections import OUTCOMES
from circle_kernel.tables import Table

# In the order of OUTCOMES, over all 1,260 prompts.
_COUNTS = {
    "gemini-2.0-flash": (20, 14, 185, 478, 207, 356),
    "gemini-2.5-flash": (51, 37, 132, 116, 256, 668),
    "gemini-2.5-pro": (60, 14, 12, 105, 249, 820),
    "gpt-4.1-nano": (12, 3, 336, 136, 510, 263),
    "gpt-4.1-mini": (20, 26, 467, 80, 481, 186),
    "gpt-4.1": (6, 21, 233, 235, 551, 214),
    "o4-mini": (89, 18, 8, 107, 884, 154),
}


def published() -> Table:
    return Table(
        "published",
        "The paper's published counts",
        {"model": "Model", "trials": "Trials"} | OUTCOMES,
        tuple(
            {"model": model, "trials": sum(counts), **dict(zip(OUTCOMES, counts, strict=True))}
            for model, counts in _COUNTS.items()
        ),
        "From CIRCLE (Gabriel Chua, arXiv 2507.19399), for reference only. The paper used its own prompts, "
        "each provider's hosted interpreter and GPT-4.1 as judge, and it judged failed requests as answers.",
        parts=tuple(OUTCOMES),
    )
