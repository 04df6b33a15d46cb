"""A fit's results, each computed on first use. A saved model restores some of them."""

from collections.abc import Callable, Hashable
from typing import cast


class ResultCache(dict[Hashable, object]):
    """Results by name. No result depends on which others are present."""

    def get_or_compute[Result](self, key: Hashable, compute: Callable[[], Result]) -> Result:
        if key not in self:
            self[key] = compute()
        return cast(Result, self[key])
