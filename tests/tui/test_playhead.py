from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.traces import case_trace
from vizgrad.diagnose import DiagnosedTrace
from vizgrad.trace import State
from vizgrad.tui.playhead import Playhead

CASES = ["chunked_sequence_fresh_state", "gan_shared_forward", "classifier_training_loop"]


def played_up_to(trace, step):
    state = State()
    for event in trace.events[: trace.events.index(trace.events_of(0)[0])]:
        state.apply(event)
    for earlier in range(step + 1):
        for event in trace.events_of(earlier):
            state.apply(event)
    return state


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.sampled_from(CASES), st.lists(st.integers(-90, 90), max_size=12))
def test_seeking_to_a_step_equals_playing_up_to_it(name, moves):
    playhead = Playhead(case_trace(name), -1)
    for move in moves:
        playhead.seek(playhead.step + move)
        assert playhead.state == played_up_to(playhead.trace, playhead.step)


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.integers(1, 200))
def test_landmarks_do_not_depend_on_how_the_events_arrived(batch):
    whole = Playhead(case_trace("rnn_state_history"))
    growing = Playhead(DiagnosedTrace())
    for start in range(0, len(whole.trace.events), batch):
        growing.trace.extend(whole.trace.events[start : start + batch])
        growing.catch_up()
    assert len(whole.landmarks.flags) == 3
    for kind in ("lines", "writes", "nodes", "flags", "errors", "most_nodes"):
        assert getattr(growing.landmarks, kind) == getattr(whole.landmarks, kind)
