from tests.cli.conftest import agent_file, checkrein, terminal

__all__ = ["agent_file", "checkrein", "terminal"]
