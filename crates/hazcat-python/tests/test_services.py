"""Servers and clients."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import hazcat
import pytest

from helpers import PATIENCE, python, take

DOUBLER = """
    for request, reply in hazcat.Node("server").server("/double", int, int):
        reply.send(2 * request.read())
"""


def test_threads_and_tasks_share_a_client_that_outlasts_its_server(node, start):
    client = node.client("/double", int, int)
    with pytest.raises(hazcat.ServiceError, match="start it"):
        client.call(1)
    server = start(python(DOUBLER))
    client.wait_for_server(PATIENCE)
    with ThreadPoolExecutor(8) as threads:
        answers = threads.map(
            lambda number: client.call(number, PATIENCE).read(), range(500)
        )
        assert list(answers) == list(range(0, 1000, 2))
    server.kill()
    server.wait()
    with pytest.raises(hazcat.ServiceError):
        client.call(1, PATIENCE)
    start(python(DOUBLER))

    async def main():
        await client.wait_for_server_async(PATIENCE)
        return await asyncio.gather(
            *(client.call_async(it, PATIENCE) for it in range(30))
        )

    assert [answer.read() for answer in asyncio.run(main())] == list(range(0, 60, 2))


def test_servers_share_a_service_only_if_all_agree(node):
    servers = [node.server("/add", int, int, shared=True) for _ in range(2)]
    with pytest.raises(hazcat.ServiceError):
        node.server("/add", int, int)
    call = node.client("/add", int, int).send(1)
    (first, _unused), (second, reply) = map(take, servers)
    reply.send(first.read() + second.read())
    assert call.wait(PATIENCE).read() == 2


@pytest.mark.parametrize("role", ["server", "client"])
def test_a_service_endpoint_has_a_reserve_as_a_publisher_has(node, role):
    with pytest.raises(hazcat.InvalidError, match="reserve"):
        getattr(node, role)("/add", int, int, reserve=2 << 20, pool_limit=1 << 20)


@pytest.mark.parametrize(
    "device", ["host", "sim", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_both_messages_may_be_loans(node, device):
    server = node.server("/flip", hazcat.Image, hazcat.Tensor, device=device)
    client = node.client("/flip", hazcat.Image, hazcat.Tensor)
    loan = client.loan(3, 1, "mono8")
    with pytest.raises(hazcat.InvalidError, match="`call` with it"), loan:
        pass
    loan.numpy()[:] = 1, 2, 3
    call = client.send(loan)
    request, reply = take(server)
    with reply.loan(request.shape, request.dtype) as response:
        response.torch().copy_(request.torch().flip(1))
    assert call.wait(PATIENCE).numpy().tolist() == [[3, 2, 1]]
    with pytest.raises(hazcat.ClosedError):
        reply.send([1])


def test_a_call_goes_on_after_a_time_out_and_a_mistake_in_the_server(node):
    server, client = node.server("/s", int, int), node.client("/s", int, int)
    call = client.send(1)
    with pytest.raises(TimeoutError, match="did not answer"):
        call.wait(0.01)
    _, reply = take(server)
    with pytest.raises(hazcat.InvalidError):
        reply.send("two")
    reply.send(2)
    assert call.wait(PATIENCE).read() == call.try_recv().read() == 2


def test_calls_that_timed_out_leave_room_for_more(node):
    server, client = node.server("/s", int, int), node.client("/s", int, int, calls=1)
    errors = []
    for _ in range(3):
        with pytest.raises(hazcat.TimeoutError) as error:
            client.call(1, 0)
        errors.append(error)
    assert all(take(server) for _ in errors)


def test_a_reply_that_is_dropped_ends_its_call(node):
    server, client = node.server("/s", int, int), node.client("/s", int, int)
    call = client.send(1)
    take(server)
    with pytest.raises(hazcat.ServiceError, match="will not answer"):
        call.wait(PATIENCE)
    with pytest.raises(hazcat.ServiceError, match="has a server already"):
        node.server("/s", int, int)


def test_threads_and_tasks_that_wait_for_one_call_all_get_its_response(node):
    server, client = node.server("/s", int, int), node.client("/s", int, int)

    async def main(threads):
        call = client.send(1)
        waits = [asyncio.wrap_future(threads.submit(call.wait)) for _ in range(3)]
        waits += [asyncio.create_task(call.wait_async()) for _ in range(3)]
        (_, reply) = await server.recv_async(PATIENCE)
        reply.send(2)
        return [it.read() for it in await asyncio.gather(*waits)]

    with ThreadPoolExecutor(3) as threads:
        for _ in range(20):
            assert asyncio.run(main(threads)) == [2] * 6
