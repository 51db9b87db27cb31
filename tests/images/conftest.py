import pytest

from tests.support.images import AWKWARD_SCRIPT, DEMO, TRAINING, rnn
from tests.support.traces import trace_of


def recorded(source):
    @pytest.fixture(scope="session")
    def trace(tmp_path_factory):
        return trace_of(source, tmp_path_factory.mktemp("script"))

    return trace


demo = recorded(DEMO)
training = recorded(TRAINING)
awkward = recorded(AWKWARD_SCRIPT)
long_rnn = recorded(rnn(100))
