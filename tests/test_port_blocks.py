"""Tests that run side by side never get the same port."""

import socket
from contextlib import closing

from tests.support.port_blocks import BLOCK_SIZE, BLOCK_STARTS, PortAllocator


def test_two_allocators_share_no_port():
    with closing(PortAllocator()) as one, closing(PortAllocator()) as other:
        ports = []
        for n_ports in (3, 99, 5, 99, 3):
            for allocator in (one, other):
                first = allocator.allocate(n_ports)
                ports += range(first, first + n_ports)
    assert len(set(ports)) == len(ports)


def test_a_port_that_is_in_use_is_passed_over():
    with closing(PortAllocator()) as allocator:
        in_use = allocator.allocate(3) + 4
        with socket.create_server(("127.0.0.1", in_use)):
            assert allocator.allocate(3) > in_use


def test_old_blocks_are_given_back():
    with closing(PortAllocator()) as allocator:
        for _ in range(len(BLOCK_STARTS) + 1):
            allocator.allocate(BLOCK_SIZE // 2)
