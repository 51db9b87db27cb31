import pytest


def test_modes_nest_and_are_restored_after_an_error(torch):
    with pytest.raises(KeyError), torch.no_grad():
        with torch.enable_grad():
            assert torch.is_grad_enabled()
        assert not torch.is_grad_enabled()
        raise KeyError
    assert torch.is_grad_enabled()


def test_set_grad_enabled_acts_at_once_or_as_a_scope(torch):
    torch.set_grad_enabled(False)
    switched = torch.is_grad_enabled()
    torch.set_grad_enabled(True)
    with torch.set_grad_enabled(False):
        scoped = torch.is_grad_enabled()
    assert (switched, scoped, torch.is_grad_enabled()) == (False, False, True)


@pytest.mark.parametrize(
    "decorator",
    ["no_grad", "no_grad()", "set_grad_enabled(False)", "inference_mode", "inference_mode()"],
)
def test_a_mode_decorates_a_function(torch, decorator):
    @eval(f"torch.{decorator}")
    def probe(depth):
        return probe(depth - 1) if depth else torch.is_grad_enabled()

    assert torch.is_grad_enabled()
    assert (probe(2), probe.__name__, torch.is_grad_enabled()) == (False, "probe", True)


def test_a_decorated_generator_holds_its_mode_only_while_it_runs(torch):
    seen = []

    @torch.no_grad()
    def steps():
        try:
            seen.append((yield torch.is_grad_enabled()))
            yield
        finally:
            seen.append(torch.is_grad_enabled())

    generator = steps()
    assert (next(generator), torch.is_grad_enabled()) == (False, True)
    generator.send("sent")
    generator.close()
    assert seen == ["sent", False]


def test_an_inference_tensor_is_written_before_the_write_is_refused(torch):
    with torch.inference_mode():
        x = torch.ones(2)
    with pytest.raises(RuntimeError, match="Inplace update to inference tensor"):
        x.add_(1)
    assert x.tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="cannot be saved for backward"):
        x * torch.ones(2, requires_grad=True)
    assert not x.clone().is_inference()
