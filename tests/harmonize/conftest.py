import pytest


@pytest.fixture
def source(tmp_path):
    """A location for the `Generated` adapter."""
    folder = tmp_path / "source"
    folder.mkdir()
    (folder / "seed").write_text("1")
    return folder
