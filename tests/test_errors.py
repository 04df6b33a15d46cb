import pickle

import pandas as pd
import pytest

import glmkit as gk
from glmkit._extras import MissingExtraError
from glmkit.errors import escape_control_characters, warn

LABEL, ESCAPED_LABEL = "a\x1b[2J\r\x07\x9b\u202eb", r"a\x1b[2J\r\x07\x9b\u202eb"


def test_escaping_is_idempotent_and_preserves_printable_text():
    assert escape_control_characters(LABEL) == escape_control_characters(ESCAPED_LABEL) == ESCAPED_LABEL
    assert escape_control_characters("é 漢\u202f\u200c") == "é 漢\u202f\u200c"
    assert escape_control_characters("a\nb") == r"a\nb"
    assert escape_control_characters("a\nb\t", keep_newlines=True) == "a\nb\\t"


@pytest.mark.parametrize("exception_type", [gk.GlmkitError, MissingExtraError, gk.SeparationWarning])
def test_exception_messages_are_escaped(exception_type):
    exception = exception_type(LABEL)
    assert str(exception) == str(pickle.loads(pickle.dumps(exception))) == ESCAPED_LABEL


def test_warning_is_attributed_to_the_caller():
    with pytest.warns(gk.GlmkitWarning) as records:
        warn(LABEL)
    assert (records[0].filename, str(records[0].message)) == (__file__, ESCAPED_LABEL)


def test_separation_warning_escapes_level_names():
    data = pd.DataFrame({"group": ["a"] * 4 + [LABEL] * 3, "y": [0, 1, 0, 1, 1, 1, 1]})
    with pytest.warns(gk.SeparationWarning) as records:
        gk.glm("y ~ group", data, "bernoulli")
    assert records[0].filename == __file__
    assert ESCAPED_LABEL in str(records[0].message)
