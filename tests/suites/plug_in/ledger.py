"""A benchmark in another package: two turns, a file, and a score of its own."""

from circle_kernel import Prompt, Score, Suite, attach


class Ledger(Suite):
    name = "ledger"

    def prompts(self, source):
        return [
            Prompt(
                f"first-{count}",
                "Add up the bytes of ledger.bin.",
                system="You keep the books.",
                later_turns=("Now double that.",),
                files=(attach(bytes(range(count)), "ledger.bin"),),
                details={"answer": str(2 * sum(range(count)))},
            )
            for count in (10, 256)
        ]

    def score(self, trial):
        return Score(trial.prompt.details["answer"] in trial.answer.split())
