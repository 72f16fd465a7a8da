"""Tensors of messages: they refuse to write to what was received, and end with their loans."""

import copy  # noqa: F401
import io
import pickle  # noqa: F401
import warnings

import hazcat
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from helpers import take

VALUES = torch.arange(24.0).reshape(2, 3, 4) - 5


@pytest.fixture(params=["host", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def message(pair, device):
    output, source = pair(hazcat.Tensor, device)
    output.send(VALUES)
    return take(source)


@torch.library.custom_op("hazcat_tests::clear", mutates_args=["target"])
def clear(source: torch.Tensor, target: torch.Tensor) -> None:
    target.zero_()


WRITES = [
    "x.add_(1)",
    "x += 1",
    "x /= 2",
    "x **= 2",
    "x[0] = 1",
    "x[x > 0] = 1",
    "x[0][1] += 1",
    "x.copy_(own)",
    "x.zero_()",
    "x.resize_(100)",
    "x.share_memory_()",
    "x.data.mul_(2)",
    "x.detach().clamp_(0, 1)",
    "x.T.fill_(0)",
    "x.permute(2, 0, 1).unsqueeze(0).div_(255)",
    "x.float().contiguous().to(x.device).neg_()",
    "x.view(torch.int32).bitwise_not_()",
    "x.flatten().split(5)[2].zero_()",
    "for row in x: row.zero_()",
    "torch.as_tensor(x).zero_()",
    "torch.asarray(x).zero_()",
    "torch.add(own, 1, out=x)",
    "torch.sort(own, out=(x, own.long()))",
    "torch.relu_(x)",
    "torch.relu_(input=x)",
    "torch.nn.ReLU(inplace=True)(x)",
    "F.dropout(x, 0.5, True, True)",
    "F.dropout(x, training=False).zero_()",
    "F.batch_norm(own, x[0, :, 0], x[1, :, 0], training=True)",
    "torch.nn.init.normal_(x)",
    "torch._foreach_add_([own, x], 1)",
    "torch.ops.aten.add_(x, 1)",
    "torch.ops.aten.add.out(own, own, out=x)",
    "clear(own, x)",
    "x.unsqueeze_(0).zero_()",
    "with torch.inference_mode(): x[0].zero_()",
    "torch.nn.Parameter(x, requires_grad=False).zero_()",
]


@pytest.mark.filterwarnings("ignore:The use of `x.T`")
@pytest.mark.parametrize("write", WRITES)
def test_writing_raises(message, write):
    x = message.torch()
    with pytest.raises(hazcat.InvalidError, match=r"read-only.*clone"):
        exec(write, {**globals(), "x": x, "own": x.clone()})  # noqa: S102
    assert torch.equal(message.torch().cpu(), VALUES)


@pytest.mark.parametrize(
    "move",
    [
        "x.set_(own)",
        "x.data = own",
        "x.resize_(2)",
        "x.resize_as_(own[0])",
        "x.share_memory_()",
    ],
)
def test_no_tensor_parts_from_its_message(pair, message, device, move):
    for owner in (message, pair(hazcat.Tensor, device)[0].loan((2, 3, 4), "float32")):
        x = owner.torch()
        start = x.data_ptr()
        with pytest.raises(hazcat.InvalidError, match="clone"):
            exec(move, {"x": x, "own": x.clone()})  # noqa: S102
        assert (x.shape, x.data_ptr()) == (VALUES.shape, start)


READS = [
    "x + 1",
    "x.clone().add_(1)",
    "x.double().mul_(2)",
    "x.permute(2, 0, 1).contiguous().sub_(1)",
    "x[x > 0].zero_()",
    "x[[0, 1]].zero_()",
    "x.repeat(2, 1, 1)",
    "own.add_(x)",
    "own.copy_(x)",
    "own.copy_(x, True)",
    "x.to(x.device, x.dtype, True, True).add_(1)",
    "torch.add(x, x, out=own)",
    "torch.cat([x, own])",
    "torch.stack(tuple(x))",
    "x.max(0).values",
    "x.sort().values",
    "torch.ops.aten.sort(x)[0]",
    "torch.ops.aten.add(x, x)",
    "x @ x.mT",
    "F.interpolate(x[None], scale_factor=2)",
    "F.conv1d(x, own)",
    "F.relu(x)",
    "torch.tensor(x.tolist())",
    "torch.tensor([x.sum().item(), len(x), x.numel(), x.dim()])",
    "torch.tensor(x.cpu().numpy())",
    "torch.zeros_like(x)",
    "x.new_ones(3)",
    "x.to_sparse().to_dense()",
    "copy.deepcopy(x).add_(1)",
    "pickle.loads(pickle.dumps(x)).add_(1)",
    "clear(x, own) or own",
    "torch.autograd.grad((own.requires_grad_() * x).sum(), own)[0]",
    "torch.tensor(len(repr(x) + f'{x[0, 0, 0]:.1f}'))",
]


@pytest.mark.parametrize("read", READS)
def test_reading_gives_what_a_plain_tensor_does(message, read):
    x = message.torch()
    got, expected = (
        eval(read, {**globals(), "x": it, "own": x.clone()}) for it in (x, x.clone())
    )
    assert type(got) is torch.Tensor
    assert torch.equal(got, expected)


def test_a_saved_tensor_loads_as_a_plain_one(message):
    file = io.BytesIO()
    torch.save(message.torch(), file)
    file.seek(0)
    assert torch.equal(torch.load(file).cpu(), VALUES)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*lru_cache")
def test_a_compiled_function_reads_and_cannot_write(message):
    torch.compiler.reset()
    # The default backend, whose kernels write where the guard does not see them.
    compiled = torch.compile
    read = lambda x: x.permute(2, 0, 1).double().div_(2).relu() + x.mT[0, 0, 0]
    whole = compiled(read, fullgraph=True)
    for _ in range(3):
        result = whole(message.torch())
        assert torch.equal(result.add_(1).cpu(), read(VALUES) + 1)
    with pytest.raises(hazcat.InvalidError, match="read-only"):
        compiled(lambda x: x[0].T)(message.torch())[0].zero_()
    for write in (
        lambda x: x.add_(1),
        lambda x: x[0].permute(1, 0).float().mul_(2),
        lambda x: x.contiguous().to(x.device).float().neg_(),
        lambda x: x.mT.zero_(),
        lambda x: x.data.zero_(),
        lambda x: x.detach().zero_(),
        lambda x: clear(x + 1, x),
    ):
        with pytest.raises(hazcat.InvalidError, match="read-only"):
            compiled(write)(message.torch())
    # An alias that cannot be told from a new tensor is made one.
    hidden = lambda x: F.dropout(x, training=False).neg_() + x.hsplit(1)[0].zero_()
    assert torch.equal(compiled(hidden)(message.torch()).cpu(), -VALUES)
    assert torch.equal(message.torch().cpu(), VALUES)


def test_the_array_of_a_received_tensor_is_read_only(pair):
    output, source = pair(hazcat.Tensor)
    output.send(VALUES)
    x = take(source).torch()
    with warnings.catch_warnings():
        # PyTorch's `__array__` is older than NumPy's `copy`.
        warnings.simplefilter("ignore", DeprecationWarning)
        arrays = [x.numpy(), x[1].cpu().numpy(), np.asarray(x)]
        assert np.array(x).flags.writeable
    assert not any(array.flags.writeable for array in arrays)


def test_a_tensor_is_the_messages_own_memory(message):
    assert message.torch().data_ptr() == torch.from_dlpack(message).data_ptr()
    assert message.torch().device.type == (
        "cpu" if message.device == "host" else "cuda"
    )


def test_a_loans_tensors_end_when_it_is_published(pair, device):
    output, source = pair(hazcat.Tensor, device)
    with output.loan(VALUES.shape, torch.float32) as loan:
        whole = loan.torch()
        with torch.inference_mode():
            row = loan.torch()[1]
        corner = whole.mT[0].detach()
        torch.add(VALUES.to(whole.device), 1, out=whole)
    for use in (
        lambda: whole.zero_(),
        lambda: row + 1,
        lambda: VALUES.clone().copy_(corner),
    ):
        with pytest.raises(hazcat.ClosedError, match="published"):
            use()
    assert torch.equal(take(source).torch().cpu(), VALUES + 1)


def test_a_tensor_from_raw_dlpack_holds_publishing_up(pair, device):
    output, source = pair(hazcat.Tensor, device)
    loan = output.loan(3, "float32")
    raw = torch.from_dlpack(loan).fill_(2)
    with pytest.raises(BufferError, match="still writable"):
        output.publish(loan)
    del raw
    output.publish(loan)
    assert take(source).read().tolist() == [2, 2, 2]


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize("size", [3, 5])
def test_a_result_of_another_size_than_the_loan_is_refused(pair, device, size):
    out = pair(hazcat.Tensor, device)[0].loan(4, "float32").torch()
    with pytest.raises(hazcat.InvalidError, match="loan the result's shape"):
        torch.add(torch.ones(size, device=out.device), 1, out=out)
    assert out.shape == (4,)


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float16, torch.bool, torch.int64]
)
def test_any_tensor_is_sent_as_it_was_at_the_call(pair, device, dtype):
    output, source = pair(hazcat.Tensor, device, "host")
    place = "cpu" if device == "host" else device
    value = (
        (VALUES.to(place, copy=True).requires_grad_() * 1).to(dtype).permute(2, 0, 1)
    )
    output.send(value)
    value.detach().zero_()
    got = take(source)
    assert torch.equal(got.torch(), VALUES.to(dtype).permute(2, 0, 1))
    assert output.loan(got.shape, got.dtype).torch().dtype == dtype


