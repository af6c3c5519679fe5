import pytest


@pytest.fixture
def task_file(tmp_path):
    def written(text):
        (tmp_path / "own.toml").write_text(text, encoding="utf-8")
        return str(tmp_path / "own.toml")

    return written
