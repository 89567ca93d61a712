"""Gives integer keys back to a state that went through `torch.distributed.checkpoint`.

That stores every key as text. An object would take such a state without a word, and not find its
entries: an optimizer would start afresh, and a scheduler would miss its milestones.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any


def respelled(found: Mapping[Any, Any], own_keys: Iterable[object]) -> Mapping[Any, Any]:
    """`found` with integers for keys, if the target has such keys and `found` only their text."""
    own_keys = list(own_keys)
    is_text = all(type(key) is str for key in found)
    if not is_text or not any(type(key) is int for key in own_keys):
        return found
    texts = {key for key in own_keys if type(key) is str}
    numbers = {key for key in found if re.fullmatch(r"0|-?[1-9][0-9]{0,18}", key)} - texts
    return {int(k) if k in numbers else k: it for k, it in found.items()} if numbers else found


def like(found: Any, own: Any) -> Any:
    """`found`, which this may change, with each dict in it `respelled` as its like in `own`."""
    if isinstance(found, dict) and isinstance(own, Mapping):
        found = respelled(found, own)
        keys: Iterable[Any] = own.keys() & found.keys()
    elif isinstance(found, list) and isinstance(own, list):
        keys = range(min(len(found), len(own)))
    else:
        return found
    for key in keys:
        if isinstance(found[key], dict | list):
            found[key] = like(found[key], own[key])
    return found