def test_a_cloud_is_filled_and_read_by_its_fields(pair, device):
    output, source = pair(hazcat.PointCloud2, device)
    with output.loan(2, [("xyz", "f4", 3), ("time", "i4")]) as cloud:
        cloud.torch("xyz")[:] = torch.tensor([[1, 2, 3], [4, 5, 6]])
        cloud.torch("time").fill_(9)
    cloud = take(source)
    assert cloud.torch("xyz").tolist() == [[1, 2, 3], [4, 5, 6]]
    assert (cloud.read()["time"].tolist(), cloud.torch().shape) == ([9, 9], (2, 16))


def test_an_empty_tensor_is_sent(pair, device):
    output, source = pair(hazcat.Tensor, device)
    output.send(torch.zeros(0, 4))
    assert take(source).torch().shape == (0, 4)


def test_without_the_guard_a_tensor_is_plain_and_holds_its_loan_back(pair, device):
    output, source = pair(hazcat.Tensor, device)
    loan = output.loan(VALUES.shape, "float32")
    tensor = loan.torch(guard=False).copy_(VALUES)
    with pytest.raises(BufferError):
        output.publish(loan)
    del tensor
    output.publish(loan)
    received = take(source).torch(guard=False)
    for _ in range(5):
        output.send(-VALUES)
        take(source)
    assert type(received) is torch.Tensor and received.cpu().equal(VALUES)
