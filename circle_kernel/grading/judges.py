"""Judges by name: ours, those of other packages, and models."""

from collections.abc import Sequence
from importlib.metadata import entry_points
from typing import Any

from circle_kernel.errors import InputError, ProviderError
from circle_kernel.grading.base import OFFLINE, PERSON, RULE, Judge, Judgement
from circle_kernel.grading.model_judge import ModelJudge
from circle_kernel.grading.offline import OfflineJudge
from circle_kernel.models import open_model
from circle_kernel.models.names import provider_of
from circle_kernel.readers.entry_points import blamed, load_plug_in
from circle_kernel.records import Outcome, Trial, Usage
from circle_kernel.text import well_formed


def open_judge(name: str = OFFLINE, **model_options: Any) -> Judge:
    """The offline judge, a plug-in, or any model that `models.open_model` opens with these keywords."""
    if name == OFFLINE:
        return OfflineJudge()
    base_url = model_options.get("base_url")
    if not is_model(name):
        if base_url:
            raise InputError(f"The judge {name} is a plug-in, so it takes no server's address.")
        return load_plug_in("judge", name, _PlugIn)
    if name.strip() and not base_url and not _has_provider(name):
        raise InputError(
            f"No judge {name[:80]!r}: give {', '.join([OFFLINE, *_plug_ins()])}, or a model that `bench` takes. "
            "No known provider has a model of that name, so for a server of your own give its address too."
        )
    return ModelJudge(open_model(name, **model_options))


def is_model(name: str) -> bool:
    """Only such a judge has a server, a key and a price. No plug-in can take the name of a provider's model."""
    return name != OFFLINE and (_has_provider(name) or name not in _plug_ins())


def _plug_ins() -> list[str]:
    return sorted(entry_points(group="circle_kernel.judges").names - {OFFLINE, RULE, PERSON})


def _has_provider(name: str) -> bool:
    try:
        return bool(provider_of(name))
    except InputError:
        return False


class _PlugIn:
    """Whatever goes wrong in another package's judge is that judge's failure, and costs one outcome."""

    def __init__(self, loaded: Any) -> None:
        makes_one = isinstance(loaded, type) or (callable(loaded) and not hasattr(loaded, "judge"))
        self._judge = loaded() if makes_one else loaded
        if not callable(getattr(self._judge, "judge", None)):
            raise TypeError("it has no method `judge`")
        self.name: str = self._judge.name

    def judge(self, trial: Trial, allowed: Sequence[Outcome]) -> Judgement:
        with blamed(f"The judge {self.name} failed", ProviderError):
            found = self._judge.judge(trial, allowed)
            if not (
                isinstance(found, Judgement)
                and isinstance(found.usage, Usage | None)
                and isinstance(found.grade, int | None)
            ):
                raise TypeError(
                    f"it gave {found!r:.80}, which is not a Judgement with fields of the right types"
                )
            if found.outcome not in (*allowed, "unknown"):
                raise ValueError(f"it said {found.outcome!r:.40}, not one of {', '.join(allowed)} or unknown")
            return Judgement(found.outcome, well_formed(str(found.reason)), found.usage, found.grade)
