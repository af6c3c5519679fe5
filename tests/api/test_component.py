"""A model under transformers and a plain PyTorch loop, and on a hub."""

import base64
import json
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
from huggingface_hub.utils import _http
from safetensors.torch import load_file, save_file
from torch.utils.data import DataLoader
from transformers import AutoModel

import pulse_interop as pi
from pulse_interop.model.trained import FILES
from tests.training.judged import hospital, model
from tests.training.ward import SMALL, part

TASK = "mortality_hospital"
RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture(scope="module", params=["default", "tiny", "paper"])
def folder(request, tmp_path_factory):
    out = tmp_path_factory.mktemp("component") / "model"
    network = SMALL | ({"window": 8} if request.param == "paper" else {})
    plan = {"start": "scratch", "preset": request.param, "settings": {"network": network}}
    pi.finetune(hospital(60), hours="12,24", epochs=1, **plan).save(out)
    return out


def test_the_dataset_and_automodel_give_the_risks_and_vectors_of_predict(folder):
    data, loaded, encoder = hospital(60), pi.load_model(folder), AutoModel.from_pretrained(folder)
    examples = pi.TorchDataset(folder, data, "train", tasks=TASK, hours="12,24")
    assert set(examples.rows["stay_id"]) == set(part(data).stay_ids("train").to_pylist())
    batches = list(DataLoader(examples, batch_size=7, collate_fn=examples.collate))
    with torch.no_grad():
        outputs = [encoder(**inputs.to("cpu")) for inputs, _ in batches]
    expected = examples.rows.merge(loaded.predict(data, hours="12,24")).merge(data.stays())
    vectors = examples.rows.merge(loaded.embed(data, hours="12,24")).filter(like="embedding.")
    known = expected[TASK].notna().to_numpy(copy=True)
    risks = torch.cat([one.logits for one in outputs]).sigmoid()[:, 0]
    np.testing.assert_allclose(risks[known], expected[TASK][known], atol=1e-5)
    pooled = torch.cat([one.pooler_output for one in outputs])
    np.testing.assert_allclose(pooled[known], vectors[known], atol=1e-4)
    assert (known.mean() > 0.5, pooled.shape[1]) == (True, encoder.config.hidden_size)
    labels = torch.cat([labels for _, labels in batches])
    assert labels[:, 0].tolist() == expected["died_in_hospital"].tolist()

    # As a sampler with replacement draws them.
    inputs, drawn = examples.collate([9, 2, 9, 3])
    assert drawn.equal(labels[[2, 3, 9, 9]])
    torch.testing.assert_close(
        encoder(**inputs).pooler_output, pooled[[2, 3, 9, 9]], atol=1e-4, rtol=0
    )


def test_weights_that_transformers_saved_load_again_and_a_missing_one_fails(folder, tmp_path):
    encoder = AutoModel.from_pretrained(folder)
    encoder.save_pretrained(tmp_path)
    torch.testing.assert_close(
        AutoModel.from_pretrained(tmp_path).state_dict(), encoder.state_dict()
    )
    weights = load_file(tmp_path / "model.safetensors")
    weights.popitem()
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(pi.InputError, match="missing weights"):
        AutoModel.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    "imports",
    [
        "import pulse_interop; from transformers import AutoModel",
        "from transformers import AutoModel; import pulse_interop",
    ],
)
def test_automodel_opens_a_released_model_whichever_is_imported_first(imports):
    released = next(RELEASED.rglob("model.safetensors")).parent
    program = f"{imports}; print(AutoModel.from_pretrained({str(released)!r}).config.model_type)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "pulse-icu\n"


class Hub:
    """Answers the client's requests in this process, so that none reaches a network."""

    def __init__(self, http):
        self.http, self.private, self.files, self.tokens = http, None, {}, set()

    def __call__(self, request):
        path = request.url.path
        self.tokens.add(request.headers.get("authorization"))
        if request.headers.get("authorization") == "Bearer hunter2":
            return self.http.Response(401, json={"error": "hunter2 is no token"})
        if path == "/api/repos/create":
            if self.private is None:
                asked = json.loads(request.read())
                self.private = asked.get("private") or asked.get("visibility") == "private"
            answer = {"url": f"{request.url.scheme}://{request.url.host}/site/icu"}
        elif path.endswith("/preupload/main"):
            files = json.loads(request.read())["files"]
            plain = {"uploadMode": "regular", "shouldIgnore": False}
            answer = {"files": [{"path": file["path"], **plain} for file in files]}
        elif path.endswith("/commit/main"):
            _, *files = (json.loads(line)["value"] for line in request.read().splitlines())
            self.files |= {file["path"]: base64.b64decode(file["content"]) for file in files}
            answer = {"commitUrl": "https://huggingface.co/site/icu/commit/1", "commitOid": "1"}
        else:
            siblings = [{"rfilename": name} for name in self.files]
            answer = {"id": "site/icu", "private": self.private, "siblings": siblings}
        return self.http.Response(200, json=answer)


@pytest.fixture
def hub(monkeypatch):
    # The client's HTTP library has had several names.
    http = getattr(_http, "httpx2", None) or _http.httpx
    mock = Hub(http)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    huggingface_hub.set_client_factory(lambda: http.Client(transport=http.MockTransport(mock)))
    yield mock
    huggingface_hub.set_client_factory(_http.default_client_factory)


def test_a_pushed_model_is_private_and_whole_and_the_owners_card_is_kept(hub, tmp_path):
    assert model().push_to_hub("site/icu", token="mine").endswith("/commit/1")
    assert (hub.private, set(hub.files), hub.tokens) == (
        True,
        {*FILES, "README.md"},
        {"Bearer mine"},
    )
    for name, content in hub.files.items():
        (tmp_path / name).write_bytes(content)
    assert pi.load_model(tmp_path).trained.version == model().trained.version
    hub.files["README.md"] = b"my card"
    model().push_to_hub("site/icu", token="mine")
    assert hub.files["README.md"] == b"my card"


def test_nothing_goes_to_a_public_repository_unasked_and_a_refusal_quotes_no_token(hub):
    hub.private = False
    with pytest.raises(pi.InputError, match="is public, so nothing was sent"):
        model().push_to_hub("site/icu", token="mine")
    with pytest.raises(pi.InputError, match="Could not push") as refusal:
        model().push_to_hub("site/icu", token="hunter2")
    assert (hub.files, "hunter2" in str(refusal.value)) == ({}, False)
    model().push_to_hub("site/icu", private=False, token="mine")
    assert hub.files
