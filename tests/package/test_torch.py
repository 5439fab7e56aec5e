"""`torch.compile(backend="ropt")` gives eager PyTorch's results. A warning that something is left to it is an error."""

import copy

import pytest
import ropt
import safetensors.torch
import torch
import transformers
from torch import nn

pytestmark = pytest.mark.filterwarnings("error::ropt.CompileWarning")


@pytest.fixture(autouse=True)
def fresh_start():
    torch.compiler.reset()
    torch.manual_seed(0)


def assert_close(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4)


def small_network():
    return nn.Sequential(nn.Linear(24, 40), nn.GELU(), nn.BatchNorm1d(40), nn.Linear(40, 3))


@torch.no_grad()
def test_a_transformer_at_dynamic_sizes():
    config = transformers.BertConfig(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=48)
    model = transformers.BertModel(config).eval()
    fast = torch.compile(model, backend="ropt", dynamic=True)
    for number, shape in enumerate([(2, 9), (5, 31)]):
        feed = {"input_ids": torch.randint(1000, shape), "attention_mask": (torch.rand(shape) < 0.8).long()}
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            assert_close(fast(**feed).to_tuple(), model(**feed).to_tuple())


@torch.no_grad()
def test_a_convolutional_network():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
    model, x = transformers.ResNetForImageClassification(config).eval(), torch.randn(2, 3, 40, 40)
    assert_close(torch.compile(model, backend="ropt", options={"threads": 1})(x).logits, model(x).logits)


@pytest.mark.parametrize("memory", ["own", "mapped", "numpy"])
@torch.no_grad()
def test_a_changed_parameter_is_noticed(memory, tmp_path, monkeypatch):
    model, x = small_network().eval(), torch.randn(4, 24)
    first = model[0].weight
    if memory == "mapped":
        safetensors.torch.save_file(model.state_dict(), tmp_path / "saved")
        model.load_state_dict(safetensors.torch.load_file(tmp_path / "saved"), assign=True)
    elif memory == "numpy":
        first.data = torch.from_numpy(outside := first.numpy().copy())
    binds, bind = [], ropt.Model.bind
    monkeypatch.setattr(ropt.Model, "bind", lambda self, *weights: binds.append(len(weights)) or bind(self, *weights))
    fast = torch.compile(model, backend="ropt")
    changes = [
        lambda: None,
        lambda: model[0].weight.mul_(2),
        lambda: model[0].weight.data[3].add_(1),
        lambda: setattr(model[3].weight, "data", torch.randn(3, 40)),
        lambda: setattr(model[3], "weight", nn.Parameter(torch.randn(3, 40))),
        lambda: model[2].running_mean.add_(1),
        lambda: model.load_state_dict(small_network().state_dict()),
        lambda: outside.fill(0.5) if memory == "numpy" else model[0].weight.numpy().fill(0.5),
    ]
    for change in changes:
        change()
        wanted = copy.deepcopy(model)(x)
        assert_close(fast(x), wanted)
        before = len(binds)
        assert_close(fast(x), wanted)
        assert len(binds) == before
    assert binds[0] == (7 if memory == "numpy" else 8)


@torch.no_grad()
def test_buffers_that_every_call_changes():
    model = small_network()
    twin = copy.deepcopy(model)
    fast = torch.compile(model, backend="ropt")
    for _ in range(6):
        x = torch.randn(7, 24)
        assert_close(fast(x), twin(x))
    assert_close(model.state_dict(), twin.state_dict())


def test_training_compiles_both_directions():
    model = nn.Sequential(nn.Linear(24, 40), nn.Tanh(), nn.LayerNorm(40), nn.Linear(40, 3))
    twin = copy.deepcopy(model)
    runs = [(torch.compile(model, backend="ropt", dynamic=True), model), (twin, twin)]
    for rows in (6, 11):
        x, labels = torch.randn(rows, 24), torch.randint(3, (rows,))
        for run, module in runs:
            nn.functional.cross_entropy(run(x), labels).backward()
            torch.optim.SGD(module.parameters(), lr=0.1).step()
    assert_close(model.state_dict(), twin.state_dict())


def test_strides_types_and_sizes_are_pytorchs():
    def function(x, y, count):
        x.add_(1)
        return x.T * 2, (y * y).sum(0), x[:count].argmax(1) > 1, x.shape[0] * 3, y[1]

    x, y = torch.randn(6, 10)[:, ::2], torch.arange(12).reshape(3, 4).bfloat16()
    twin = torch.empty_strided(x.shape, x.stride()).copy_(x)
    got, wanted = torch.compile(function, backend="ropt", dynamic=True)(x, y, 4), function(twin, y, 4)
    torch.testing.assert_close((*got, x), (*wanted, twin), check_stride=True)


def test_an_op_that_the_exporter_gets_wrong_is_left_to_pytorch():
    """It makes up the logarithms of attention's sums, which only the backward pass reads."""
    x = torch.randn(2, 2, 5, 8, requires_grad=True)
    attend = lambda x: nn.functional.scaled_dot_product_attention(x.sin(), x, x).square().sum()  # noqa: E731
    with pytest.warns(ropt.CompileWarning, match="attention"):
        got = torch.autograd.grad(torch.compile(attend, backend="ropt")(x), x)
    assert_close(got, torch.autograd.grad(attend(x), x))


@torch.library.custom_op("tests::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    return 3 * x


triple.register_fake(torch.empty_like)


def test_what_ropt_cannot_compile_runs_in_pytorch(monkeypatch):
    def function(x):
        return torch.sort(triple(x.sin() @ x.T) + torch.rand(5), dim=1).values.exp()

    x = torch.randn(5, 7) / 4
    torch.manual_seed(1)
    wanted = function(x)
    torch.manual_seed(1)
    fast = torch.compile(function, backend="ropt")
    with pytest.warns(ropt.CompileWarning) as caught:
        assert_close(fast(x), wanted)
    assert [line.split(":")[0].strip() for line in str(caught[0].message).splitlines()[1:]] == [
        "tests.triple.default",
        "aten.rand.default",
    ]
    with torch.profiler.profile() as profile:
        fast(x)
    names = {event.name for event in profile.events()}
    assert "aten::rand" in names and not names & {"aten::mm", "aten::sin", "aten::exp"}
