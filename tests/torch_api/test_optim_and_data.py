import pytest

from tests.support.both_engines import assert_same, cases

OPTIMIZERS = """
SGD(params, lr=0.1)
SGD(params, lr=0.1, momentum=0.9, dampening=0.2, weight_decay=0.1)
SGD(params, lr=0.1, momentum=0.9, nesterov=True, maximize=True)
SGD([{"params": params[0]}, {"params": params[1:], "lr": 0.3}], lr=0.1)
SGD(model.named_parameters(), lr=0.1)
Adam(params)
Adam(params, 0.1, (0.5, 0.7), 1e-3, 0.1, amsgrad=True)
AdamW(params, lr=0.1)
AdamW(params, weight_decay=0, maximize=True)
RMSprop(params)
RMSprop(params, momentum=0.5, centered=True, weight_decay=0.1)
"""

TRAINING = """
model, x = nn.Linear(3, 2), torch.randn(5, 3)
params = list(model.parameters())
def train(optimizer):
    for _ in range(3):
        optimizer.zero_grad()
        model(x).square().sum().backward()
        optimizer.step()
    return optimizer
"""


@pytest.mark.parametrize("optimizer", cases(OPTIMIZERS))
def test_steps_move_values_and_versions_as_in_pytorch(pytorch, optimizer):
    source = f"o = train(torch.optim.{optimizer})\no, params, o.state_dict()"
    assert_same(pytorch, TRAINING + source, tolerance=1e-5)


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW"])
def test_a_fused_step_moves_no_version(pytorch, name):
    source = f"train(torch.optim.{name}(params, lr=0.1, fused=True))\nparams"
    assert_same(pytorch, TRAINING + source, tolerance=1e-5)


def test_a_loaded_optimizer_carries_on(pytorch):
    source = (
        "saved = copy.deepcopy(train(torch.optim.Adam(params, lr=0.1)).state_dict())\n"
        "second = torch.optim.Adam(params)\n"
        "second.load_state_dict(saved)\n"
        "train(second).state_dict(), params"
    )
    assert_same(pytorch, TRAINING + source, tolerance=1e-5)


def test_step_calls_the_closure_with_gradients_on(torch):
    x = torch.ones(1, requires_grad=True)
    with torch.no_grad():
        loss = torch.optim.SGD([x], lr=0.5).step(lambda: (x * 4).backward() or "done")
    assert (loss, x.item()) == ("done", -1)


REFUSED = """
torch.optim.SGD([])
torch.optim.SGD(torch.ones(1))
torch.optim.SGD([1])
torch.optim.SGD([torch.ones(1, requires_grad=True) * 2])
torch.optim.SGD([torch.ones(1)], lr=-1)
torch.optim.SGD([torch.ones(1)], nesterov=True)
torch.optim.Adam([torch.ones(1)], betas=(0.9, 1.0))
torch.optim.SGD([{"params": p} for p in [torch.ones(1)] * 2])
torch.utils.data.TensorDataset(torch.ones(1), torch.ones(2))
torch.utils.data.DataLoader([1], batch_size=0)
torch.utils.data.random_split([1, 2], [1, 2])
list(torch.utils.data.DataLoader([[1], [1, 2]], batch_size=2))
"""


@pytest.mark.parametrize("source", cases(REFUSED))
def test_misuse_is_refused_in_pytorchs_words(pytorch, source):
    assert_same(pytorch, source, fails=True)


LOADERS = """
DataLoader(pairs)
DataLoader(pairs, batch_size=3, shuffle=True)
DataLoader(pairs, 3, True, drop_last=True, generator=torch.Generator().manual_seed(1))
DataLoader(pairs, 2, sampler=[4, 0, 1])
DataLoader(pairs, batch_sampler=[[1], [2, 0]], collate_fn=len)
DataLoader(random_split(pairs, [0.6, 0.4])[0], 4)
DataLoader([{"x": np.ones(2) * i, "y": (i, i / 2, str(i))} for i in range(3)], 2)
"""


@pytest.mark.parametrize("loader", cases(LOADERS))
def test_a_loader_gives_pytorchs_batches_epoch_after_epoch(pytorch, loader):
    source = f"""
DataLoader, random_split = torch.utils.data.DataLoader, torch.utils.data.random_split
pairs = torch.utils.data.TensorDataset(torch.rand(7, 2), torch.arange(7))
loader = {loader}
len(loader), list(loader), list(loader)
"""
    assert_same(pytorch, source)
