import socket

from orchestrator.agent.system import ports


def test_a_port_that_is_taken_after_the_look_is_passed_over():
    with socket.create_server(("127.0.0.1", 0)) as thief:
        taken = thief.getsockname()[1]
        with ports.listen_on_first("127.0.0.1", [taken, 0]) as listener:
            assert listener.getsockname()[1] != taken
