"""The base of fits that lack parts of a `Fit`, and say why when asked for one."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NoReturn

_OF_A_FIT = {"counts", "unseen", "behaviour", "discount", "order", "orders", "intervals"}
_OF_A_FIT |= {"interval_model", "markov_test", "constancy_test", "removal_effects"}


class Refusing(ABC):
    @abstractmethod
    def refuse(self, task: str) -> NoReturn:
        """The one refusal for what only a fit of steps between seen states can do."""

    if not TYPE_CHECKING:  # or any misspelt name would pass the type checker

        def __getattr__(self, name: str) -> Any:
            if name in _OF_A_FIT:
                self.refuse(f"fit.{name}")
            return object.__getattribute__(self, name)
