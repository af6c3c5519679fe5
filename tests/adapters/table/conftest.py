import pytest

import pulse_interop as pi
from tests.adapters.table.tables import LONG, STAYS


@pytest.fixture
def convert(tmp_path):
    def converted(stays=STAYS, events=LONG, /, files=None, **options):
        for name, content in {"stays.csv": stays, "events.csv": events, **(files or {})}.items():
            if content is not None:
                (tmp_path / name).parent.mkdir(exist_ok=True)
                encoded = content if isinstance(content, bytes) else content.encode()
                (tmp_path / name).write_bytes(encoded)
        return pi.convert("table", tmp_path, **options)

    return converted
