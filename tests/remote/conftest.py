from tests.server.conftest import narrow, paced, server  # noqa: F401
