import pytest

from streammetrics.sources import files, jsonlines


@pytest.fixture
def small_blocks(monkeypatch):
    """Cuts small files into many blocks, and lets those take the paths of large ones."""
    monkeypatch.setattr(files, "BLOCK", 512)
    monkeypatch.setattr(jsonlines, "_SMALL", 128)


@pytest.fixture
def write(tmp_path):
    def write(content, name="log"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
